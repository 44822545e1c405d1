"""Non-maximum suppression. It runs outside the graph, so that all runners agree."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from paddlekit.errors import ModelError, UsageError
from paddlekit.runtime import checks
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.fields import Fields
from paddlekit.structures.sample import UPRIGHT, Instances
from paddlekit.structures.standard_fields import SCORES

Overlap = Callable[[np.ndarray, np.ndarray], np.ndarray]

_BLOCK = 128  # boxes compared at once; one at a time, NumPy's overhead would be most of the work


def greedy(
    found: Instances,
    iou_threshold: float,
    limit: int = -1,
    overlap: Overlap = box_ops.iou,
    spared: float = np.inf,
) -> Instances:
    """Drops each box that overlaps a better, kept box of its class. `found` must be best first.

    It stops once it has kept `limit` boxes or more and the scores have fallen below `spared`.
    """
    (shapes, geometry), classes, kept = found.outlines(), found.classes, list[int]()
    boxes = geometry.extents(shapes)

    def spares(better: np.ndarray, worse: np.ndarray) -> np.ndarray:
        clashes = classes[better, None] == classes[worse]
        if geometry is UPRIGHT:
            return ~(clashes & (overlap(boxes[better, None], boxes[worse]) > iou_threshold))
        # Exact outlines are costly, so only the pairs that can matter are measured.
        clashes &= better[:, None] < worse
        clashes &= box_ops.intersections(boxes[better, None], boxes[worse]) > 0
        first, second = np.nonzero(clashes)
        clashes[first, second] = _exceeds(found, better[first], worse[second], iou_threshold)
        return ~clashes

    for start in range(0, len(boxes), _BLOCK):
        if 0 <= limit <= len(kept) and found.confidence[start] < spared:
            break
        block = np.arange(start, min(start + _BLOCK, len(boxes)))
        if kept:
            block = block[spares(np.array(kept), block).all(axis=0)]
        is_left, leaves = np.ones(len(block), bool), spares(block, block)
        for position, index in enumerate(block.tolist()):
            if is_left[position]:
                kept.append(index)
                is_left &= leaves[position]
    return found[np.array(kept, np.int64)]


def _exceeds(found: Instances, first: np.ndarray, second: np.ndarray, least: float) -> np.ndarray:
    """Whether each of these pairs of rows has an IoU over `least`."""
    shapes, geometry = found.outlines()
    return geometry.iou(shapes[first], shapes[second]) > least if len(first) else np.zeros(0, bool)


def overlapping_pairs(
    found: Instances, least_iou: float, *, same_class: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The earlier and the later row of each pair with over `least_iou`.

    `same_class` chooses between the pairs of one class and those of two.
    """
    shapes, geometry = found.outlines()
    extents = geometry.extents(shapes)
    pairs = [np.zeros((2, 0), np.int64)]
    for first, second in box_ops.meeting_pairs(extents, extents):
        is_alike = found.classes[first] == found.classes[second]
        ordered = np.stack([first, second])[:, (first < second) & (is_alike == same_class)]
        pairs.append(ordered[:, _exceeds(found, ordered[0], ordered[1], least_iou)])
    earlier, later = np.hstack(pairs)
    return earlier, later


def merged(parts: list[Instances], iou_threshold: float) -> Instances:
    """Joins several predictions for one scene and drops the duplicates.

    It gives what `greedy` would, but is faster where few of very many boxes overlap.
    """
    found = Instances.joined(parts).best_first()
    better, worse = overlapping_pairs(found, iou_threshold, same_class=True)
    is_kept = np.ones(len(found), bool)
    for pair in np.argsort(better, kind="stable").tolist():
        if is_kept[better[pair]]:
            is_kept[worse[pair]] = False
    return found[is_kept]


def soft_nms(
    found: Instances, sigma: float, score_threshold: float, limit: int, spared: float = np.inf
) -> Instances:
    """Soft-NMS (Bodla et al., 2017), Gaussian: a kept box lowers its neighbours' scores.

    It goes on beyond the `limit` while scores reach `spared`.
    """
    remaining, kept, scores = np.arange(len(found)), list[int](), found.confidence.copy()
    while len(remaining):
        best = remaining[scores[remaining].argmax()]
        if 0 <= limit <= len(kept) and scores[best] < spared:
            break
        kept.append(best)
        others = remaining[remaining != best]
        overlaps = box_ops.iou(found.boxes[best], found.boxes[others])
        scores[others] *= np.exp(
            -(overlaps**2) * (found.classes[others] == found.classes[best]) / sigma
        )
        remaining = others[scores[others] > score_threshold]
    return found.with_fields({SCORES: scores})[np.array(kept, np.int64)]


