"""One image's boxes, and the repairs that every reader of boxes makes."""

import collections
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.evidence.class_names import listed_spelling, means_unlabelled
from paddlekit.data.labels.keypoints import Keypoint, Keypoints, box_around, extent, moved_points
from paddlekit.errors import DataError
from paddlekit.runtime import checks

Size = tuple[int, int]

_LEAST = 1e-2  # pixels, as a box's side


class Object(NamedTuple):
    name: str
    box: tuple[float, ...]  # x1, y1, x2, y2 on pixel edges
    crowd: bool = False
    difficult: bool = False
    area: float | None = None  # the mask's, where the file gives one
    segmentation: Any = None  # as the file has it, until a model asks for masks
    keypoints: tuple[Keypoint, ...] = ()  # a point that was not labelled is left out
    has_own_box: bool = True  # if not, the file gave only points, and the box lies around those


def object_at(name: str, points: Keypoints) -> Object:
    """Makes an object of points alone. Its box gets a margin once the image's size is known."""
    return Object(name, extent(points), keypoints=points, has_own_box=False)


def names_of(objects: Iterable[Object]) -> list[str]:
    return [item.name for item in objects]


@dataclass(frozen=True)
class Annotation:
    """Classes go by name, so that no file's numbering can be taken for another's."""

    size: Size
    objects: list[Object] = field(default_factory=list)
    image_id: int | str | None = None
    turned_by: int | None = None  # the EXIF orientation that the file's coordinates lack
    as_stored: "Annotation | None" = None  # for transforms that ignore the image's EXIF tag
    source: Path | None = field(default=None, compare=False)
    ignored: tuple[tuple[float, ...], ...] = ()  # boxes of what is neither object nor background

    def ignoring(self, names: Collection[str]) -> "Annotation":
        """Returns a copy in which the objects of those classes are ignored regions."""
        boxes = tuple(item.box for item in self.objects if item.name in names)
        return replace(
            self,
            objects=[item for item in self.objects if item.name not in names],
            ignored=self.ignored + boxes,
            as_stored=self.as_stored and self.as_stored.ignoring(names),
        )

    def renamed(self, new_names: Mapping[str, str]) -> "Annotation":
        objects = [o._replace(name=new_names.get(o.name, o.name)) for o in self.objects]
        stored = self.as_stored and self.as_stored.renamed(new_names)
        return replace(self, objects=objects, as_stored=stored)

    def with_labels(self, labels: Collection[str], place: object) -> "Annotation":
        """Returns a copy that spells classes as `labels` do, and ignores unlisted `DontCare`."""
        if not (unlisted := {item.name for item in self.objects if item.name not in labels}):
            return self
        check_classes(names_of(self.objects), labels, place)
        new_names = {name: to for name in unlisted if (to := listed_spelling(name, labels))}
        return self.renamed(new_names).ignoring(unlisted - new_names.keys())


class Repairs:
    """Collects what a reader changed, for one warning of each kind."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = collections.defaultdict(dict)

    def note(self, action: str, place: object) -> None:
        self._places[action][str(place)] = None

    def places(self, action: str) -> list[str]:
        return list(self._places.get(action, ()))

    def report(self, context: ReadContext) -> None:
        for action, places in self._places.items():
            context.notice(action, places)


def finite_numbers(values: Sequence[float | str], what: str, place: object) -> list[float]:
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise DataError(f"{place}: {what} must be four numbers like 48.5, not {values!r:.200}.")
    return numbers


def _upright(box: np.ndarray, orientation: int, size: Size) -> np.ndarray:
    """Moves a box from the stored pixels to the upright ones, for EXIF orientations 5 to 8."""
    corners = box.reshape(2, 2)[:, ::-1]
    mirrored = orientation in (6, 7), orientation in (7, 8)
    return np.sort(np.where(mirrored, size - corners, corners), axis=0).ravel()


class Written(NamedTuple):
    """One image's objects as a label file has them, with the size that it states."""

    image: Path
    stated: Size | None
    objects: list[Object]
    place: object
    source: Path
    image_id: int | str | None = None
    split: str | None = None


