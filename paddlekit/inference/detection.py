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


def as_results(found: Detections, labels: Sequence[str]) -> list[dict[str, Any]]:
    columns = found.classes.tolist(), box_ops.to_xywh(found.boxes).tolist(), found.scores.tolist()
    return [
        {"category_id": number, "bbox": box, "score": score, "category": labels[number]}
        for number, box, score in zip(*columns, strict=True)
    ]


class Detection:
    output_names: Sequence[str] = ("boxes", "scores")

    def __init__(self, card: ModelCard) -> None:
        self._card, self.suppress = card, Suppression.stored(card.postprocess)

    def detections(self, outputs: list[np.ndarray], sample: Sample) -> Detections:
        """One image's objects, in the pixels of the decoded image."""
        if len(outputs) != 2 or outputs[1].shape[1:] != (self._card.num_classes,):
            raise ModelError(
                f"The network does not give boxes and scores for {self._card.num_classes} classes. "
                "Its model.yml belongs to another model."
            )
        likely = outputs[1].max(axis=1) > self.suppress.score_threshold
        boxes, scores = boxes_to_source(sample, outputs[0][likely]), outputs[1][likely]
        has_area = (box_ops.sizes(boxes) > 0).all(axis=1)  # not those that lie in the padding
        return self.suppress(boxes[has_area], scores[has_area])

    def result(self, outputs: list[np.ndarray], sample: Sample, **options: Any) -> Any:
        return as_results(self.detections(outputs, sample), self._card.class_names)

    def to_score(self, outputs: list[np.ndarray], sample: Sample) -> Any:
        return list(self.detections(outputs, sample))

    def summarise(
        self, dataset: Any, scored: list[tuple[int, Any]], **options: Any
    ) -> tuple[dict[str, float], dict[str, Any]]:
        metric = options.get("metric") or self._card.metric or dataset.default_metric
        image_ids, category_ids = dataset.image_ids(), dataset.category_ids
        results = [
            {
                "image_id": image_ids[index],
                "category_id": category_ids[entry["category_id"]],
                "bbox": entry["bbox"],
                "score": entry["score"],
            }
            for index, found in scored
            for entry in as_results(Detections(*found), dataset.labels)
        ]
        truth = dataset.to_coco(index for index, _ in scored)
        return score_detections(truth, results, checks.one_of("metric", metric, METRIC_KEYS))

    def mismatch(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> str | None:
        # Every cell is compared, so an image without objects still proves the whole network.
        wanted, got = (
            np.log(out[1].astype(np.float64) + _SCORE_FLOOR) for out in (expected, actual)
        )
        if not (error := np.abs(wanted - got).max()) <= 1e-3 * np.ptp(wanted) + 5e-4:
            return f"log-scores that are off by {error:.2g}"
        shifts = np.abs(expected[0] - actual[0]).max(axis=-1)
        if not (shifts <= 0.05 + 1e-3 * box_ops.sizes(expected[0]).max(axis=-1)).all():
            return f"boxes that are off by up to {shifts.max():.2g} pixels"
        return None

    def draw(self, source: ImageSource, result: Any, thumbnail: bool = False) -> np.ndarray:
        threshold = 0.5 if self._card.score_threshold is None else self._card.score_threshold
        return draw_detections(source, result, threshold, long_side=384 if thumbnail else None)
