"""SOLOv2's targets: which cells of each level's grid learn which mask."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.structures import boxes as box_ops
from paddlekit.structures.masks import compact
from paddlekit.structures.sample import Instances

MASK_STRIDE = 4
_CENTRE_SHARE = 0.2  # of an object's sides


class GridTargets(NamedTuple):
    """Cell `cells[i]`, numbered level by level and row by row, learns object `objects[i]`."""

    cells: np.ndarray
    objects: np.ndarray
    masks: np.ndarray  # one for each object, at the mask stride, from 0 to 255


def cell_centres(size: tuple[int, int], grids: Sequence[int]) -> np.ndarray:
    """The (x, y) of each cell, in the order of their numbers."""
    shares = [(np.indices((side, side)).reshape(2, -1)[::-1].T + 0.5) / side for side in grids]
    return np.concatenate(shares) * size


def grid_targets(
    objects: Instances,
    size: tuple[int, int],
    grids: Sequence[int],
    scale_ranges: Sequence[Sequence[float]],
) -> GridTargets:
    """Assign each mask up to 3x3 cells at its centre of mass, on each level that fits its size.

    The outer ranges are open, so that no object is left out. The smaller object wins a cell.
    """
    columns, rows = (-(-side // MASK_STRIDE) for side in size)
    whole = np.array([[0, 0, columns, rows]]) * MASK_STRIDE
    masks = np.zeros((len(objects), rows, columns), np.uint8)
    owners = [np.full((side, side), -1) for side in grids]
    ranges = np.array(scale_ranges, float)
    ranges[0, 0], ranges[-1, 1] = 0, np.inf
    scales = np.sqrt(box_ops.areas(objects.boxes))
    sources = () if objects.masks is None else compact(objects.masks)
    for number in np.argsort(-scales, kind="stable"):
        fine = sources[number].within(whole, (2 * columns, 2 * rows))[0]
        plane = (fine[::2, ::2] + fine[1::2, ::2] + fine[::2, 1::2] + fine[1::2, 1::2]) / 4
        masks[number], box = np.rint(plane * 255), objects.boxes[number]
        centre = box_ops.centres(box)
        if total := plane.sum():
            along = plane.sum(axis=0), plane.sum(axis=1)
            centre = np.array([(np.arange(len(a)) + 0.5) @ a for a in along]) * MASK_STRIDE / total
        reach = box_ops.sizes(box) * _CENTRE_SHARE / 2
        for owner, (least, most) in zip(owners, ranges, strict=True):
            if least <= scales[number] <= most:
                places = np.array([centre - reach, centre, centre + reach]) / size * len(owner)
                low, middle, high = places.astype(int).clip(0, len(owner) - 1)
                (x1, y1), (x2, y2) = np.maximum(low, middle - 1), np.minimum(high, middle + 1)
                owner[y1 : y2 + 1, x1 : x2 + 1] = number
    flat = np.concatenate([owner.ravel() for owner in owners])
    return GridTargets(np.flatnonzero(flat >= 0), flat[flat >= 0], masks)
