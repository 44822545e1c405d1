"""Scores a detector of rotated boxes."""

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.evaluator import Metric, Scores
from paddlekit.inference.result import Entry
from paddlekit.tasks.det.evaluator import BoxEvaluator, Kept
from paddlekit.tasks.obb.decoder import RotatedDetection
from paddlekit.tasks.obb.metrics import score_rotated


class RotatedEvaluator(BoxEvaluator, of=RotatedDetection):
    metrics = (Metric("obb_map"), Metric("obb_ap50"))

    def as_coco(
        self, dataset: Dataset, scored: list[tuple[int, Kept]]
    ) -> tuple[Entry, list[Entry]]:
        truth, results = super().as_coco(dataset, scored)
        for record, corners in zip(results, self.column(scored, "corners"), strict=True):
            record["corners"] = corners
        return truth, results

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, Kept]], metric: str | None = None
    ) -> Scores:
        return score_rotated(*self.as_shipped(dataset, scored))
