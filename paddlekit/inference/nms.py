"""Non-maximum suppression. It runs outside the graph, so that all runners agree."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.errors import ModelError, UsageError
from paddlekit.utils import checks


class Detections(NamedTuple):
    boxes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray

    def take(self, index: Any) -> "Detections":
        return Detections(*(field[index] for field in self))

    def best_first(self) -> "Detections":
        return self.take(np.argsort(-self.scores, kind="stable"))

    @classmethod
    def joined(cls, parts: "list[Detections]") -> "Detections":
        return cls(*map(np.concatenate, zip(*parts, strict=True))).best_first()


def greedy(found: Detections, iou_threshold: float, limit: int = -1) -> Detections:
    """Of `found`, best first, drop each box that overlaps a kept one of its class."""
    remaining, kept = np.arange(len(found.scores)), list[int]()
    while len(remaining) and len(kept) != limit:
        best, others = remaining[0], remaining[1:]
        kept.append(best)
        overlaps = box_ops.iou(found.boxes[best], found.boxes[others]) > iou_threshold
        remaining = others[~(overlaps & (found.classes[others] == found.classes[best]))]
    return found.take(np.array(kept, np.int64))


def decayed(found: Detections) -> Detections:
    """Matrix NMS (Wang et al., 2020), linear: lower each score by its overlap with better boxes."""
    scores = found.scores.copy()
    for number in np.unique(found.classes):
        members = np.flatnonzero(found.classes == number)
        overlaps = np.triu(box_ops.iou(found.boxes[members, None], found.boxes[members]), 1)
        spared = np.maximum(1 - overlaps.max(axis=0), 1e-9)  # a suppressed box suppresses less
        scores[members] *= ((1 - overlaps) / spared[:, None]).min(axis=0)
    return found._replace(scores=scores).best_first()


@dataclasses.dataclass(frozen=True)
class Suppression:
    """model.yml's `postprocess`. `topk` is for each class before, and `keep_topk` for all after."""

    method: str
    score_threshold: float
    topk: int
    keep_topk: int
    iou_threshold: float

    @classmethod
    def checked(
        cls, method: str, score_threshold: float, topk: int, keep_topk: int, iou_threshold: float
    ) -> "Suppression":
        return cls(
            checks.one_of("method", method, ("greedy", "matrix")),
            checks.number("nms_score_threshold", score_threshold, 0, 1),
            checks.whole_number("nms_topk", topk, -1),
            checks.whole_number("nms_keep_topk", keep_topk, -1),
            checks.number("nms_iou_threshold", iou_threshold, 0, 1),
        )

    @classmethod
    def stored(cls, values: dict[str, Any]) -> "Suppression":
        try:
            return cls.checked(**values)
        except (TypeError, UsageError) as error:
            raise ModelError(f"model.yml's postprocess is wrong: {error}") from error

    def __call__(self, boxes: np.ndarray, scores: np.ndarray) -> Detections:
        """From [cells, 4] boxes and [cells, classes] scores."""
        cells, classes = np.nonzero(scores > self.score_threshold)
        found = Detections(boxes[cells], classes, scores[cells, classes]).best_first()
        if self.topk >= 0:
            by_class = np.argsort(found.classes, kind="stable")
            grouped = found.classes[by_class]
            ranks = np.arange(len(grouped)) - np.searchsorted(grouped, grouped)
            found = found.take(np.sort(by_class[ranks < self.topk]))
        if self.method == "greedy":
            return greedy(found, self.iou_threshold, self.keep_topk)
        found = decayed(found)
        passing = np.flatnonzero(found.scores > self.score_threshold)
        return found.take(passing[: self.keep_topk] if self.keep_topk >= 0 else passing)
