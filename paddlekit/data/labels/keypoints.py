"""An object's named points, and the box that stands in where a file gives only those."""

import collections
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from paddlekit.data.tabular.lists import clean_label

UNNAMED_CLASS = "object"

MARGIN = 0.1  # of the longer side of the points' extent
LEAST_MARGIN, _LEAST_PIXELS = 0.02, 4.0  # the first is a share of the image's longer side


class Keypoint(NamedTuple):
    """A labelled point of an object, in the coordinates of its box."""

    name: str
    x: float
    y: float
    is_hidden: bool = False  # its place is known, but something covers it


Keypoints = tuple[Keypoint, ...]


def extent(points: Sequence[Keypoint]) -> tuple[float, ...]:
    xs, ys = [point.x for point in points], [point.y for point in points]
    return min(xs), min(ys), max(xs), max(ys)


def box_around(points: Sequence[Keypoint], size: tuple[int, int]) -> tuple[float, ...]:
    """Returns a box within the image, which has an area even around one point."""
    x1, y1, x2, y2 = extent(points)
    margin = max(MARGIN * max(x2 - x1, y2 - y1), LEAST_MARGIN * max(size), _LEAST_PIXELS)
    far = min(x2 + margin, float(size[0])), min(y2 + margin, float(size[1]))
    return max(x1 - margin, 0.0), max(y1 - margin, 0.0), *far


def moved_points(points: Keypoints, move: Callable[[float, float], Iterable[float]]) -> Keypoints:
    places = (map(float, move(point.x, point.y)) for point in points)
    return tuple(p._replace(x=x, y=y) for p, (x, y) in zip(points, places, strict=True))


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def distinct_names(written: Iterable[object]) -> tuple[tuple[str, ...], list[str]]:
    """Numbers the names that repeat, as `eye` and `eye_2`, and returns those too."""
    names = [clean_label(str(name).strip()) or str(place) for place, name in enumerate(written)]
    found, given, counts = dict[str, None](), set(names), collections.Counter[str]()
    for name in names:
        counts[name] += 1
        own = name
        while own in found or (own != name and own in given):
            own = f"{name}_{counts[name]}"
            counts[name] += own in found or own in given
        found[own] = None
    return tuple(found), [name for name, count in counts.items() if count > 1]


def from_flags(names: Sequence[str], values: Sequence[float]) -> Keypoints:
    """Reads x, y and COCO's flag for each point: 0 is unlabelled, 1 hidden and 2 visible.

    Without flags, tools write an unlabelled point as (0, 0) or with a negative number.
    """
    if len(values) == 2 * len(names):
        places = zip(names, values[::2], values[1::2], strict=True)
        return tuple(Keypoint(n, x, y) for n, x, y in places if x >= 0 and y >= 0 and (x or y))
    rows = zip(names, values[::3], values[1::3], values[2::3], strict=True)
    return tuple(
        Keypoint(name, x, y, flag == 1)
        for name, x, y, flag in rows
        if flag > 0 and math.isfinite(x + y) and (x or y or flag in (1, 2))
    )


def with_flags(names: Sequence[str], points: Keypoints) -> list[tuple[float, float, int]]:
    """Does the reverse of `from_flags`."""
    own = {point.name: (point.x, point.y, 1 if point.is_hidden else 2) for point in points}
    return [own.get(name, (0, 0, 0)) for name in names]
