"""Splits a folder again: finds the images added since, and leaves the others on their sides."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.labels.class_ids import renumbered
from paddlekit.data.labels.folder_data import FolderData, LabelKind, list_files
from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.dataset_tools.split_files import whole_coco
from paddlekit.errors import DataError
from paddlekit.runtime import checks, logging

REQUEST_FILE = ".split.json"  # the seed and shares with which the lists beside it grew


@contextlib.contextmanager
def _held_warnings() -> Iterator[list[str]]:
    held: list[str] = []
    token = logging.listener.set(held.append)
    try:
        yield held
    finally:
        logging.listener.reset(token)


def read_with_added(
    read: Callable[[ReadContext], FolderData], context: ReadContext
) -> tuple[FolderData, dict[ImageFiles, str]]:
    """All labelled images, and the side of each that an earlier split has."""
    with _held_warnings() as said:
        whole = listed = read(context)
    with _held_warnings() as said_of_whole:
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


def request_record(val: float, test: float, seed: int, per_class: bool) -> bytes:
    request = {"val": float(val), "test": float(test), "seed": seed, "per_class": per_class}
    return json.dumps(request).encode()


def was_drawn_so(folder: Path, record: bytes) -> bool:
    return (folder / REQUEST_FILE).is_file() and (folder / REQUEST_FILE).read_bytes() == record
