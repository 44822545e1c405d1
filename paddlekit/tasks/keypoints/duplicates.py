"""Drops an object whose pose repeats that of a better one.

Animals that cross have nearly the same box, so the boxes' suppression must be lenient. It is their
points that tell two objects from one that was found twice.
"""

import numpy as np

from paddlekit.onnx_builder import Value
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det import graph_rows
from paddlekit.tasks.det.graph_rows import Rows
from paddlekit.tasks.det.nms import overlapping_pairs
from paddlekit.tasks.keypoints.field import FOUND

_LEAST_OVERLAP = 0.1  # the IoU of two boxes whose points are compared at all
_SAME_PLACE = 0.05  # of the better object's long side
_SAME_POSE = 0.5  # the share of the points, of which the sure ones weigh most


def without_duplicates(found: Instances, points: np.ndarray) -> Instances:
    """`found` must be best first, and `points` are its keypoints."""
    better, worse = overlapping_pairs(found, _LEAST_OVERLAP, same_class=True)
    first, second = points[better], points[worse]
    reach = _SAME_PLACE * box_ops.sizes(found.boxes[better]).max(axis=1, keepdims=True, initial=0)
    is_near = np.square(first[..., :2] - second[..., :2]).sum(axis=2) < reach * reach
    weights = np.minimum(first[..., 2], second[..., 2])
    is_same = (is_near * weights).sum(axis=1) > _SAME_POSE * weights.sum(axis=1) + FOUND
    return found[~np.isin(np.arange(len(found)), worse[is_same])]


def rows_without_duplicates(found: Rows, points: Value) -> Rows:
    """The same as ONNX operators."""

    def kept() -> list[Value]:
        better, worse = graph_rows.overlapping_pairs(found, _LEAST_OVERLAP, same_class=True)
        first, second = points.take(better), points.take(worse)
        reach = (_SAME_PLACE * graph_rows.sizes(found.boxes).max(1)).take(better).unsqueeze(1)
        gaps = (first - second).slice(0, 2, 2)
        is_near = ((gaps * gaps).sum(2) < reach * reach).cast(np.float32)
        weights = first.minimum(second).take(2, 2)
        is_same = (is_near * weights).sum(1) > _SAME_POSE * weights.sum(1) + FOUND
        return found.without(*graph_rows.among(is_same, worse)).values

    return found.like(points.graph.branch(found.count > 1, kept, lambda: found.values))
