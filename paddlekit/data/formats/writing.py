"""What the formats' writers share."""

import collections
import dataclasses
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paddlekit.core.rle import Runs
from paddlekit.data.annotations import Annotation, Object, Repairs
from paddlekit.data.folder_data import FolderData
from paddlekit.data.instance_masks import with_read_masks
from paddlekit.data.lists import folded
from paddlekit.errors import DataError, UsageError
from paddlekit.utils import checks, logging, workspaces
from paddlekit.utils.text import named_encoding

NOT_IN_A_LINE = re.compile("[\x00-\x08\x0a-\x1f\ufeff\ufffe\uffff]")
_NOT_TEXT = re.compile("[\ud800-\udfff]")  # how Python holds a name's bytes that are not UTF-8
_LONGEST_STEM = 240  # bytes, of the 255 that a name may have


class Item(NamedTuple):
    split: str | None  # None in unsplit data
    image: Path
    name: Path  # whose stem no other has
    target: Any


def put(path: Path, content: Path | bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def lines(texts: Sequence[str]) -> bytes:
    if wrong := [repr(text) for text in texts if NOT_IN_A_LINE.search(text)]:
        raise DataError(f"{checks.first_few(wrong)} can't stand on a line of a list. Rename it.")
    encoding = named_encoding() or "utf-8"  # lists beside a user's files must read as those do
    try:
        return "".join(f"{text}\n" for text in texts).encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        line = texts[error.object.count("\n", 0, error.start)]
        raise DataError(f"{line!r} can't be written in {encoding}. Rename it.") from error


def refuse_pairs(found: FolderData) -> None:
    if any(isinstance(image, tuple) for image, _ in found.entries):
        raise UsageError(f"{found.root} has pairs of images, which only lists can hold.")


def _portable_stem(image: Path) -> str:
    """Lists, XML and JSON must be able to name the copy, and a number must fit after it."""
    stem = _NOT_TEXT.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", image.stem)
    return workspaces.shortened(stem, _LONGEST_STEM)


def items_of(found: FolderData, is_split: bool) -> list[Item]:
    refuse_pairs(found)
    items, taken, renamed = [], collections.Counter[str](), []
    for split, part in found.splits.items():
        for image, target in part:
            stem = start = _portable_stem(image)
            while folded(stem) in taken:
                taken[folded(start)] += 1
                stem = f"{start}_{taken[folded(start)]}"
            taken[folded(stem)] = 1
            name = Path(stem + image.suffix)
            items.append(Item(split if is_split else None, image, name, target))
            if start != image.stem:
                renamed.append(f"{image.name!r} is {name}")
    if renamed:
        logging.warning(
            f"Copies have new names where those were too long or not UTF-8: "
            f"{checks.first_few(renamed, 3)}."
        )
    return items


def write_pairs(
    items: list[Item], folder: Path, labels: list[str], suffix: str, encode: Callable[..., bytes]
) -> None:
    """PaddleX's layout."""
    lists = collections.defaultdict(list)
    for item in items:
        image, annotation = f"JPEGImages/{item.name}", f"Annotations/{item.name.stem}{suffix}"
        put(folder / image, item.image)
        put(folder / annotation, encode(item))
        lists[item.split].append(f"{image} {annotation}")
    put(folder / "labels.txt", lines(labels))
    for split in filter(None, lists):
        put(folder / f"{split}_list.txt", lines(lists[split]))


def mask_runs(one: Object, item: Item, losses: Repairs) -> Runs | None:
    alone = dataclasses.replace(item.target, objects=[one])
    read = with_read_masks(alone, str(item.image), losses).objects
    return read[0].segmentation if read else None


def plain_polygons(one: Object, annotation: Annotation) -> list[list[float]] | None:
    """Its polygons, if they can be written as they stand."""
    rings = one.segmentation
    is_plain = isinstance(rings, list) and all(isinstance(r, list) and len(r) > 5 for r in rings)
    return rings if is_plain and not annotation.turned_by else None
