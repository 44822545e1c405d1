"""Chooses the parts of a large photo that SAM encodes, so that small objects are seen large.

Encoding costs as much as a hundred prompts, so neighbours share a crop, and no crop is empty.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from paddlekit.structures.rle import Size

Crop = tuple[int, int, int, int]  # x1, y1, x2, y2

LARGEST_WHOLE = 1024
"""A photo with no longer side is never cropped."""
SMALLEST_SIDE = 512
_LEAST_SHARE = 1 / 24  # of a crop's side, for an object's length; SAM's masks have 256 cells
_CONTEXT, _LEAST_CONTEXT = 0.15, 8  # around an object, as a share of its length and in pixels


def whole(size: Size) -> Crop:
    return 0, 0, *size


def _lengths(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).max(axis=1)


def _largest_sides(boxes: np.ndarray, size: Size) -> np.ndarray:
    """The side of the largest crop that suits each. They double, so that objects can share."""
    doublings = np.log2(np.maximum(_lengths(boxes) / _LEAST_SHARE / SMALLEST_SIDE, 1))
    sides = SMALLEST_SIDE * 2 ** doublings.round().astype(int)
    # A crop of most of the photo would show little more than the photo does.
    return np.where((max(size) <= LARGEST_WHOLE) | (1.5 * sides >= max(size)), max(size), sides)


def are_small(boxes: np.ndarray, size: Size) -> np.ndarray:
    return _largest_sides(boxes, size) < max(size)


def _within(boxes: np.ndarray, crop: Sequence[float]) -> np.ndarray:
    return np.asarray(((boxes[:, :2] >= crop[:2]) & (boxes[:, 2:] <= crop[2:])).all(axis=1))


def crops_for(
    boxes: np.ndarray, size: Size, encoded: Sequence[Crop] = ()
) -> Iterator[tuple[Crop, np.ndarray]]:
    """Yields crops, each with the rows of its boxes. Those `encoded` already are used first."""
    sides, waiting = _largest_sides(boxes, size), np.ones(len(boxes), bool)
    context = np.maximum(_CONTEXT * _lengths(boxes), _LEAST_CONTEXT)[:, None]
    reach = np.hstack([np.floor(boxes[:, :2] - context), np.ceil(boxes[:, 2:] + context)])
    reach = reach.clip(0, size * 2)

    def taken(crop: Crop) -> np.ndarray:
        side = max(crop[2] - crop[0], crop[3] - crop[1])
        # What suits the whole photo is always outlined there, whichever objects are beside it.
        suits = sides == side if side == max(size) else (sides >= side) & (sides < max(size))
        rows = np.flatnonzero(waiting & suits & _within(reach, crop))
        waiting[rows] = False
        return rows

    for crop in (*encoded, whole(size)):
        if len(rows := taken(crop)):
            yield crop, rows
    for first in np.lexsort((reach[:, 1], sides)):
        if waiting[first]:
            crop = _crop_from(reach[first], reach[waiting], int(sides[first]), size)
            yield crop, taken(crop)


def _crop_from(top: np.ndarray, waiting: np.ndarray, side: int, size: Size) -> Crop:
    """The crop that holds the topmost box and the most others, with those in its middle."""
    near = waiting[_within(waiting, (top[2] - side, top[1], top[0] + side, top[1] + side))]
    starts = np.unique(near[near[:, 0] <= top[0], 0])
    held = max((near[_within(near, (x, 0, x + side, np.inf))] for x in starts), key=len)
    centre, sides = (held[:, :2].min(axis=0) + held[:, 2:].max(axis=0)) / 2, np.minimum(side, size)
    left, upper = np.floor(centre - sides / 2).clip(0, size - sides).astype(int).tolist()
    return left, upper, left + int(sides[0]), upper + int(sides[1])
