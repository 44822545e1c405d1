"""Splits a dataset folder into train, val and test, or takes new images into its split."""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.archives import is_archive
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.class_ids import renumbered
from paddlekit.data.labels.folder_data import FolderData, LabelKind, list_files
from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.dataset_tools.split_files import draw_split, whole_coco, write_split, written_sides
from paddlekit.errors import DataError, UsageError
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import FormatName, PathLike
from paddlekit.tasks import TaskName

_SHARE_TOLERANCE = 0.05
_NO_TAGS = ("voc", "coco", "yolo", "masks")
REQUEST_FILE = ".split.json"  # the seed and shares with which the lists beside it grew


def split_folder(
    data: PathLike,
    val: float = 0.2,
    test: float = 0.0,
    *,
    seed: int = 0,
    save_dir: PathLike | None = None,
    overwrite: bool = False,
    task: TaskName | None = None,
    format: FormatName | None = None,
    encoding: str | None = None,
    per_class: bool = False,
    pairs: bool | None = None,
) -> dict[str, int]:
    """Write list files, or COCO files, and return the count of each split. No image moves.

    Each class gets its share in each split, and copies and look-alikes stay together. Unconfirmed
    drafts go to train.

    Args:
        data: A folder of labelled images, in any format that docs/formats.md lists.
        val: The share of the images for val, from 0 to 1.
        test: Likewise for test.
        seed: Decides which images go where.
        save_dir: Where to write. By default `data` itself.
        overwrite: Share out the images added since an earlier split. The others keep their sides.
            With no new images, another seed or share draws the whole split anew.
        task: Such as 'cls', 'det' or 'seg'. By default, what the labels are for.
        format: Such as 'voc' or 'yolo', for a folder that can be read in two ways.
        encoding: Of its text files, such as 'gbk'. By default it is guessed.
        per_class: Round the counts down class by class, as PaddleX does.
        pairs: True reads the images as pairs, and False singly. By default their names decide.

    Example:
        >>> counts = pdx.tools.split_folder("my_photos", val=0.2, save_dir="split_lists")
    """
    if is_archive(Path(data)):
        raise UsageError(
            f"{data} is an archive, and lists must lie beside the images. Unpack it, and split "
            "the folder."
        )
    seed, read = checks.whole_number("seed", seed, 0), functools.partial(_read, data, task, format)
    # Any other task would leave the points out, and the lists must serve for every task.
    wants_keypoints = (task and tasks.named(task).data.learns_keypoints) or None
    context = ReadContext(encoding, pairs=pairs, wants_keypoints=wants_keypoints)
    if overwrite:
        found, sides = _read_with_added(read, context)
    else:
        found, sides = read(context), {}
        found = whole_coco(found) if found.format == "coco" else found
        if len(found.splits) > 1 and not save_dir:
            raise UsageError(
                f"{found.root} is split already. Pass --overwrite to take in new images, or to "
                "draw another split."
            )
    target = found.root if save_dir is None else Path(save_dir)
    if overwrite and target.is_dir() and not target.samefile(found.root):
        sides = written_sides(found, target) or sides
    shares = {"val": checks.number("val", val), "test": checks.number("test", test)}
    record = json.dumps({**shares, "seed": seed, "per_class": per_class}).encode()
    has_record = (target / REQUEST_FILE).is_file()
    added = sum(image not in sides for image, _ in found.entries)
    keeps_sides = added or (has_record and (target / REQUEST_FILE).read_bytes() == record)
    splits = draw_split(found, val, test, seed, per_class, sides if keeps_sides else None)
    # A first split needs no record, as the same request draws it again.
    needs_record = (sides and added) or has_record
    write_split(found, splits, target, overwrite, {REQUEST_FILE: record} if needs_record else {})
    counts = {name: len(part) for name, part in splits.items()}
    if sides and added:
        logging.info(f"Took in {added} new images. The others keep their sides.")
        _warn_of_missed_shares(counts, shares)
    if moved := sum(sides.get(i, name) != name for name, part in splits.items() for i, _ in part):
        logging.warning(
            f"{moved} images have changed sides, so earlier models were trained on some of val."
        )
    return counts