def annotate(
    written: Written, header: tuple[Size, int], repairs: Repairs, last_pixel: bool = False
) -> Annotation:
    """Sorts, clips and drops boxes against the image's real size.

    `header` is the image's size and EXIF orientation. With `last_pixel`, as in VOC, a box's far
    corner names the last pixel inside it.
    """
    (size, orientation), image_id, source = header, written.image_id, written.source
    kept, turned_by = _fitted(written, size, orientation, repairs, last_pixel)
    upright = Annotation(size, kept, image_id, turned_by, source=source)
    if orientation < 5:
        return upright
    stored, _ = _fitted(written, size[::-1], 1, Repairs(), last_pixel)
    return replace(upright, as_stored=Annotation(size[::-1], stored, image_id, source=source))


def _fitted(
    written: Written, size: Size, orientation: int, repairs: Repairs, last_pixel: bool
) -> tuple[list[Object], int | None]:
    _, stated, objects, place, *_ = written
    is_turned = orientation in (5, 6, 7, 8) and stated == size[::-1] != size
    if is_turned:
        repairs.note("Turned boxes that were drawn without the image's EXIF rotation", place)
    kept, (width, height), is_direct = [], size, not (is_turned or last_pixel)
    for item in objects:
        if item.keypoints:
            points = _fitted_points(item.keypoints, size, orientation if is_turned else 1)
            if len(points) < len(item.keypoints):
                repairs.note("Dropped keypoints that lie outside the image", place)
            item = item._replace(keypoints=points)
            if not item.has_own_box:
                kept += [item._replace(box=box_around(points, size))] if points else []
                continue
        x1, y1, x2, y2 = item.box
        if is_direct and 0 <= x1 < x2 - _LEAST and 0 <= y1 < y2 - _LEAST:  # noqa: SIM102
            if x2 <= width and y2 <= height:  # nearly all, and without NumPy 30 times as fast
                kept.append(item)
                continue
        box = np.sort(np.reshape(item.box, (2, 2)), axis=0).ravel()
        if tuple(box) != tuple(item.box):
            repairs.note("Sorted swapped corners", place)
        has_area = (box[2:] > box[:2]).all()
        if last_pixel and not item.segmentation:  # a rotated box has its true edges
            box[2:] += 1
        box = _upright(box, orientation, size) if is_turned else box
        clipped = box.clip(0, size * 2)
        if not has_area or not (clipped[2:] - clipped[:2] > _LEAST).all():
            repairs.note("Dropped boxes with no area in the image", place)
            continue
        if np.abs(clipped - box).max() > 1:  # tools differ by a pixel on where an image ends
            repairs.note("Clipped boxes to the image", place)
        kept.append(item._replace(box=tuple(clipped.tolist())))
    return kept, orientation if is_turned else None


def _fitted_points(points: Keypoints, size: Size, orientation: int) -> Keypoints:
    """Turns points upright, and keeps those in the image."""
    if orientation > 1:
        points = moved_points(points, lambda *at: _upright(np.array(at * 2), orientation, size)[:2])
    return points_within(points, size)


def points_within(points: Keypoints, size: Size) -> Keypoints:
    """Tools differ by a pixel on where an image ends."""
    return tuple(p for p in points if -1 < p.x < size[0] + 1 and -1 < p.y < size[1] + 1)


def check_classes(
    names: Iterable[str], labels: Collection[str], place: object, unlisted: Collection[str] = ()
) -> None:
    """Refuses an unknown class, since dropping it would teach that its objects are background."""
    for name in unknown_classes(names, labels, unlisted):
        raise DataError(
            f"{place} has the class {name!r}, which is not among the labels "
            f"({checks.first_few(labels, 20)}).{checks.did_you_mean(name, labels)} "
            "Correct it, or add it to them."
        )


def unknown_classes(
    names: Iterable[str], labels: Collection[str], unlisted: Collection[str]
) -> list[str]:
    """Leaves out other spellings of a label, and what is ignored later, such as `DontCare`."""
    return [
        name
        for name in names
        if name not in labels
        and not (name in unlisted or means_unlabelled(name) or listed_spelling(name, labels))
    ]


def box_outline(box: Sequence[float]) -> list[list[float]]:
    x1, y1, x2, y2 = box
    return [[x1, y1, x2, y1, x2, y2, x1, y2]]
