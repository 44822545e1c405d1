"""`nms.py`'s suppression as ONNX operators, for end-to-end exports.

Runtimes differ on empty tensors, so a row of score 0 is kept among the others until the end.
"""

import math
from typing import NamedTuple

import numpy as np

from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.tasks.det.counting.classes import SAME_OBJECT, OneClassRule
from paddlekit.tasks.det.graph_rows import (
    TINY,
    Measure,
    Outline,
    Rows,
    among,
    corners_of,
    iou,
    overlapping_pairs,
)
from paddlekit.tasks.det.nms import Suppression

_ANY_NUMBER = 2**31 - 1


class Found(NamedTuple):
    rows: Value  # of the network's outputs
    classes: Value
    scores: Value

    @classmethod
    def passing(cls, scores: Value, least: float) -> "Found":
        """The entries of [cells, classes] scores that are above `least`, best first."""
        count, flat = scores.dim(1), scores.reshape(-1)
        places = (flat > least).nonzero()
        return cls(places / count, places % count, flat.take(places)).with_blank().best()

    def with_blank(self) -> "Found":
        graph = self.rows.graph
        return Found._make(graph.concat(part, graph.constant([0], part.dtype)) for part in self)

    def take(self, positions: Value) -> "Found":
        return Found._make(part.take(positions) for part in self)

    def best(self, limit: int = -1) -> "Found":
        return self.take(self.scores.topk(max(limit, 1) if limit >= 0 else -1)[1])

    def as_rows(self, boxes: Value, outline: Outline) -> Rows:
        return Rows({"boxes": boxes, "scores": self.scores, "class_ids": self.classes}, outline)

    def above(self, thresholds: Value, first_class: int) -> "Found":
        """The rows that reach the thresholds, with the model's own class ids."""
        ids = self.classes + first_class
        passes = (self.scores >= thresholds.take(ids)) & (self.scores > 0)
        return self._replace(classes=ids).take(passes.nonzero())


def complete_iou(first: Value, second: Value) -> Value:
    (low, high), (other_low, other_high) = corners_of(first), corners_of(second)
    hull, gap = (
        high.maximum(other_high) - low.minimum(other_low),
        (low + high - other_low - other_high) / 2,
    )
    apart, overlap = (gap * gap).sum(-1) / ((hull * hull).sum(-1) + TINY), iou(first, second)
    own, other = (
        (s.take(0, -1) / (s.take(1, -1) + TINY)).op("Atan")
        for s in (high - low, other_high - other_low)
    )
    unlike = (own - other) * (own - other) * (2 / math.pi) ** 2
    return overlap - apart - unlike * unlike / (1 - overlap + unlike + TINY)


def one_by_one(found: Found, shapes: Value, settings: Suppression, overlap: Measure) -> Found:
    """Each round keeps the best that is left, which lowers or drops its neighbours."""
    shapes, graph = shapes.take(found.rows), shapes.graph
    numbers = graph.arange(0, shapes.dim(0))

    def keep_best(_: Value, scores: Value) -> list[Value]:
        best = scores.op("ArgMax", axis=0, keepdims=0)
        is_alike = found.classes.equals(found.classes.take(best))
        near = is_alike.where(overlap(shapes.take(best).unsqueeze(0), shapes), 0)
        if settings.sigma is not None and settings.method == "soft":
            lowered = scores * (near * near / -settings.sigma).op("Exp")
        else:
            lowered = (near <= settings.iou_threshold).where(scores, 0)
        is_left = (lowered > settings.score_threshold) & numbers.equals(best).op("Not")
        return [is_left.any(0), is_left.where(lowered, 0), best, scores.take(best)]

    rounds = shapes.dim(0).minimum(
        max(settings.keep_topk, 1) if settings.keep_topk >= 0 else _ANY_NUMBER
    )
    _, kept, scores = graph.loop(rounds, keep_best, found.scores, may_end=True)
    return found.take(kept)._replace(scores=scores)


