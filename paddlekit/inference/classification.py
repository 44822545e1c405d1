"""From a classifier's outputs to PaddleX's results and metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlekit.core.card import ModelCard
from paddlekit.core.images import ImageSource
from paddlekit.core.sample import Sample
from paddlekit.errors import ModelError
from paddlekit.metrics.classification import ClassificationMetric, ranked_classes
from paddlekit.utils import checks
from paddlekit.viz.predictions import draw_classification


class Classification:
    output_names: Sequence[str] = ("predict",)

    def __init__(self, card: ModelCard) -> None:
        self._labels = card.class_names

    def prepared(self, dataset: Any) -> Any:
        return dataset

    def result(self, outputs: list[np.ndarray], sample: Sample, **options: Any) -> Any:
        scores, labels = outputs[0], self._labels
        if scores.shape != (len(labels),):
            raise ModelError(
                f"The network gives scores of shape {scores.shape} for {len(labels)} labels. "
                "Its model.yml belongs to another model."
            )
        return [
            {"category_id": int(index), "category": labels[index], "score": float(scores[index])}
            for index in ranked_classes(scores)[: checks.whole_number("topk", options["topk"])]
        ]

    def to_score(self, outputs: list[np.ndarray], sample: Sample) -> Any:
        return int(sample.label or 0), outputs[0]

    def summarise(
        self, dataset: Any, scored: list[tuple[int, Any]], **options: Any
    ) -> tuple[dict[str, float], dict[str, Any]]:
        metric = ClassificationMetric(dataset.labels)
        for _, (truth, scores) in scored:
            metric.update(truth, scores)
        return metric.compute()

    def mismatch(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> str | None:
        # Probabilities near 0, 1 or uniform would hide a wrong network; their logs don't.
        # Paddle's softmax stops at e^-64, and other runtimes go lower.
        wanted, got = (np.log(out[0].astype(np.float64).clip(1e-26)) for out in (expected, actual))
        error, allowed = np.abs(wanted - got).max(), 1e-3 * np.ptp(wanted) + 1e-5
        if error <= allowed:
            return None
        return f"log-probabilities that are off by {error:.2g}, where {allowed:.2g} is allowed"

    def draw(self, source: ImageSource, result: Any, thumbnail: bool = False) -> np.ndarray:
        return draw_classification(source, result)
