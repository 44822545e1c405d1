"""Scores an anomaly detector, by images and, where there are masks, by pixels."""

import cv2
import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.evaluator import Details, Evaluator, Metric, Scores
from paddlekit.inference.result import Result
from paddlekit.structures.operating_point import ClassScores
from paddlekit.structures.sample import Sample
from paddlekit.tasks.anomaly.datasets import AnomalyDataset
from paddlekit.tasks.anomaly.decoder import AnomalyScoring
from paddlekit.tasks.anomaly.metrics import pixel_auroc, score_images
from paddlekit.tasks.anomaly.result import AnomalyResult

_Kept = tuple[float, np.ndarray]  # the image's score, and a small copy of its heat map

BALANCED_THRESHOLD = "balanced_threshold"
"""A key of the card's `postprocess`: the threshold that its run's defective images set."""

_KEPT_SIDE, _SHIFT_FOR_A_POINT = 256, 0.02
_UNDER_THE_FAINTEST = 0.05


class AnomalyEvaluator(Evaluator[AnomalyScoring, _Kept], of=AnomalyScoring):
    metrics = (Metric("image_auroc"), Metric("balanced_accuracy"))

    def score_result(self, result: Result, sample: Sample) -> tuple[float, np.ndarray]:
        assert isinstance(result, AnomalyResult)
        size = np.minimum(result._heat.shape[::-1], _KEPT_SIDE).tolist()
        return result.score, cv2.resize(result._heat, size)

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, _Kept]], metric: str | None = None
    ) -> Scores:
        assert isinstance(dataset, AnomalyDataset)
        conditions = [dataset.file_list[index][1] for index, _ in scored]
        masks = ((heat, dataset.mask(index)) for index, (_, heat) in scored)
        of_pixels = None
        if any(condition.path for condition in conditions):
            of_pixels = pixel_auroc((heat, mask) for heat, mask in masks if mask is not None)
        scores = np.array([score for _, (score, _) in scored])
        defects = [condition.defect for condition in conditions]
        metrics, details = score_images(defects, scores, self.decoder.threshold, of_pixels)
        is_balanced = self.card.postprocess.get(BALANCED_THRESHOLD) == self.decoder.threshold
        if is_balanced or self.card.operating_point:
            details["is_threshold_from_val"] = True
        return metrics, {"labels": self.card.class_names, **details}

    def class_scores(self, details: Details) -> dict[int, ClassScores]:
        scores, kinds = np.array(details["scores"]), details["defects"]
        truth = np.array([kind is not None for kind in kinds])
        defective, good = np.flatnonzero(truth), np.flatnonzero(~truth)
        # Without good images, nothing shows what a threshold far under the faintest defect costs.
        floor = 0.0 if len(good) else max(0.0, float(scores.min()) - _UNDER_THE_FAINTEST)
        names = [kinds[number] for number in defective]
        own = ClassScores(scores[truth], defective, scores[good], good, len(scores), floor, names)
        return {1: own}

    def drift(self, before: Details, after: Details) -> float:
        """Noise raises good images' scores, which undoes the threshold before any metric falls."""
        shifts = np.abs(np.subtract(after["scores"], before["scores"]))
        return float(shifts.mean()) / _SHIFT_FOR_A_POINT
