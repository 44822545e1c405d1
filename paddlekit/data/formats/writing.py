"""What the formats' writers share."""

import collections
import contextlib
import dataclasses
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paddlekit.core.rle import Runs
from paddlekit.data.annotations import Annotation, Object, Repairs
from paddlekit.data.folder_data import FolderData
from paddlekit.data.instance_masks import with_read_masks
from paddlekit.data.lists import folded
from paddlekit.errors import DataError, UsageError
from paddlekit.utils import atomic, checks

NOT_IN_A_LINE = re.compile("[\x00-\x08\x0a-\x1f\ufeff\ufffe\uffff]")


class Item(NamedTuple):
    split: str | None  # None in unsplit data
    image: Path
    name: Path  # whose stem no other has
    target: Any


@contextlib.contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    atomic.check_folder_path(target)
    if target.exists() and any(target.iterdir()):
        raise UsageError(f"{target} is not empty, and nothing is overwritten. Choose a new folder.")
    target.mkdir(parents=True, exist_ok=True)
    (staging := target / f".tmp-{uuid.uuid4().hex[:12]}").mkdir()
    try:
        yield staging
        for entry in sorted(staging.iterdir(), key=Path.is_file):
            atomic.rename(entry, target / entry.name)
    finally:
        shutil.rmtree(staging)


def put(path: Path, content: Path | bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def lines(texts: Sequence[str]) -> bytes:
    if wrong := [repr(text) for text in texts if NOT_IN_A_LINE.search(text)]:
        raise DataError(f"{checks.first_few(wrong)} can't stand on a line of a list. Rename it.")
    return "".join(f"{text}\n" for text in texts).encode(errors="surrogateescape")


def refuse_pairs(found: FolderData) -> None:
    if any(isinstance(image, tuple) for image, _ in found.entries):
        raise UsageError(f"{found.root} has pairs of images, which only lists can hold.")


def items_of(found: FolderData, is_split: bool) -> list[Item]:
    refuse_pairs(found)
    items, taken = [], collections.Counter[str]()
    for split, part in found.splits.items():
        for image, target in part:
            name = Path(image.name)
            while folded(name.stem) in taken:
                taken[folded(image.stem)] += 1
                name = Path(f"{image.stem}_{taken[folded(image.stem)]}{image.suffix}")
            taken[folded(name.stem)] = 1
            items.append(Item(split if is_split else None, image, name, target))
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