def _warn_of_missed_shares(counts: dict[str, int], shares: dict[str, float]) -> None:
    total = sum(counts.values())
    for name, share in shares.items():
        if abs(counts[name] - share * total) > max(2, _SHARE_TOLERANCE * total):
            logging.warning(
                f"{name} has {counts[name] / total:.0%} of the images, not {share:.0%}, as the "
                "earlier ones keep their sides. To draw all anew, split again with another --seed."
            )


def _read(
    data: PathLike, task: TaskName | None, format: FormatName | None, context: ReadContext
) -> FolderData:
    """With the labels that the files hold, where a task would derive others from them."""
    # Classes like DontCare stay in the files that are written, and are ignored when those are read.
    found = read_folder(data, tasks.named(task).data.kind if task else None, format, context)
    is_painted = found.kind is LabelKind.LABEL_MAP and found.format != "masks"
    if is_painted or (found.kind is LabelKind.TAGS and found.format in _NO_TAGS):
        return read_folder(data, None, found.format, context)
    return found


def _read_with_added(
    read: Callable[[ReadContext], FolderData], context: ReadContext
) -> tuple[FolderData, dict[ImageFiles, str]]:
    """All labelled images, and the side of each that an earlier split has."""
    said, said_of_whole = list[str](), list[str]()
    with logging.heard_by(said.append):
        whole = listed = read(context)
    with logging.heard_by(said_of_whole.append):
        if listed.format == "coco":
            whole = whole_coco(listed)
        elif list_files(listed.root):
            try:
                whole = _joined(listed, read(dataclasses.replace(context, follows_lists=False)))
            except DataError as error:
                if listed.format != "lists":  # whose classes may be written nowhere else
                    said.append(f"Images that no list names are left out. {error}")
    sides = {image: split for split, part in listed.splits.items() for image, _ in part}
    has_grown = any(image not in sides for image, _ in whole.entries)
    for message in said_of_whole if has_grown else said:
        logging.warning(message)
    return whole, sides if "val" in listed.splits else {}


def _joined(listed: FolderData, whole: FolderData) -> FolderData:
    """The lists' own labels stand. Added images count if both readings agree on the others."""
    own = dict(listed.entries)
    if all(image in own for image, _ in whole.entries) or whole.kind is not listed.kind:
        return listed
    if listed.kind is LabelKind.LABEL_MAP:  # whose masks are decoded as a set
        return whole if own.keys() <= dict(whole.entries).keys() else listed
    known = set(listed.labels)
    if listed.kind is LabelKind.CLASS:
        whole = _named_as_listed(whole, own, listed.labels)
    labels = [*listed.labels, *(name for name in whole.labels if name not in known)]
    present = set(whole.labels)
    spare = [name for name in labels if name not in present]
    if len(set(labels)) < len(labels):
        return listed
    whole = renumbered(dataclasses.replace(whole, labels=[*whole.labels, *spare]), labels)
    added = [entry for entry in whole.entries if entry[0] not in own]
    return dataclasses.replace(listed, labels=labels, splits={"train": [*listed.entries, *added]})


def _named_as_listed(
    whole: FolderData, own: dict[ImageFiles, int], labels: list[str]
) -> FolderData:
    """A label list may call the folders otherwise, as `cat` for `n02123045`."""
    names: dict[int, set[str]] = {}
    for image, number in whole.entries:
        if image in own:
            names.setdefault(number, set()).add(labels[own[image]])
    meant = [
        next(iter(names[n])) if len(names.get(n, ())) == 1 else name
        for n, name in enumerate(whole.labels)
    ]
    unclear = [whole.labels[n] for n, found in names.items() if meant[n] not in found]
    if unclear or not names or len(set(meant)) < len(meant):
        raise DataError(f"The lists don't follow the classes {checks.first_few(whole.labels)}.")
    return dataclasses.replace(whole, labels=meant)
