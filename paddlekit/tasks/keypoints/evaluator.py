"""Scores a keypoint model."""

import itertools
from typing import cast

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.evaluator import Metric, Scores
from paddlekit.inference.result import Entry
from paddlekit.tasks.det.evaluator import BoxEvaluator, Kept
from paddlekit.tasks.keypoints.decoder import KeypointDetection
from paddlekit.tasks.keypoints.metrics import score_keypoints


class KeypointEvaluator(BoxEvaluator, of=KeypointDetection):
    metrics = (Metric("keypoint_map"), Metric("pck"))

    def as_coco(
        self, dataset: Dataset, scored: list[tuple[int, Kept]]
    ) -> tuple[Entry, list[Entry]]:
        truth, results = super().as_coco(dataset, scored)
        for record, points in zip(results, self.column(scored, "keypoints"), strict=True):
            record["keypoints"] = list(itertools.chain(*cast(list[list[float]], points)))
        return truth, results

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, Kept]], metric: str | None = None
    ) -> Scores:
        return score_keypoints(*self.as_shipped(dataset, scored))
