"""Scores a detector of rotated boxes."""

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.evaluator import Metric, Scores
from paddlekit.tasks.det.evaluator import BoxEvaluator, Kept
from paddlekit.tasks.obb.decoder import RotatedDetection
from paddlekit.tasks.obb.metrics import score_rotated


class RotatedEvaluator(BoxEvaluator, of=RotatedDetection):
    metrics = (Metric("obb_map"), Metric("obb_ap50"))

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, Kept]], metric: str | None = None
    ) -> Scores:
        truth, results = self.as_coco(dataset, scored)
        for record, corners in zip(results, self.column(scored, "corners"), strict=True):
            record["corners"] = corners
        return score_rotated(truth, results)
