"""The field that holds each object's keypoints, in labels and in results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from paddlekit.structures.fields import Columns
from paddlekit.structures.rle import Size
from paddlekit.structures.sample import Instances
from paddlekit.structures.skeleton import Skeleton
from paddlekit.structures.standard_fields import Points
from paddlekit.viz.colours import class_colour

VISIBLE = 0.5
"""The score from which a point counts as visible."""
HIDDEN, FOUND = 0.25, 0.05
"""The score of a point that is surely hidden, and the least at which a point has a place."""

_SIDE_IN_DOTS, _OBJECT_IN_DOTS = 160, 12
_FRACTION_BITS = 4  # OpenCV draws between pixels if the coordinates are given in sixteenths.


@dataclass(frozen=True)
class Keypoints(Points):
    """Each point's x, y and score.

    In labels, the score is 1, `HIDDEN`, or 0 for a point that is known not to be in view. A point
    that nobody labelled has NaN for its place, since nothing is known of it.
    """

    names: tuple[str, ...] = ()
    edges: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, skeleton: Skeleton) -> "Keypoints":
        names, mirror = skeleton.names, skeleton.mirrored or {}
        number = {name: place for place, name in enumerate(names)}
        mirrored = tuple(number.get(mirror.get(name, name), own) for name, own in number.items())
        return cls(
            "keypoints",
            "Each point's x, y and score. A point whose score is under 0.5 is hidden or absent.",
            (len(names), 3),
            mirrored=mirrored if mirror else None,
            names=names,
            edges=tuple((number[a], number[b]) for a, b in skeleton.edges if {a, b} <= {*names}),
        )

    def draw(
        self, canvas: np.ndarray, values: np.ndarray, colours: Sequence[Sequence[int]]
    ) -> None:
        """Lines have the object's colour, and each point its own. A hidden point is a ring."""
        for points, colour in zip(values, colours, strict=True):
            is_placed = (points[:, 2] >= FOUND) & np.isfinite(points[:, :2]).all(axis=1)
            if not is_placed.any():
                continue
            span = np.ptp(points[is_placed, :2], axis=0).max() or np.inf
            radius = max(2.0, min(max(canvas.shape[:2]) / _SIDE_IN_DOTS, span / _OBJECT_IN_DOTS))
            for first, second in self.edges:
                if is_placed[first] and is_placed[second]:
                    draw_line(canvas, points[first], points[second], colour, round(radius / 2))
            for number in np.flatnonzero(is_placed).tolist():
                point = points[number]
                draw_dot(canvas, point, radius, point_colour(number), point[2] >= VISIBLE)

    def columns(self, values: np.ndarray, size: Size) -> Columns:
        return {
            f"{name}_{part}": values[:, number, axis].tolist()
            for number, name in enumerate(self.names)
            for axis, part in enumerate(("x", "y", "score"))
        }

    def to_json(self, values: np.ndarray, size: Size) -> Columns:
        return {self.name: values.tolist(), "keypoint_names": [list(self.names)] * len(values)}

    def schema(self) -> Mapping[str, tuple[object, str]]:
        return {**super().schema(), "keypoint_names": (list[str], "The name of each point.")}


def point_colour(number: int) -> tuple[int, ...]:
    """The first colour is left to the first class, whose box and lines have it."""
    return class_colour(number + 1)


def _in_sixteenths(point: np.ndarray) -> list[int]:
    return np.rint((point[:2].clip(-1e6, 1e6) - 0.5) * 2**_FRACTION_BITS).astype(int).tolist()


def draw_line(
    canvas: np.ndarray, start: np.ndarray, end: np.ndarray, colour: Sequence[int], width: int
) -> None:
    ends = _in_sixteenths(start), _in_sixteenths(end)
    cv2.line(canvas, *ends, colour, max(1, width), cv2.LINE_AA, _FRACTION_BITS)


def draw_dot(
    canvas: np.ndarray, point: np.ndarray, radius: float, colour: Sequence[int], is_filled: bool
) -> None:
    size, width = round(radius * 2**_FRACTION_BITS), cv2.FILLED if is_filled else 1
    cv2.circle(canvas, _in_sixteenths(point), size, colour, width, cv2.LINE_AA, _FRACTION_BITS)


def field_in(objects: Instances) -> Keypoints | None:
    return next((own for own in objects.fields if isinstance(own, Keypoints)), None)


def points_of(objects: Instances, count: int) -> np.ndarray:
    """The [objects, count, 3] keypoints. Objects without the field have only unlabelled ones."""
    if (field := field_in(objects)) is not None:
        return objects.fields[field]
    return np.tile(np.array([np.nan, np.nan, 0], np.float32), (len(objects), count, 1))