def matrix_nms(found: Instances) -> Instances:
    """Matrix NMS (Wang et al., 2020), linear: lower each score by its overlap with better boxes."""
    scores = found.confidence.copy()
    for number in np.unique(found.classes):
        members = np.flatnonzero(found.classes == number)
        boxes, spared = found.boxes[members], np.ones(len(members), scores.dtype)
        for start in range(0, len(members), _BLOCK):  # a whole crowd's matrix would fill the memory
            end = start + _BLOCK
            overlaps = np.triu(box_ops.iou(boxes[:end, None], boxes[start:end]), 1 - start)
            # A suppressed box suppresses less.
            spared[start:end] = np.maximum(1 - overlaps.max(axis=0), 1e-9)
            scores[members[start:end]] *= ((1 - overlaps) / spared[:end, None]).min(axis=0)
    return found.with_fields({SCORES: scores}).best_first()


@dataclasses.dataclass(frozen=True)
class Suppression:
    """model.yml's `postprocess`. `topk` is for each class before, and `keep_topk` for all after.

    Those two limits only keep faint boxes few. Given a threshold for each class, they spare every
    box that reaches it.
    """

    method: str
    score_threshold: float
    topk: int
    keep_topk: int
    iou_threshold: float
    sigma: float | None = None  # the width of a Gaussian decay

    @classmethod
    def checked(
        cls,
        method: str,
        score_threshold: float,
        topk: int,
        keep_topk: int,
        iou_threshold: float,
        sigma: float | None = None,
    ) -> "Suppression":
        return cls(
            checks.one_of("method", method, ("greedy", "matrix", "soft", "ciou", "none")),
            checks.number("nms_score_threshold", score_threshold, 0, 1),
            checks.whole_number("nms_topk", topk, -1),
            checks.whole_number("nms_keep_topk", keep_topk, -1),
            checks.number("nms_iou_threshold", iou_threshold, 0, 1),
            checks.number("sigma", sigma, 1e-6) if sigma is not None or method == "soft" else None,
        )

    @classmethod
    def stored(cls, values: Mapping[str, Any]) -> "Suppression":
        try:
            return cls.checked(
                **{k: v for k, v in values.items() if k not in ("grids", "least_areas")}
            )
        except (TypeError, UsageError) as error:
            raise ModelError(f"model.yml's postprocess is wrong: {error}") from error

    def to_dict(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def with_room_for(self, count: int) -> "Suppression":
        """Raises both limits in proportion, if fewer rows than `count` would be kept."""
        if not 0 <= self.keep_topk < count:
            return self
        topk = self.topk if self.topk < 0 else self.topk * count // max(self.keep_topk, 1)
        return dataclasses.replace(self, topk=topk, keep_topk=count)

    def limited(self, found: Instances, thresholds: np.ndarray | None) -> Instances:
        """The rows that `keep_topk` leaves, of rows that come best first."""
        if len(found) <= self.keep_topk:
            return found
        is_spared = reaches(found.confidence, found.classes, thresholds)
        return found[is_within(self.keep_topk, np.arange(len(found))) | is_spared]

    def __call__(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        fields: Fields | None = None,
        thresholds: np.ndarray | None = None,
    ) -> Instances:
        """The objects that remain of [cells, 4] boxes, [cells, classes] scores and fields."""
        cells, classes = np.nonzero(scores > self.score_threshold)
        order = np.argsort(-scores[cells, classes], kind="stable")
        cells, classes = cells[order], classes[order]
        own = {field: values[cells] for field, values in (fields or {}).items()}
        found = Instances(boxes[cells], classes, scores=scores[cells, classes], fields=own)
        if 0 <= self.topk < len(found):
            by_class = np.argsort(classes, kind="stable")
            grouped, ranks = classes[by_class], np.empty_like(by_class)
            ranks[by_class] = np.arange(len(grouped)) - np.searchsorted(grouped, grouped)
            found = found[(ranks < self.topk) | reaches(found.confidence, classes, thresholds)]
        return self.limited(self._suppressed(found, thresholds), thresholds)

    def _suppressed(self, found: Instances, thresholds: np.ndarray | None) -> Instances:
        """The survivors, best first. The work stops where `limited` would keep no more."""
        spared = np.inf if thresholds is None else float(thresholds.min())
        if self.method == "none":
            return found
        if self.method == "matrix":
            found = matrix_nms(found)
            return found[found.confidence > self.score_threshold]
        if self.method == "soft":
            assert self.sigma is not None
            return soft_nms(found, self.sigma, self.score_threshold, self.keep_topk, spared)
        overlap = box_ops.complete_iou if self.method == "ciou" else box_ops.iou
        return greedy(found, self.iou_threshold, self.keep_topk, overlap, spared)


BETWEEN_TILES = Suppression("greedy", 0.0, -1, -1, 0.5)
"""For a network that suppresses by itself, and so leaves only the twins in neighbouring tiles."""


def reaches(scores: np.ndarray, classes: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
    """Whether each score reaches its class's threshold. Without thresholds, none does."""
    return np.zeros(len(scores), bool) if thresholds is None else scores >= thresholds[classes]


def is_within(limit: int, ranks: np.ndarray) -> np.ndarray:
    """A negative limit is no limit."""
    return (ranks < limit) | (limit < 0)
