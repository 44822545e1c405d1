"""Measures how much the training objects are turned, by the lines between their points."""

import math
from collections.abc import Sequence

import numpy as np

from paddlekit.data.labels.annotations import Object

_FEWEST, _MOST_OBJECTS, _MOST_POINTS = 10, 2000, 32
_ANY_WAY = 0.5  # Directions that are spread evenly have a mean of length 0, and equal ones of 1.


def concentration(objects: Sequence[Object]) -> float | None:
    """The length of the mean direction between the two points whose direction varies least.

    A gauge's needle points any way, but its dial does not, so one steady line is enough. It is None
    if too few objects have two points.
    """
    objects = objects[:: 1 + len(objects) // _MOST_OBJECTS]
    names = list(dict.fromkeys(point.name for item in objects for point in item.keypoints))
    names = names[:: 1 + len(names) // _MOST_POINTS]
    tables = ({p.name: complex(p.x, p.y) for p in item.keypoints} for item in objects)
    places = np.array([[own.get(n, np.nan) for n in names] for own in tables], complex)
    lines = np.nan_to_num(places[:, :, None] - places[:, None]) if names else np.zeros((0, 0, 0))
    counts = np.count_nonzero(lines, axis=0)
    if not (counts >= _FEWEST).any():
        return None
    lengths = np.abs((lines / np.abs(lines).clip(1e-9)).sum(axis=0)) / counts.clip(1)
    return float(lengths[counts >= max(_FEWEST, counts.max() / 2)].max())


def lie_every_way(measured: float | None) -> bool:
    return measured is not None and measured < _ANY_WAY


def usual_turn(measured: float | None) -> float:
    """The circular standard deviation of the directions, in degrees."""
    return (
        0.0
        if measured is None
        else math.degrees(math.sqrt(-2 * math.log(min(max(measured, 1e-9), 1))))
    )
