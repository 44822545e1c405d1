"""Which of a detector's outputs lie in regions that nobody labelled, and so learn nothing."""

from collections.abc import Sequence

import numpy as np

from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Sample
from paddlekit.tasks.det.assignment import Grid

IGNORED_SHARE = 0.5
"""A box with this share of its area in an ignored region is no false alarm, as in COCO."""


def ignored_points(
    samples: Sequence[Sample], points: np.ndarray, spacing: float, matched: np.ndarray
) -> np.ndarray:
    """The numbers, counted through the batch, of the `points` in each sample's ignored regions.

    A region counts as at least `spacing` wide, so that it holds a point. The `matched` ones are
    left out, since they learn a labelled object.
    """
    found = [np.zeros(0, np.int64)]
    for number, sample in enumerate(samples):
        for region in sample.ignored:
            reach = np.maximum(box_ops.sizes(region), spacing) / 2
            is_inside = (np.abs(points - box_ops.centres(region)) <= reach).all(axis=1)
            found.append(np.flatnonzero(is_inside) + number * len(points))
    return np.setdiff1d(np.concatenate(found), matched)


def ignored_slots(
    samples: Sequence[Sample],
    grid: Grid,
    targets: dict[str, np.ndarray],
    outputs_per_cell: Sequence[int] | None = None,
) -> np.ndarray:
    """Number the outputs on a grid that lie in ignored regions and learn no object."""
    if not any(len(sample.ignored) for sample in samples):
        return np.zeros(0, np.int64)
    levels = np.split(grid.points, np.cumsum(grid.counts)[:-1])
    repeats = zip(levels, outputs_per_cell or [1] * len(levels), strict=True)
    points = np.concatenate([np.tile(level, (count, 1)) for level, count in repeats])
    matched = targets["slots"][targets["weights"] > 0]
    return ignored_points(samples, points, min(grid.strides), matched)
