"""Non-maximum suppression. It runs outside the graph, so that all runners agree."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from paddlekit.errors import ModelError, UsageError
from paddlekit.runtime import checks
from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.structures.sample import Instances

Overlap = Callable[[np.ndarray, np.ndarray], np.ndarray]

_BLOCK = 128  # boxes compared at once; one at a time, NumPy's overhead would be most of the work


def greedy(
    found: Instances,
    iou_threshold: float,
    limit: int = -1,
    overlap: Overlap = box_ops.iou,
    spared: float = np.inf,
) -> Instances:
    """Of `found`, best first, drop each box that overlaps a kept one of its class.

    It stops once it has kept `limit` boxes or more and the scores have fallen below `spared`.
    """
    boxes, classes, kept = found.boxes, found.classes, list[int]()
    if found.corners is not None:
        boxes, overlap = found.corners, rotated.iou

    def spares(better: Any, worse: np.ndarray) -> np.ndarray:
        overlaps = overlap(boxes[better, None], boxes[worse]) > iou_threshold
        return ~(overlaps & (classes[better, None] == classes[worse]))

    for start in range(0, len(boxes), _BLOCK):
        if 0 <= limit <= len(kept) and found.confidence[start] < spared:
            break
        block = np.arange(start, min(start + _BLOCK, len(boxes)))
        block = block[spares(kept, block).all(axis=0)]
        is_left, leaves = np.ones(len(block), bool), spares(block, block)
        for position, index in enumerate(block.tolist()):
            if is_left[position]:
                kept.append(index)
                is_left &= leaves[position]
    return found[np.array(kept, np.int64)]


def overlapping_pairs(found: Instances, least_iou: float) -> tuple[np.ndarray, np.ndarray]:
    """The earlier and the later row of each pair whose IoU is over that, whatever their classes."""
    shapes, extents, overlap = found.boxes, found.boxes, box_ops.iou
    if found.corners is not None:
        shapes, extents, overlap = found.corners, rotated.extents(found.corners), rotated.iou
    pairs = [np.zeros((2, 0), np.int64)]
    for first, second in box_ops.meeting_pairs(extents, extents):
        ordered = np.stack([first, second])[:, first < second]
        pairs.append(ordered[:, overlap(*shapes[ordered]) > least_iou])
    earlier, later = np.hstack(pairs)
    return earlier, later


def merged(parts: list[Instances], iou_threshold: float) -> Instances:
    """The objects of several looks at one scene, each once. It is `greedy` for sparse overlaps."""
    found = Instances.joined(parts).best_first()
    better, worse = overlapping_pairs(found, iou_threshold)
    alike = np.flatnonzero(found.classes[better] == found.classes[worse])
    is_kept = np.ones(len(found), bool)
    for pair in alike[np.argsort(better[alike], kind="stable")].tolist():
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
    return dataclasses.replace(found, scores=scores)[np.array(kept, np.int64)]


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
    return dataclasses.replace(found, scores=scores).best_first()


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
    def stored(cls, values: dict[str, Any]) -> "Suppression":
        try:
            return cls.checked(
                **{k: v for k, v in values.items() if k not in ("grids", "least_areas")}
            )
        except (TypeError, UsageError) as error:
            raise ModelError(f"model.yml's postprocess is wrong: {error}") from error

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def with_room_for(self, count: int) -> "Suppression":
        """With both limits raised in proportion, if fewer rows than `count` would be kept."""
        if not 0 <= self.keep_topk < count:
            return self
        topk = self.topk if self.topk < 0 else self.topk * count // max(self.keep_topk, 1)
        return dataclasses.replace(self, topk=topk, keep_topk=count)

    def limited(self, found: Instances, thresholds: np.ndarray | None) -> Instances:
        """Of rows that come best first, those that `keep_topk` leaves."""
        is_spared = reaches(found.confidence, found.classes, thresholds)
        return found[is_within(self.keep_topk, np.arange(len(found))) | is_spared]

    def __call__(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        masks: np.ndarray | None = None,
        corners: np.ndarray | None = None,
        thresholds: np.ndarray | None = None,
    ) -> Instances:
        """From [cells, 4] boxes and [cells, classes] scores."""
        cells, classes = np.nonzero(scores > self.score_threshold)
        masks = None if masks is None else masks[cells]
        corners = None if corners is None else corners[cells]
        found = Instances(boxes[cells], classes, masks, None, scores[cells, classes], corners)
        found = found.best_first()
        by_class = np.argsort(found.classes, kind="stable")
        grouped = found.classes[by_class]
        ranks = np.empty_like(by_class)
        ranks[by_class] = np.arange(len(grouped)) - np.searchsorted(grouped, grouped)
        is_spared = reaches(found.confidence, found.classes, thresholds)
        found = found[is_within(self.topk, ranks) | is_spared]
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


def reaches(scores: np.ndarray, classes: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
    """Whether each score reaches its class's threshold. Without thresholds, none does."""
    return np.zeros(len(scores), bool) if thresholds is None else scores >= thresholds[classes]


def is_within(limit: int, ranks: np.ndarray) -> np.ndarray:
    """A negative limit is no limit."""
    return (ranks < limit) | (limit < 0)
