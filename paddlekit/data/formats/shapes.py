"""What every tool's file is read into."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paddlekit.data.labels.annotations import Object, Size, box_outline
from paddlekit.data.labels.clicks import click
from paddlekit.data.tabular.lists import clean_label
from paddlekit.io.imaging.rasters import MAX_PIXELS
from paddlekit.structures.rle import RLE, Patch

POINTS = {"point", "points", "keypoint", "skeleton"}
ONLY_BOXES = "Using only the boxes, and not the keypoints, which are not read from this format"

_ELLIPSE_POINTS = 64
Number = float | str  # tools write numbers as text too
Coordinates = Sequence[object] | np.ndarray  # x and y in turn, flat or in pairs


class DrawnPoints(NamedTuple):
    """One or more points as the file has them, since most readings need none."""

    name: object
    places: object
    group: Hashable
    is_hidden: bool
    owner: object  # the class of their object, if the file names it
    figure: Hashable  # the same for the points of one skeleton
    after: int  # the count of shapes that were drawn before them

    def coordinates(self) -> list[list[float]]:
        return _points(self.places, 1).tolist()  # type: ignore[arg-type]


@dataclasses.dataclass
class Drawing:
    """One image's labels. Shapes are in the order of painting; those of a group are one object."""

    image: Path
    source: Path
    size: Size | None = None
    shapes: list[tuple[Object, Hashable]] = dataclasses.field(default_factory=list)
    tags: list[str] = dataclasses.field(default_factory=list)
    split: str | None = None
    left_out: set[str] = dataclasses.field(default_factory=set)  # kinds of shape with no area
    left_out_names: set[str] = dataclasses.field(default_factory=set)  # their classes
    points: list[DrawnPoints] = dataclasses.field(default_factory=list)  # which are among those

    def leave_out(self, kind: str, name: object = None) -> None:
        self.left_out.add(kind)
        self.left_out_names.add(clean_label(str(name).strip()))

    def add(self, shape: Object, group: Hashable = None) -> None:
        self.shapes.append((shape, group))

    def add_points(
        self,
        name: object,
        places: object,
        group: Hashable = None,
        is_hidden: bool = False,
        owner: object = None,
        figure: Hashable = None,
    ) -> None:
        after = len(self.shapes)
        self.points.append(DrawnPoints(name, places, group, is_hidden, owner, figure, after))


def means_hidden(word: object) -> bool:
    return str(word).lower() in ("occluded", "hidden", "invisible", "not visible", "遮挡")


def with_clicks(drawing: Drawing) -> Drawing:
    """Makes objects of the points. Those in a group with a shape are only that one's keypoints."""
    grouped = {group for _, group in drawing.shapes if group is not None}
    clicks = [
        (click(class_name(drawn.owner or drawn.name), x, y, drawn.group), None)
        for drawn in drawing.points
        if drawn.group not in grouped and drawn.places is not None and drawn.figure is None
        for x, y in drawn.coordinates()
    ]
    left_out = drawing.left_out - POINTS if clicks else drawing.left_out
    return dataclasses.replace(drawing, shapes=[*drawing.shapes, *clicks], left_out=left_out)


def class_name(value: object) -> str:
    name = str(value).strip("\0").strip()
    if not isinstance(value, str | int) or not name:
        raise ValueError(f"a class's name is {value!r:.50}")
    name.encode()  # JSON can spell half a character
    return clean_label(name)


def stated_size(width: Number | None, height: Number | None) -> Size | None:
    size = round(float(width or 0)), round(float(height or 0))
    return size if min(size) > 0 else None


def _points(values: Coordinates, least: int) -> np.ndarray:
    points = np.array(values, np.float64).reshape(-1, 2)
    if len(points) < least or not (np.abs(points) < MAX_PIXELS).all():
        raise ValueError(f"a shape needs {least} or more points, not {values!r:.100}")
    return points


def rectangle(name: object, corners: Coordinates) -> Object:
    """Makes a box from two opposite corners in any order, or from all four."""
    points = _points(corners, 2)
    return Object(class_name(name), (*points.min(axis=0).tolist(), *points.max(axis=0).tolist()))


def polygon(name: object, corners: Coordinates) -> Object:
    points = _points(corners, 1)
    return rectangle(name, [*points, points[0]])._replace(segmentation=[points.ravel().tolist()])


def _turned(points: Coordinates, pivot: Sequence[float], degrees: float) -> np.ndarray:
    """Rotates points about `pivot`, clockwise on the screen."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return (_points(points, 1) - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot


def turned_box(
    name: object, box: Sequence[float], pivot: Sequence[float], degrees: float
) -> Object:
    if not degrees % 360:
        return rectangle(name, box)
    return polygon(name, _turned(box_outline(box), pivot, degrees))


def box_turned_in_place(name: object, box: Sequence[float], degrees: float) -> Object:
    x1, y1, x2, y2 = box
    return polygon(name, _turned(box_outline(box), [(x1 + x2) / 2, (y1 + y2) / 2], degrees))


def stated_rotation(value: Number) -> float:
    """Reads CVAT's attribute in degrees. A user's own of that name may hold any text."""
    try:
        return float(value) % 360
    except (TypeError, ValueError):
        return 0.0


def ellipse(name: object, centre: Coordinates, radii: Coordinates, degrees: float = 0) -> Object:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
    (middle,), (reach,) = _points(centre, 1), _points(radii, 1)
    ring = np.stack([np.cos(angles), np.sin(angles)], axis=1) * reach + middle
    return polygon(name, _turned(ring, middle, degrees))


def bitmap(name: object, left: int, top: int, pixels: np.ndarray, size: Size) -> Object:
    inside = pixels[max(0, -top) : max(0, size[1] - top), max(0, -left) : max(0, size[0] - left)]
    patch = Patch(max(0, left), max(0, top), inside != 0).trimmed()
    mask = RLE.of_patch(patch, size).to_coco()
    return Object(class_name(name), tuple(map(float, patch.box)), segmentation=mask)
