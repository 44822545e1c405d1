"""`paddlekit.check`: a dataset's figures, and all that is wrong with it, without training."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.labels.ignoring import Ignore
from paddlekit.data.loading.bands import scale_faults
from paddlekit.data.problems import ERROR, NOTE, WARNING
from paddlekit.data.splits import leaks
from paddlekit.data.splits.choosing import with_sound_splits, with_val
from paddlekit.errors import DataError
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import (
    DecodeOptions,
    ImageSource,
    first_path,
    read_image,
    refuse_pages,
)
from paddlekit.preprocessing.levels import Levels, levels_of
from paddlekit.runtime import checks, cpu, logging
from paddlekit.runtime.names import FormatName
from paddlekit.runtime.threads import prefetch
from paddlekit.tasks import TaskName
from paddlekit.tasks.reading import read_for_task
from paddlekit.tasks.spec import TaskSpec
from paddlekit.viz.pages import check_page_path
from paddlekit.workflows.reports.checked import Checked
from paddlekit.workflows.reports.data_page import save_data_page
from paddlekit.workflows.reports.problem_groups import grouped

_GRAVEST_FIRST = ERROR, WARNING, NOTE
_RARE = 20  # times fewer than the commonest class


def check(
    data: PathLike,
    *,
    task: TaskName | None = None,
    format: FormatName | None = None,
    encoding: str | None = None,
    report: PathLike | None = None,
    ignore: Ignore = None,
) -> Checked:
    """Read every image and label of a folder as training would, and list what is wrong.

    It goes on past a bad file, and raises for none.

    Args:
        data: A folder of labelled images, in any format that docs/formats.md lists.
        task: Such as 'cls', 'det' or 'seg'. By default, what the labels are for.
        format: Such as 'voc' or 'yolo', for a folder that can be read in two ways.
        encoding: Of its text files, such as 'gbk'. By default it is guessed.
        report: A path for an HTML page with drawn samples.
        ignore: Classes that mark what nobody labelled, beyond those like 'DontCare'.

    Example:
        >>> len(pdx.check("my_photos").errors)
        0
    """
    root, found = Path(data), None
    if report:
        check_page_path(Path(report))
    if task:
        tasks.named(task)  # a wrong name is no fault of the data's
    facts: dict[str, Any] = {"task": task, "format": format, "labels": [], "splits": {}}
    context = ReadContext(encoding)
    with context.collecting(root) as findings, context.reading(root):
        spec, found = read_for_task(root, task, format, ignore, context)
        facts.update(_counts(found, spec), unused=dataclasses.asdict(findings.unused))
        found = _with_sound_images(found, facts)
        if found.entries:
            _try_datasets(found, spec)
        _note_imbalance(facts, root)
    errors_first = sorted(findings.problems, key=lambda one: _GRAVEST_FIRST.index(one.severity))
    roots = [found.root, root] if found else [root]  # an archive's files lie elsewhere
    checked = Checked(
        root, found, facts, errors_first, grouped(errors_first, findings.notices, roots)
    )
    if report and root.exists():
        save_data_page(checked, Path(report))
    return checked


def _spread(values: Sequence[float] | np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    return dict(
        zip(
            ("min", "median", "max"),
            np.percentile(values, [0, 50, 100]).round().astype(int).tolist(),
            strict=True,
        )
    )


def _counts(found: FolderData, task: TaskSpec) -> dict[str, Any]:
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


def _measure(image: ImageSource) -> tuple[tuple[int, ...], str, Levels] | DataError:
    try:
        refuse_pages(image)
        pixels = read_image(image, DecodeOptions(None))
    except DataError as error:
        return error
    return pixels.shape, f"{pixels.shape[2]} x {pixels.dtype}", levels_of(pixels, image)


def _with_sound_images(found: FolderData, facts: dict[str, Any]) -> FolderData:
    images, workers = list(dict.fromkeys(image for image, _ in found.entries)), cpu.usable_cores()
    shapes, kinds = {}, collections.Counter[str]()
    # Training opens no image of another split, so a bad one there does not stop it.
    opened = {i for s in ("train", found.scored_split) for i, _ in found.splits.get(s, ())}
    levels = {}
    with logging.progress_bar(len(images), "Checking images") as bar:
        for image, result in zip(
            images, prefetch(_measure, images, workers, 4 * workers), strict=True
        ):
            if isinstance(result, DataError) and image not in opened:
                logging.warning(f"{result} Training does not use this test image.")
            elif isinstance(result, DataError):
                found.context.refuse(first_path(image), str(result))
            else:
                shapes[image], kind, levels[image] = result
                kinds[kind] += 1
            bar.update()
    for name, axis in (("image_width", 1), ("image_height", 0)):
        facts[name] = _spread([shape[axis] for shape in shapes.values()])
    facts["pixels"] = dict(kinds)
    sound = [e[0] for s in ("train", "val") for e in found.splits.get(s, ()) if e[0] in shapes]
    if sound:
        channels = int(max(kinds, key=kinds.__getitem__).split()[0])
        if len(kinds) > 1:
            _check_channels(found, sound, channels)
        with found.context.reading(found.root):
            by_name = {str(first_path(image)): levels[image] for image in sound}
            for name, reason in scale_faults(by_name, channels).items():
                found.context.refuse(Path(name), reason)
    leaks.report_leaks(found)
    splits = {
        s: [entry for entry in part if entry[0] in shapes] for s, part in found.splits.items()
    }
    return dataclasses.replace(found, splits={s: part for s, part in splits.items() if part})


def _check_channels(found: FolderData, images: list[ImageSource], channels: int) -> None:
    """Training's own test, for which grey photos and alpha are no other kind."""
    for image in images:
        with found.context.reading(first_path(image)):
            read_image(image, channels)


def _try_datasets(found: FolderData, task: TaskSpec) -> None:
    """Do as training does, image by image where one can fail, so that all are named."""
    data, chain = task.data, task.transforms.plain()
    drawn, sound = found, []
    with found.context.reading(found.root):
        drawn = with_val(with_sound_splits(found), 0)
        data.check_splits(drawn)
    for split in ("train", "val"):
        for entry in drawn.splits.get(split, ()):
            with found.context.reading(first_path(entry[0])), logging.at_most(logging.WARNING):
                if data.checks_each_image:
                    data.prepared(data.dataset(found, [entry], chain))
                if split == "train":
                    sound.append(entry)
    if sound:
        with found.context.reading(found.root):
            data.dataset(found, sound, chain).check_trainable()


def _note_imbalance(facts: dict[str, Any], root: Path) -> None:
    counts = (facts["splits"].get("train") or facts["splits"].get("all") or {}).get("classes", {})
    most = max(counts.values(), default=0)
    if rare := [name for name, count in counts.items() if 0 < count * _RARE < most]:
        logging.warning(
            f"In {root}, the classes {checks.first_few(rare)} are over {_RARE} times rarer than "
            "the "
            "commonest. They are trained on as they are; more examples would help."
        )
