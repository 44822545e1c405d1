"""Non-maximum suppression. It runs outside the graph, so that all runners agree."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.core import rotated
from paddlekit.core.sample import Instances
from paddlekit.errors import ModelError, UsageError
from paddlekit.utils import checks

Overlap = Callable[[np.ndarray, np.ndarray], np.ndarray]

_BLOCK = 128  # boxes compared at once; one at a time, NumPy's overhead would be most of the work


def greedy(
    found: Instances, iou_threshold: float, limit: int = -1, overlap: Overlap = box_ops.iou
) -> Instances:
    """Of `found`, best first, drop each box that overlaps a kept one of its class."""
    boxes, classes, kept = found.boxes, found.classes, list[int]()
    if found.corners is not None:
        boxes, overlap = found.corners, rotated.iou

    def spares(better: Any, worse: np.ndarray) -> np.ndarray:
        overlaps = overlap(boxes[better, None], boxes[worse]) > iou_threshold
        return ~(overlaps & (classes[better, None] == classes[worse]))

    for start in range(0, len(boxes), _BLOCK):
        if 0 <= limit <= len(kept):
            break
        block = np.arange(start, min(start + _BLOCK, len(boxes)))
        block = block[spares(kept, block).all(axis=0)]
        is_left, spared = np.ones(len(block), bool), spares(block, block)
        for position, index in enumerate(block.tolist()):
            if is_left[position]:
                kept.append(index)
                is_left &= spared[position]
    return found[np.array(kept[:limit] if limit >= 0 else kept, np.int64)]


def soft_nms(found: Instances, sigma: float, score_threshold: float, limit: int) -> Instances:
    """Soft-NMS (Bodla et al., 2017), Gaussian: a kept box lowers its neighbours' scores."""
    remaining, kept, scores = np.arange(len(found)), list[int](), found.confidence.copy()
    while len(remaining) and len(kept) != limit:
        kept.append(best := remaining[scores[remaining].argmax()])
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
        overlaps = np.triu(box_ops.iou(found.boxes[members, None], found.boxes[members]), 1)
        spared = np.maximum(1 - overlaps.max(axis=0), 1e-9)  # a suppressed box suppresses less
        scores[members] *= ((1 - overlaps) / spared[:, None]).min(axis=0)
    return dataclasses.replace(found, scores=scores).best_first()


@dataclasses.dataclass(frozen=True)
class Suppression:
    """model.yml's `postprocess`. `topk` is for each class before, and `keep_topk` for all after."""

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

    def __call__(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        masks: np.ndarray | None = None,
        corners: np.ndarray | None = None,
    ) -> Instances:
        """From [cells, 4] boxes and [cells, classes] scores."""
        cells, classes = np.nonzero(scores > self.score_threshold)
        masks = None if masks is None else masks[cells]
        corners = None if corners is None else corners[cells]
        found = Instances(boxes[cells], classes, masks, None, scores[cells, classes], corners)
        found = found.best_first()
        if self.topk >= 0:
            by_class = np.argsort(found.classes, kind="stable")
            grouped = found.classes[by_class]
            ranks = np.arange(len(grouped)) - np.searchsorted(grouped, grouped)
            found = found[np.sort(by_class[ranks < self.topk])]
        if self.method == "none":
            return found[: self.keep_topk] if self.keep_topk >= 0 else found
        if self.method == "greedy":
            return greedy(found, self.iou_threshold, self.keep_topk)
        if self.method == "ciou":
            return greedy(found, self.iou_threshold, self.keep_topk, box_ops.complete_iou)
        if self.method == "soft":
            assert self.sigma is not None
            return soft_nms(found, self.sigma, self.score_threshold, self.keep_topk)
        found = matrix_nms(found)
        passing = np.flatnonzero(found.confidence > self.score_threshold)
        return found[passing[: self.keep_topk] if self.keep_topk >= 0 else passing]
