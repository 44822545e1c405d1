"""From a classifier's outputs to its results and metrics."""

from typing import Any

import numpy as np

from paddlekit.core.sample import Sample
from paddlekit.inference.postprocessor import (
    Metric,
    Outputs,
    Postprocessor,
    Scored,
    Scores,
    Threshold,
)
from paddlekit.inference.result import Result
from paddlekit.tasks.cls.metrics import ClassificationMetric
from paddlekit.tasks.cls.result import ClassResult
from paddlekit.tasks.cls.transforms import TRANSFORMS
from paddlekit.utils import checks


class Classification(Postprocessor):
    model_type = "classifier"
    transforms = TRANSFORMS
    metrics = (Metric("acc1"),)
    output_names = ("predict",)
    labels_whole_images = paddlex_export_converts = True

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        return ClassResult.ranked(outputs[0], self.names, sample.source_size)

    def select(self, result: Result, topk: int, score_threshold: Threshold) -> Result:
        """The best class is the answer however low its score, so it has no own threshold."""
        best = result[: checks.whole_number("topk", topk)]
        return super().select(best, topk, None if score_threshold == "model" else score_threshold)

    def doubt(self, result: Result) -> float:
        """1 if the best two classes tie."""
        return float(1 - result.scores[0] + result.scores[1:2].sum())

    def to_score(self, outputs: list[np.ndarray], sample: Sample) -> tuple[int, np.ndarray]:
        return int(sample.label or 0), outputs[0]

    def summarise(self, dataset: Any, scored: list[Scored], metric: str | None = None) -> Scores:
        tally = ClassificationMetric(dataset.labels)
        for _, (truth, scores) in scored:
            tally.update(truth, scores)
        return tally.compute()

    def mismatch(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> str | None:
        # Probabilities near 0, 1 or uniform would hide a wrong network; their logs don't.
        # Paddle's softmax stops at e^-64, and other runtimes go lower.
        wanted, got = (np.log(out[0].astype(np.float64).clip(1e-26)) for out in (expected, actual))
        error, allowed = np.abs(wanted - got).max(), 1e-3 * np.ptp(wanted) + 1e-5
        if error <= allowed:
            return None
        return f"log-probabilities that are off by {error:.2g}, where {allowed:.2g} is allowed"
