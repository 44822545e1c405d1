"""The line across which tracked objects are counted."""

from collections.abc import Sequence

import numpy as np

from paddlekit.errors import DataError, UsageError
from paddlekit.runtime import checks


class TrackingError(DataError):
    """The frames are sound, but counting in them as asked would give a wrong number."""


def checked_line(line: Sequence[float]) -> np.ndarray:
    values = np.ravel(line).tolist()
    ends = np.array([checks.number("count_line", value, -np.inf) for value in values])
    if len(ends) != 4 or (ends[:2] == ends[2:]).all():
        raise UsageError(f"count_line must be two points, as x1, y1, x2, y2, not {line!r}.")
    return ends.reshape(2, 2)


def line_in_frame(line: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The counting line in pixels. Numbers that are all from 0 to 1 are shares of the sides."""
    start, end = pixels = line * size if ((line >= 0) & (line <= 1)).all() else line
    # No centre of a box gets past the outermost pixels, so nothing crosses a line that lies there.
    low, high = np.ones(2), np.subtract(size, 1)
    corners = sides(start, end, np.array([low, high, [low[0], high[1]], [high[0], low[1]]]))
    is_beside = (pixels.max(axis=0) < low).any() or (pixels.min(axis=0) > high).any()
    if is_beside or corners.min() > 0 or corners.max() < 0:
        raise TrackingError(
            f"The count line {','.join(f'{value:g}' for value in line.flat)} lies outside the "
            f"frame of {size[0]}x{size[1]} pixels, or on its edge. Give --count-line in those "
            "pixels, or as four shares from 0 to 1, such as 0.5,0,0.5,1."
        )
    return pixels


def sides(start: np.ndarray, end: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The distances to the right of the way from `start` to `end`, as the image shows it."""
    (dx, dy), (x, y) = (end - start).T, (points - start).T
    return (dx * y - dy * x) / np.maximum(np.hypot(dx, dy), 1e-9)


def crossings(line: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each move from one point to another, whether it went in and whether it went out."""
    start, end = line
    side = sides(start, end, after)
    passes_between = sides(before, after, start) * sides(before, after, end) <= 0
    has_crossed = (side * sides(start, end, before) < 0) & passes_between
    return np.stack([has_crossed & (side > 0), has_crossed & (side < 0)], axis=1)
