"""Knows the labels that a model drafted and that nobody has changed or confirmed since.

`label` leaves a record of its drafts beside them. The record knows an image by its bytes and the
labels by their meaning, so it holds when the folder is moved or a tool saves the files anew.
"""

import collections
import contextlib
import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.labels.annotations import Annotation, Object, points_within
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.keypoints import UNNAMED_CLASS
from paddlekit.data.labels.rasterize import BACKGROUNDS, as_label_maps
from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.data.splits.memory import digests_of
from paddlekit.errors import DataError
from paddlekit.io import atomic
from paddlekit.io.files import by_folder
from paddlekit.io.imaging.images import own_path
from paddlekit.io.imaging.label_maps import class_pixels
from paddlekit.runtime import logging

_RECORD = "unconfirmed_{}.drafts"

# A tool that saves a file again may round its coordinates to whole pixels.
_MOST_SHIFT = 1.0


class _Shape(msgspec.Struct, array_like=True, omit_defaults=True):
    name: str
    box: tuple[float, float, float, float]
    rings: list[list[float]]
    points: dict[str, tuple[float, float]] = {}
    has_own_box: bool = True


class _Draft(msgspec.Struct, omit_defaults=True):
    """One image's labels, whichever format holds them."""

    classes: list[str]
    shapes: list[_Shape] | None = None
    pixels: dict[str, int] | None = None  # of each class in a label map


_Record = dict[str, _Draft]  # by the digest of each image, in hexadecimal


def _keys(images: Sequence[ImageFiles]) -> list[str]:
    return [digest.hex() for digest in digests_of(list(map(own_path, images)))]


def _draft_of(found: FolderData, target: Any) -> _Draft:
    if found.kind is LabelKind.OBJECTS:
        shapes = [_shape_of(item, target.size) for item in target.objects]
        return _Draft(sorted({shape.name for shape in shapes}), shapes)
    names = [name.casefold() for name in found.labels]
    if found.kind is not LabelKind.LABEL_MAP:
        return _Draft(sorted(names[number] for number in found.classes_of(target)))
    # A writer is given a function that makes the map, and a reader gives the counts.
    counts = (
        enumerate(class_pixels(target()))
        if callable(target)
        else zip(target.ids, target.counts, strict=True)
    )
    pixels = collections.Counter[str]()
    for number, count in counts:
        if count and 0 <= number < len(names) and names[number] not in BACKGROUNDS:
            pixels[names[number]] += int(count)
    return _Draft(sorted(pixels), pixels=dict(pixels))


def _shape_of(item: Object, size: tuple[int, int]) -> _Shape:
    rings = item.segmentation if isinstance(item.segmentation, list) else []
    x1, y1, x2, y2 = np.clip(item.box, 0, (*size, *size)).tolist()
    points = {p.name: (float(p.x), float(p.y)) for p in points_within(item.keypoints, size)}
    outlines = [np.ravel(ring).tolist() for ring in rings]
    return _Shape(item.name.casefold(), (x1, y1, x2, y2), outlines, points, item.has_own_box)


def record_of(found: FolderData) -> tuple[str, bytes]:
    """Returns the name and content of a file that marks all of `found` as drafts.

    Each has its own name, so that folders of drafts can be merged.
    """
    keys = _keys([image for image, _ in found.entries])
    drafts = (_draft_of(found, target) for _, target in found.entries)
    content = msgspec.json.encode(dict(zip(keys, drafts, strict=True)))
    return _RECORD.format(hashlib.sha256(content).hexdigest()[:8]), content


def pass_on_drafts(found: FolderData, folder: Path) -> None:
    """Record the marked `drafts` of `found` in a folder that it is being converted into."""
    if entries := [entry for entry in found.entries if entry[0] in found.drafts]:
        name, content = record_of(dataclasses.replace(found, splits={"train": entries}))
        atomic.write_file(folder / name, content)


def _records_above(images: Iterable[ImageFiles]) -> list[Path]:
    """Finds the records in the images' folders, and in the folders that hold those."""
    homes = {home.absolute() for home in by_folder(map(own_path, images))}
    folders = {folder for home in homes for folder in (home, *home.parents)}
    return sorted(path for folder in folders for path in folder.glob(_RECORD.format("*")))


def _read(path: Path) -> _Record:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Record)
    except msgspec.DecodeError as error:
        raise DataError(
            f"{path}, which says what a model drafted, is damaged. Restore it, or delete it if a "
            "person has checked all of those labels."
        ) from error


def confirm_drafts(images: Sequence[ImageFiles]) -> int:
    """Take these images out of the records, and give how many were in one."""
    keys, confirmed = set(_keys(images)), set[str]()
    for path in _records_above(images):
        record = _read(path)
        confirmed |= keys & record.keys()
        rest = {key: draft for key, draft in record.items() if key not in keys}
        if not rest:
            path.unlink()
        elif len(rest) < len(record):
            atomic.write_file(path, msgspec.json.encode(rest))
    return len(confirmed)


