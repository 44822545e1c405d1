"""From a classifier's outputs to its results and metrics."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from paddlekit.inference.decoder import (
    Decoder,
    Metric,
    Outputs,
    Scored,
    Scores,
    Threshold,
)
from paddlekit.inference.end_to_end import EndToEnd
from paddlekit.inference.result import Result
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.runtime import checks
from paddlekit.structures.sample import Sample
from paddlekit.tasks.cls.metrics import ClassificationMetric
from paddlekit.tasks.cls.result import ClassResult
from paddlekit.tasks.cls.transforms import TRANSFORMS


class Classification(Decoder):
    model_type, task_name = "classifier", "cls"
    transforms = TRANSFORMS
    metrics = (Metric("acc1"),)
    output_names: ClassVar[Sequence[str]] = ("predict",)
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

    def finish(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        return dict(zip(EndToEndClasses.output_names, outputs[0].best(), strict=True))

    def finished(self) -> Decoder:
        return EndToEndClasses(self.card)


class EndToEndScores(EndToEnd):
    """For any task that scores whole images."""

    output_names: ClassVar[Sequence[str]] = ("scores", "class_ids")

    def _by_class(self, outputs: Outputs) -> np.ndarray:
        scores = np.zeros(self.card.num_classes, np.float32)
        scores[outputs[1]] = outputs[0]
        return scores

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        return super().result([self._by_class(outputs)], sample)

    def to_score(self, outputs: Outputs, sample: Sample) -> Any:
        return super().to_score([self._by_class(outputs)], sample)


class EndToEndClasses(EndToEndScores, Classification):
    decoding = "final_classes"
