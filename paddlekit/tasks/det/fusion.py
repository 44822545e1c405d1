"""Joins what two detectors have found in one image, whose scores are on different scales."""

import numpy as np

from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.causes import MATCH
from paddlekit.tasks.det.nms import greedy

_LEAST_VOTE, _MARGIN = 0.05, 1e-4


def _votes(found: Instances, thresholds: np.ndarray) -> Instances:
    """Scale each score's odds, so that its class's threshold becomes one half."""
    scores = found.confidence.clip(_MARGIN, 1 - _MARGIN)
    least = thresholds[found.classes].clip(_MARGIN, 1 - _MARGIN)
    votes = 1 / (1 + least / (1 - least) * (1 - scores) / scores)
    return Instances(found.boxes, found.classes, scores=votes)[votes >= _LEAST_VOTE].best_first()


def fused(
    first: Instances, thresholds: np.ndarray, second: Instances, second_thresholds: np.ndarray
) -> Instances:
    """Give each object the mean of the two votes, and a box between the two, best first.

    The second detector has no vote in a class whose threshold is infinite.
    """
    has_vote = np.isfinite(second_thresholds)
    own = _votes(first, thresholds)
    other = _votes(second[has_vote[second.classes]], second_thresholds)
    overlaps = box_ops.iou(own.boxes[:, None], other.boxes)
    overlaps *= own.classes[:, None] == other.classes
    boxes, votes, is_alone = own.boxes.copy(), own.confidence.copy(), np.ones(len(other), bool)
    for row in np.flatnonzero((overlaps >= MATCH).any(axis=1)):
        if len(free := np.flatnonzero(is_alone & (overlaps[row] >= MATCH))):
            vote, is_alone[free[0]] = other.confidence[free[0]], False
            boxes[row] += (other.boxes[free[0]] - boxes[row]) * vote / (votes[row] + vote)
            votes[row] += vote
    joined = Instances.joined([Instances(boxes, own.classes, scores=votes), other[is_alone]])
    means = joined.confidence / (1 + has_vote[joined.classes])
    return greedy(Instances(joined.boxes, joined.classes, scores=means).best_first(), MATCH)