def with_drafts_marked(found: FolderData) -> FolderData:
    """Sets `drafts` to the images whose labels are still as they were drafted."""
    images, drafted = [image for image, _ in found.entries], collections.defaultdict(list)
    for path in _records_above(images):
        for key, draft in _read(path).items():
            drafted[key].append(draft)
    if not drafted:
        return found
    unchanged = (
        image
        for (image, target), key in zip(found.entries, _keys(images), strict=True)
        if any(_is_unchanged(draft, found, image, target) for draft in drafted.get(key, ()))
    )
    return dataclasses.replace(found, drafts=found.drafts.union(unchanged))


def only_drafts_error(found: FolderData, purpose: str) -> DataError:
    return DataError(
        f"{found.root} has no labels {purpose}: a model drafted {len(found.drafts)} of them, and "
        "nobody has changed or confirmed those. Check them, and then run `paddlekit confirm "
        f"{found.root}`."
    )


def _is_unchanged(draft: _Draft, found: FolderData, image: ImageFiles, target: Any) -> bool:
    now = _draft_of(found, target)
    # A class that is read as ignored has not been deleted by anyone.
    absent = set(draft.classes) - {name.casefold() for name in found.labels}
    ignored = absent if getattr(target, "ignored", ()) else set()
    if draft.shapes is not None and now.shapes is not None:
        drafted = [shape for shape in draft.shapes if shape.name not in ignored]
        if found.format == "deeplabcut":  # which holds nothing but points
            drafted = [shape for shape in drafted if shape.points]
        return _same_shapes(drafted, now.shapes, bool(found.skeletons))
    if draft.shapes is not None and now.pixels is not None:
        return now.pixels in _paintings(draft.shapes, image, target.size)
    if draft.pixels is not None and now.pixels is not None:
        return draft.pixels == now.pixels
    return _without_background(draft.classes) == _without_background(now.classes)


def _without_background(names: Collection[str]) -> set[str]:
    return set(names) - set(BACKGROUNDS)


def _paintings(
    shapes: list[_Shape], image: ImageFiles, size: tuple[int, int]
) -> Iterator[dict[str, int] | None]:
    """Counts each class's pixels, in both of the ways in which readers fill polygons."""
    objects = [Object(shape.name, shape.box, segmentation=shape.rings or None) for shape in shapes]
    names, entries = sorted({shape.name for shape in shapes}), [(image, Annotation(size, objects))]
    drafts = FolderData(
        ReadContext(), Path(), "drafts", LabelKind.OBJECTS, names, {"train": entries}
    )
    for with_outlines in (False, True):
        with contextlib.suppress(DataError), logging.at_most(0):  # boxes alone make no label map
            painted = as_label_maps(drafts, with_outlines, may_be_empty=True)
            yield _draft_of(painted, painted.entries[0][1]).pixels


def _same_shapes(drafted: list[_Shape], present: list[_Shape], has_points: bool) -> bool:
    """Compares two lists of shapes in any order, as a tool may sort them."""
    if len(drafted) != len(present):
        return False
    boxes, is_free = np.reshape([s.box for s in present], (-1, 4)), np.ones(len(present), bool)
    is_made_up = np.array([not shape.has_own_box for shape in present], bool)
    for shape in drafted:
        is_near = np.abs(boxes - shape.box).max(axis=1) <= _MOST_SHIFT
        for place in list(shape.points.values())[:1]:  # a box that nobody drew may be any around it
            gaps = np.maximum(boxes[:, :2] - place, place - boxes[:, 2:]).max(axis=1)
            is_near |= (gaps <= _MOST_SHIFT) & (is_made_up | (not shape.has_own_box))
        twins = (
            number
            for number in np.flatnonzero(is_near & is_free)
            if _same_class_and_outline(shape, present[number])
            and (not has_points or _same_points(shape, present[number]))
        )
        if (twin := next(twins, None)) is None:
            return False
        is_free[twin] = False
    return True


def _same_points(first: _Shape, second: _Shape) -> bool:
    if first.points.keys() != second.points.keys():
        return False
    shifts = [np.subtract(place, second.points[name]) for name, place in first.points.items()]
    return bool(np.abs(shifts).max(initial=0) <= _MOST_SHIFT)


def _same_class_and_outline(first: _Shape, second: _Shape) -> bool:
    if second.name == UNNAMED_CLASS and not second.has_own_box:  # the format has no classes
        return True
    if first.name != second.name or not (first.rings and second.rings):
        return first.name == second.name
    # A tool may start at another corner, repeat the first one, or cut off what is beyond the image.
    own, other = (
        np.concatenate([np.reshape(ring, (-1, 2)) for ring in shape.rings])
        .clip(first.box[:2], first.box[2:])
        .astype(np.float32)
        for shape in (first, second)
    )
    return all(
        abs(cv2.pointPolygonTest(outline, corner, measureDist=True)) <= _MOST_SHIFT
        for outline, corners in ((own, other), (other, own))
        for corner in corners.tolist()
    )
