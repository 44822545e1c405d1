"""From a detector's outputs to PaddleX's results and metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.core.card import ModelCard
from paddlekit.core.images import ImageSource
from paddlekit.core.sample import Sample
from paddlekit.errors import ModelError
from paddlekit.inference.nms import Detections, Suppression
from paddlekit.metrics.detection import METRIC_KEYS, score_detections
from paddlekit.transforms.geometry import boxes_to_source
from paddlekit.utils import checks
from paddlekit.viz.detections import draw_detections

_SCORE_FLOOR = 1e-3  # runtimes approximate the sigmoid, so lower scores can't be compared by ratio


def score_mismatch(expected: np.ndarray, actual: np.ndarray) -> str | None:
    # Every cell is compared, so an image without objects still proves the whole network.
    wanted, got = (np.log(out.astype(np.float64) + _SCORE_FLOOR) for out in (expected, actual))
    if (error := np.abs(wanted - got).max()) <= 1e-3 * np.ptp(wanted) + 5e-4:
        return None
    return f"log-scores that are off by {error:.2g}"


class Detection:
    output_names: Sequence[str] = ("boxes", "scores")

    def __init__(self, card: ModelCard) -> None:
        self._card, self.suppress = card, Suppression.stored(card.postprocess)

    def prepared(self, dataset: Any) -> Any:
        return dataset

    def check_outputs(self, outputs: list[np.ndarray], scores: np.ndarray) -> None:
        count = self._card.num_classes - self._card.first_class
        if len(outputs) != len(self.output_names) or scores.shape[1:] != (count,):
            raise ModelError(
                f"The network does not give {' and '.join(self.output_names)} for {count} classes. "
                "Its model.yml belongs to another model."
            )

    def candidates(
        self, outputs: list[np.ndarray], sample: Sample
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The likely rows of the outputs, their boxes on the decoded image, and their scores."""
        self.check_outputs(outputs, outputs[:2][-1])
        passing = np.flatnonzero(outputs[1] > self.suppress.score_threshold)
        rows = np.unique(passing // outputs[1].shape[1])
        boxes = boxes_to_source(sample, outputs[0][rows])
        has_area = (box_ops.sizes(boxes) > 0).all(axis=1)  # not those that lie in the padding
        return rows[has_area], boxes[has_area], outputs[1][rows[has_area]]

    def detections(self, outputs: list[np.ndarray], sample: Sample) -> Detections:
        """One image's objects, in the pixels of the decoded image."""
        return self.suppress(*self.candidates(outputs, sample)[1:])

    def as_results(
        self, found: Detections, size: tuple[int, int], compact: bool = False
    ) -> list[dict[str, Any]]:
        """PaddleX's dictionaries. If `compact`, masks are COCO's RLE."""
        labels, numbers = self._card.class_names, found.classes + self._card.first_class
        columns = numbers.tolist(), box_ops.to_xywh(found.boxes).tolist(), found.scores.tolist()
        results = [
            {"category_id": number, "bbox": box, "score": score, "category": labels[number]}
            for number, box, score in zip(*columns, strict=True)
        ]
        if found.masks is not None:
            for entry, mask in zip(results, found.masks, strict=True):
                entry["mask"] = mask.runs(size).to_coco() if compact else mask.dense(size)
        return results

    def result(self, outputs: list[np.ndarray], sample: Sample, **options: Any) -> Any:
        found = self.detections(outputs, sample)
        return self.as_results(found, sample.source_size, options.get("compact", False))

    def to_score(self, outputs: list[np.ndarray], sample: Sample) -> Any:
        return list(self.detections(outputs, sample)[:3])

    def summarise(
        self, dataset: Any, scored: list[tuple[int, Any]], **options: Any
    ) -> tuple[dict[str, float], dict[str, Any]]:
        metric = options.get("metric") or self._card.metric or dataset.default_metric
        image_ids, category_ids = dataset.image_ids(), dataset.category_ids
        results = [
            {
                "image_id": image_ids[index],
                "category_id": category_ids[number],
                "bbox": box,
                "score": score,
            }
            for index, (boxes, classes, scores, *_) in scored
            for box, number, score in zip(
                box_ops.to_xywh(boxes).tolist(), classes, scores.tolist(), strict=True
            )
        ]
        truth = dataset.to_coco(index for index, _ in scored)
        return score_detections(truth, results, checks.one_of("metric", metric, METRIC_KEYS))

    def mismatch(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> str | None:
        if difference := score_mismatch(expected[1], actual[1]):
            return difference
        shifts = np.abs(expected[0] - actual[0]).max(axis=-1)
        if not (shifts <= 0.05 + 1e-3 * box_ops.sizes(expected[0]).max(axis=-1)).all():
            return f"boxes that are off by up to {shifts.max():.2g} pixels"
        return None

    def draw(self, source: ImageSource, result: Any, thumbnail: bool = False) -> np.ndarray:
        threshold = 0.5 if self._card.score_threshold is None else self._card.score_threshold
        return draw_detections(source, result, threshold, long_side=384 if thumbnail else None)