def _matrix(found: Found, boxes: Value, least: float) -> Found:
    graph, boxes = boxes.graph, boxes.take(found.rows)
    present = found.classes.op("Unique")

    def lower(step: Value, scores: Value) -> list[Value]:
        members = found.classes.equals(present.take(step)).nonzero()
        own = boxes.take(members)
        overlaps = iou(own.unsqueeze(1), own).op("Trilu", 1)
        spared = (1 - overlaps.max(0)).maximum(TINY)
        lowered = scores.take(members) * ((1 - overlaps) / spared.unsqueeze(1)).min(0)
        return [scores.op("ScatterElements", members, lowered)]

    (scores,) = graph.loop(present.dim(0), lower, found.scores)
    return found._replace(scores=(scores > least).where(scores, 0))


def _greedy(boxes: Value, scores: Value, settings: Suppression) -> Found:
    limit = settings.keep_topk if settings.keep_topk >= 0 else _ANY_NUMBER
    kept = boxes.unsqueeze(0).op(
        "NonMaxSuppression",
        scores.transpose(1, 0).unsqueeze(0),
        [limit],
        [float(settings.iou_threshold)],
        [float(settings.score_threshold)],
    )
    rows, classes = kept.take(2, 1), kept.take(1, 1)
    return Found(
        rows, classes, scores.reshape(-1).take(rows * scores.dim(1) + classes)
    ).with_blank()


def likely_rows(scores: Value, settings: Suppression) -> tuple[Value, Value]:
    """The rows with a passing score, and their scores. The first is a blank."""
    graph = scores.graph
    rows = graph.concat([0], (scores.max(1) > settings.score_threshold).nonzero())
    return rows, (graph.arange(0, rows.dim(0)) > 0).unsqueeze(1).where(scores.take(rows), 0)


def best_of_each_class(scores: Value, settings: Suppression) -> Value:
    if settings.topk < 0:
        return scores
    best, rows = scores.topk(max(settings.topk, 1))
    return (scores * 0).op("ScatterElements", rows, best)


def detections(
    boxes: Value, scores: Value, picture: GraphPicture, settings: Suppression
) -> tuple[Found, Value]:
    """What is left after suppression, and every cell's box in the source's pixels."""
    graph, factors = boxes.graph, picture.to_source()
    extent = graph.vector(*picture.source, *picture.source).cast(np.float32)
    boxes = (boxes * graph.concat(factors, factors)).maximum(0).minimum(extent)
    rows, scores = likely_rows(scores, settings)
    likely = boxes.take(rows)
    low, high = corners_of(likely)
    scores = ((high - low).min(1) > 0).unsqueeze(1).where(scores, 0)  # not those in the padding
    scores = best_of_each_class(scores, settings)
    if settings.method == "greedy":
        found = _greedy(likely, scores, settings)
    else:
        found = Found.passing(scores, settings.score_threshold)
    if settings.method == "matrix":
        found = _matrix(found, likely, settings.score_threshold)
    elif settings.method in ("soft", "ciou"):
        found = one_by_one(
            found, likely, settings, iou if settings.method == "soft" else complete_iou
        )
    found = found.best(settings.keep_topk)
    return found._replace(rows=rows.take(found.rows)), boxes


def first_classes(rule: OneClassRule, found: Rows, first_class: int, thresholds: Value) -> Rows:
    """The rows that `rule.is_second` would leave.

    Only those with a threshold compete, since a threshold of 0 asks for all rows.
    """
    if rule.class_count == 1:
        return found
    competing = (thresholds.take(found.classes) > 0).nonzero()
    pairs = overlapping_pairs(found.take(competing), SAME_OBJECT, same_class=False)
    better, worse = (competing.take(own) for own in pairs)
    first, second = (found.classes.take(own) - first_class for own in (better, worse))
    codes = first.minimum(second) * rule.class_count + first.maximum(second)
    is_allowed = codes.unsqueeze(1).equals([-1, *rule.allowed]).any(1)
    is_weak = found.scores.take(worse) < min(rule.kept_from, 2.0)
    if rule.replaced:
        own = thresholds.graph.constant(np.array(rule.replaced, np.float32))
        wins = found.scores.take(better) >= own.take(first)
        is_weak = is_weak & (wins | (found.scores.take(worse) < own.take(second)))
    return found.without(*among(is_weak & ~is_allowed, worse))
