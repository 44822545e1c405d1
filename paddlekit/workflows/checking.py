"""`paddlekit.check`: a dataset's figures, and all that is wrong with it, without training."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.labels.ignoring import Ignore
from paddlekit.data.loading.bands import scale_faults
from paddlekit.data.problems import ERROR, NOTE, WARNING, Unused, facts_or_faults
from paddlekit.data.several.merging import folder_around
from paddlekit.data.several.reading import folders_in
from paddlekit.data.splits import leaks
from paddlekit.data.splits.choosing import with_sound_splits, with_val
from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.data.splits.thumbnails import glances_at
from paddlekit.errors import DataError
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import (
    DecodeOptions,
    ImageSource,
    own_path,
    read_image,
    refuse_pages,
)
from paddlekit.preprocessing.levels import OF_8_BITS, Levels, levels_of
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import Folders, FormatName
from paddlekit.tasks import TaskName
from paddlekit.tasks.reading import read_for_task
from paddlekit.tasks.spec import TaskSpec
from paddlekit.viz.pages import check_page_path
from paddlekit.workflows.reports.checked import Checked
from paddlekit.workflows.reports.data_page import save_data_page
from paddlekit.workflows.reports.problem_groups import grouped
from paddlekit.workflows.sound_data import has_sound_labels

_GRAVEST_FIRST = ERROR, WARNING, NOTE
_RARE = 20  # times fewer than the commonest class


def check(
    data: Folders,
    *,
    task: TaskName | None = None,
    format: FormatName | None = None,
    encoding: str | None = None,
    report: PathLike | None = None,
    ignore: Ignore = None,
    pairs: bool | None = None,
) -> Checked:
    """Read every image and label of a folder as training would, and list what is wrong.

    It goes on past a bad file, and raises for none.

    Args:
        data: A folder of labelled images, in any format that docs/formats.md lists, or a list.
        task: Such as 'cls', 'det' or 'seg'. By default, what the labels are for.
        format: Such as 'voc' or 'yolo', for a folder that can be read in two ways.
        encoding: Of its text files, such as 'gbk'. By default it is guessed.
        report: A path for an HTML page with drawn samples.
        ignore: Classes that mark what nobody labelled, beyond those like 'DontCare'.
        pairs: True reads the images as pairs, and False singly. By default their names decide.

    Example:
        >>> len(pdx.check("my_photos").errors)
        0
    """
    folders, found = folders_in(data), None
    root = folder_around(folders) if folders[1:] else folders[0]
    if report:
        check_page_path(Path(report))
    if task:
        tasks.named(task)  # a wrong name is no fault of the data's
    facts: dict[str, Any] = {"task": task, "format": format, "labels": [], "splits": {}}
    context = ReadContext(encoding, pairs=pairs)
    with context.collecting(root) as findings, context.reading(root):
        spec, found = read_for_task(folders, task, format, ignore, context)
        unused = sum(findings.unused.values(), Unused())
        facts.update(_counts(found, spec), unused=dataclasses.asdict(unused))
        found = _with_sound_images(found, facts)
        if found.entries:
            _try_datasets(found, spec)
        _note_imbalance(facts, root)
    errors_first = sorted(findings.problems, key=lambda one: _GRAVEST_FIRST.index(one.severity))
    roots = [found.root, root] if found else [root]  # an archive's files lie elsewhere
    roots += [part.parent for part in found.parts] if found else []
    checked = Checked(
        root, found, facts, errors_first, grouped(errors_first, findings.notices, roots)
    )
    if report and root.exists():
        save_data_page(checked, Path(report))
    return checked


def _spread(values: Sequence[float] | np.ndarray) -> dict[str, int] | None:
    if not len(values):
        return None
    low, median, high = np.percentile(values, [0, 50, 100]).round().astype(int).tolist()
    return {"min": low, "median": median, "max": high}


def _counts(found: FolderData, task: TaskSpec) -> dict[str, object]:
    splits, is_split, data = {}, found.is_split, task.data
    for split, part in found.splits.items():
        names = [data.counted_classes(found, target) for _, target in part]
        counts = collections.Counter(name for own in names for name in own)
        holders = collections.Counter(name for own in names for name in set(own))
        splits[split if is_split else "all"] = {
            "images": len(part),
            "objects": counts.total(),
            "classes": {name: counts[name] for name in found.labels},
            "class_images": {name: holders[name] for name in found.labels},
        }
    return {
        "task": task.name,
        "format": found.format,
        "layout": found.layout,
        "labels": found.labels,
        "splits": splits,
        **{name: _spread(values) for name, values in data.sizes(found).items()},
    }


class _Measured(NamedTuple):
    width: int
    height: int
    kind: str  # its channels and their type
    levels: Levels


def _measure(image: ImageSource) -> _Measured:
    refuse_pages(image)
    pixels = read_image(image, DecodeOptions(None))
    height, width, channels = pixels.shape
    return _Measured(width, height, f"{channels} x {pixels.dtype}", levels_of(pixels, image))


def _measure_all(images: list[ImageFiles]) -> Iterator[_Measured | DataError]:
    """Decodes the images that the search for copies has not seen whole and found sound."""
    glances = glances_at(images)
    rest = list(itertools.compress(images, ~glances.of("is_whole")))
    results = facts_or_faults(_measure, rest, "Checking images")
    photo = functools.cache(lambda width, height: _Measured(width, height, "3 x uint8", OF_8_BITS))
    sides = glances.of("photo_size").T.tolist()
    for is_whole, width, height in zip(glances.of("is_whole").tolist(), *sides, strict=True):
        yield photo(width, height) if is_whole else next(results)


def _with_sound_images(found: FolderData, facts: dict[str, object]) -> FolderData:
    images, context = list(dict.fromkeys(image for image, _ in found.entries)), found.context
    measured, faults = {}, {}
    for image, result in zip(images, _measure_all(images), strict=True):
        if isinstance(result, DataError):
            faults[image] = str(result)
        else:
            measured[image] = result
    # Training opens no image of another split, so a bad one there does not stop it.
    parts = (found.splits.get(split, ()) for split in ("train", found.scored_split))
    opened = {image for part in parts for image, _ in part if image in faults}
    for image, fault in faults.items():
        if image in opened:
            context.refuse(own_path(image), fault)
        else:
            logging.warning(f"{fault} Training does not use this test image.")
    facts["image_width"] = _spread([one.width for one in measured.values()])
    facts["image_height"] = _spread([one.height for one in measured.values()])
    facts["pixels"] = dict(kinds := collections.Counter(one.kind for one in measured.values()))
    found_sound = found.without(faults, found.splits)
    if sound := [i for s in ("train", "val") for i, _ in found_sound.splits.get(s, ())]:
        channels = int(max(kinds, key=kinds.__getitem__).split()[0])
        # This is training's own test, for which grey photos and alpha are no other kind.
        for image in sound if len(kinds) > 1 else ():
            with context.reading(own_path(image)):
                read_image(image, channels)
        with context.reading(found.root):
            by_name = {str(own_path(image)): measured[image].levels for image in sound}
            for name, reason in scale_faults(by_name, channels).items():
                context.refuse(Path(name), reason)
    leaks.report_leaks(found)
    return dataclasses.replace(found, splits={s: p for s, p in found_sound.splits.items() if p})


def _try_datasets(found: FolderData, task: TaskSpec) -> None:
    """Does as training does, image by image where one can fail, so that all are named."""
    data, chain, drawn = task.data, task.transforms.plain(), found
    with found.context.reading(found.root):
        drawn = with_val(with_sound_splits(found), 0)
        data.check_splits(drawn)
    train, val = (drawn.splits.get(split, []) for split in ("train", "val"))
    if data.checks_each_image:
        train = [entry for entry in train if has_sound_labels(found, entry, task, chain)]
        for entry in val:
            has_sound_labels(found, entry, task, chain)
    if train:
        with found.context.reading(found.root):
            data.dataset(found, train, chain).check_trainable()


def _note_imbalance(facts: dict[str, Any], root: Path) -> None:
    counts = (facts["splits"].get("train") or facts["splits"].get("all") or {}).get("classes", {})
    most = max(counts.values(), default=0)
    if rare := [name for name, count in counts.items() if 0 < count * _RARE < most]:
        logging.warning(
            f"In {root}, the classes {checks.first_few(rare)} are over {_RARE} times rarer than "
            "the commonest. They are trained on as they are; more examples would help."
        )
