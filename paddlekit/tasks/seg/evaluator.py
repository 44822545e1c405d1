"""Scores a segmenter, at the size of the source images."""

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.evaluator import Evaluator, Metric, Scores
from paddlekit.inference.result import Result
from paddlekit.structures.sample import IGNORE_LABEL, Sample
from paddlekit.tasks.seg.datasets import SegmentationDataset
from paddlekit.tasks.seg.decoder import Segmentation
from paddlekit.tasks.seg.metrics import class_counts, known_truth, pixel_pairs, score_pixels

_Kept = list[np.ndarray]  # cells of the flat confusion matrix, and how many pixels each one gets


def _narrowed(places: np.ndarray, count: int) -> np.ndarray:
    truths, found = np.divmod(places, IGNORE_LABEL)
    return truths * count + found


class MapEvaluator(Evaluator[Segmentation, _Kept], of=Segmentation):
    metrics = (Metric("miou"),)

    def score_result(self, result: Result, sample: Sample) -> list[np.ndarray]:
        assert sample.source_label_map is not None and result.label_map is not None
        truth = known_truth(sample.source_label_map, result.label_map, sample.unannotated)
        return list(pixel_pairs(truth, result.label_map, IGNORE_LABEL))

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, _Kept]], metric: str | None = None
    ) -> Scores:
        assert isinstance(dataset, SegmentationDataset)
        # The data may have more classes than the model, so the kept cells have room for any.
        count = max(self.card.num_classes, len(dataset.labels))
        scored = [(n, [_narrowed(places, count), pixels]) for n, (places, pixels) in scored]
        confusion = np.zeros(count * count, np.int64)
        for _, (places, pixels) in scored:
            confusion[places] += pixels
        metrics, details = score_pixels(
            confusion.reshape(count, count), dataset.labels, dataset.unlisted
        )
        details["image_accuracy"] = [
            float(pixels[places % (count + 1) == 0].sum() / pixels.sum()) if len(places) else 1.0
            for _, (places, pixels) in scored
        ]
        details["image_pixels"] = [class_counts(a, b, count) for _, (a, b) in scored]
        return metrics, details
