"""One image's boxes, and the repairs that every reader of boxes makes."""

import collections
import contextlib
import contextvars
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paddlekit.data import problems
from paddlekit.data.evidence.class_names import listed_spelling, means_unlabelled
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import size_and_orientation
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
        """With the objects of those classes as ignored regions."""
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
        """With each class spelt as in `labels`, and with an unlisted `DontCare` ignored."""
        if not (unlisted := {item.name for item in self.objects if item.name not in labels}):
            return self
        check_classes(self.objects, labels, place)
        new_names = {name: to for name in unlisted if (to := listed_spelling(name, labels))}
        return self.renamed(new_names).ignoring(unlisted - new_names.keys())


class Repairs:
    """Collects what a reader changed, for one warning of each kind."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = collections.defaultdict(dict)

    def note(self, action: str, place: object) -> None:
        self._places[action][str(place)] = None

    def report(self) -> None:
        for action, places in self._places.items():
            problems.notice(action, places)


def finite_numbers(values: Sequence[Any], what: str, place: object) -> list[float]:
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise DataError(f"{place}: {what} must be four numbers like 48.5, not {values!r:.200}.")
    return numbers


def _upright(box: np.ndarray, orientation: int, size: Size) -> np.ndarray:
    """A box on the stored pixels of an image with EXIF orientation 5 to 8, on the upright one."""
    corners = box.reshape(2, 2)[:, ::-1]
    mirrored = orientation in (6, 7), orientation in (7, 8)
    return np.sort(np.where(mirrored, size - corners, corners), axis=0).ravel()


def annotate(
    image: Path,
    declared: Size | None,
    objects: Sequence[Object],
    place: object,
    repairs: Repairs,
    *,
    last_pixel: bool = False,
    image_id: int | str | None = None,
    source: Path | None = None,
    header: tuple[Size, int] | None = None,
) -> Annotation:
    """Sort, clip and drop boxes against the image's real size.

    With `last_pixel`, as in VOC, a box's far corner names the last pixel inside it. `header` is the
    image's size and orientation, if the caller has read them already.
    """
    size, orientation = header or size_and_orientation(image)
    kept, turned_by = _fitted(size, orientation, declared, objects, place, repairs, last_pixel)
    upright = Annotation(size, kept, image_id, turned_by, source=source)
    if orientation < 5:
        return upright
    stored, _ = _fitted(size[::-1], 1, declared, objects, place, Repairs(), last_pixel)
    return replace(upright, as_stored=Annotation(size[::-1], stored, image_id, source=source))


def _fitted(
    size: Size,
    orientation: int,
    declared: Size | None,
    objects: Sequence[Object],
    place: object,
    repairs: Repairs,
    last_pixel: bool,
) -> tuple[list[Object], int | None]:
    is_turned = orientation in (5, 6, 7, 8) and declared == size[::-1] != size
    if is_turned:
        repairs.note("Turned boxes that were drawn without the image's EXIF rotation", place)
    kept, (width, height), is_direct = [], size, not (is_turned or last_pixel)
    for item in objects:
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


_unlisted: contextvars.ContextVar[Collection[str]] = contextvars.ContextVar("unlisted", default=())


@contextlib.contextmanager
def allowing_unlisted(names: Collection[str]) -> Iterator[None]:
    """Within the block, objects may have these classes though no list of labels has them."""
    token = _unlisted.set(names)
    try:
        yield
    finally:
        _unlisted.reset(token)


def check_classes(objects: Sequence[Object], labels: Collection[str], place: object) -> None:
    """Dropping an unknown class would teach the model that its objects are background.

    Another spelling of a label passes, and so does a class that will be ignored.
    """
    for item in (item for item in objects if item.name not in labels):
        is_ignored = item.name in _unlisted.get() or means_unlabelled(item.name)
        if not is_ignored and not listed_spelling(item.name, labels):
            raise DataError(
                f"{place} has the class {item.name!r}, which is not among the labels "
                f"({checks.first_few(labels, 20)}).{checks.did_you_mean(item.name, labels)} "
                "Correct it, or add it to them."
            )


def box_outline(box: Sequence[float]) -> list[list[float]]:
    x1, y1, x2, y2 = box
    return [[x1, y1, x2, y1, x2, y2, x1, y2]]
