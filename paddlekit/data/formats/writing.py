"""What the formats' writers share."""

import collections
import dataclasses
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paddlekit.data.labels.annotations import Annotation, Object, Repairs
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.instance_masks import with_read_masks
from paddlekit.data.labels.keypoints import Keypoints
from paddlekit.data.labels.rasterize import IGNORED
from paddlekit.data.tabular.lists import folded
from paddlekit.errors import DataError, UsageError
from paddlekit.io import workspaces
from paddlekit.runtime import checks, logging
from paddlekit.structures.outlines import outline
from paddlekit.structures.rle import RLE

NOT_IN_A_LINE = re.compile("[\x00-\x08\x0a-\x1f\ufeff\ufffe\uffff]")
_NOT_TEXT = re.compile("[\ud800-\udfff]")  # how Python holds a name's bytes that are not UTF-8
_LONGEST_STEM = 240  # bytes, of the 255 that a name may have


class Item(NamedTuple):
    split: str | None  # None in unsplit data
    image: Path
    name: Path  # whose stem no other has
    target: Any
    drafted_by: str | None = None  # the model that made its labels, if no person did

    @property
    def credit(self) -> str:
        return f"Drafted by the model {self.drafted_by}" if self.drafted_by else ""


def put(path: Path, content: Path | bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def lines(texts: Sequence[str], encoding: str = "utf-8") -> bytes:
    if wrong := [repr(text) for text in texts if NOT_IN_A_LINE.search(text)]:
        raise DataError(f"{checks.first_few(wrong)} can't stand on a line of a list. Rename it.")
    try:
        return "".join(f"{text}\n" for text in texts).encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        line = texts[error.object.count("\n", 0, error.start)]
        raise DataError(f"{line!r} can't be written in {encoding}. Rename it.") from error


def refuse_pairs(found: FolderData) -> None:
    if any(isinstance(image, tuple) for image, _ in found.entries):
        raise UsageError(
            f"{found.root} has pairs of images, which this format can't hold. --no-pairs copies "
            "the labelled images alone."
        )


def _portable_stem(image: Path) -> str:
    """Lists, XML and JSON must be able to name the copy, and a number must fit after it."""
    stem = _NOT_TEXT.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", image.stem)
    return workspaces.shortened(stem, _LONGEST_STEM)


def items_of(found: FolderData, is_split: bool, stems_in_use: Iterable[str] = ()) -> list[Item]:
    refuse_pairs(found)
    items, taken, renamed = [], collections.Counter(set(map(folded, stems_in_use))), []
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


def mask_runs(one: Object, item: Item, losses: Repairs) -> RLE | None:
    alone = dataclasses.replace(item.target, objects=[one])
    read = with_read_masks(alone, str(item.image), losses).objects
    return read[0].segmentation if read else None


def plain_polygons(one: Object, annotation: Annotation) -> list[list[float]] | None:
    """Returns an object's polygons, if they can be written as they stand."""
    rings = one.segmentation
    is_plain = isinstance(rings, list) and all(isinstance(r, list) and len(r) > 5 for r in rings)
    return rings if is_plain and not annotation.turned_by else None


def tags_of(found: FolderData, item: Item) -> list[str]:
    """Returns the classes of a whole image. An image with objects has none."""
    if found.kind is LabelKind.OBJECTS:
        return []
    return [found.labels[number] for number in found.classes_of(item.target)]


class Shape(NamedTuple):
    """An object as labelling tools hold it: a box if it has no `rings` of [points, 2]."""

    name: str
    box: tuple[float, ...]
    rings: list[np.ndarray]
    difficult: bool = False
    keypoints: Keypoints = ()
    has_own_box: bool = True


def shapes_of(
    found: FolderData, item: Item, losses: Repairs, joined: bool = False, inset: float = 0
) -> list[Shape]:
    """Crowds become ignored regions. With `joined`, an object has at most one ring."""
    if found.kind is not LabelKind.OBJECTS:
        return []
    shapes = [Shape(IGNORED, box, []) for box in item.target.ignored]
    for one in item.target.objects:
        if one.crowd:
            losses.note(
                f"Labelling tools have no crowds, so those are called {IGNORED}", item.image
            )
            shapes.append(Shape(IGNORED, one.box, []))
            continue
        rings, written = [], plain_polygons(one, item.target) if one.segmentation else None
        if written and not (joined and len(written) > 1):
            rings = [np.reshape(ring, (-1, 2)) for ring in written]
        elif one.segmentation and (runs := mask_runs(one, item, losses)):
            rings = [outline(runs.patch(), inset)]
        points = one.keypoints if one.name in found.skeletons else ()
        has_box = one.has_own_box or not points
        shapes.append(Shape(one.name, one.box, rings, one.difficult, points, has_box))
    return shapes


def names_with(shapes: Iterable[Shape], labels: list[str]) -> list[str]:
    """Returns the classes that a tool must offer, with the one for ignored regions if used."""
    return [*labels, IGNORED] if any(shape.name == IGNORED for shape in shapes) else labels


SHAPES_AND_TAGS = LabelKind.OBJECTS, LabelKind.CLASS, LabelKind.TAGS
SKELETON_FIELDS = {
    "names": "names",
    "edges": "lines",
    "mirrored": "mirrored pairs",
    "sigmas": "sigmas",
}


class Writer(NamedTuple):
    """How a format is written, and what it can hold."""

    kinds: tuple[LabelKind, ...]  # other labels are turned into the first, if they can be
    write: Callable[[FolderData, list[Item], Path, Repairs], None]
    common_file: str = ""  # the one file with all the labels of unsplit data, if it has one
    beside: tuple[str, Callable[[FolderData, Item, Repairs], bytes]] | None = None
    """The suffix and content of a label file that may lie beside its image."""
    holds_outlines: bool = True
    ignores_crowds: bool = False  # it has no mark for a crowd, so that becomes an ignored region
    steps: Callable[[Path], list[str]] = lambda folder: []
    """What a person must do to open that folder in the tool, where opening a file is not enough."""
    skeleton_fields: Collection[str] = ()  # what it keeps of a Skeleton, if it holds keypoints
    needs_keypoints: bool = False

    @property
    def is_for_a_tool(self) -> bool:
        return self.kinds == SHAPES_AND_TAGS
