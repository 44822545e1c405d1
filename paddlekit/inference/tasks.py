"""What differs between types of model once the network has run."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from paddlekit.core.sample import Sample
from paddlekit.errors import ModelError
from paddlekit.metrics.classification import ClassificationMetric, ranked_classes
from paddlekit.utils import checks

Outputs = list[np.ndarray]  # the network's outputs, for a batch or for one image


class Metric(Protocol):
    def update(self, truth: Any, prediction: Any, /) -> None: ...

    def compute(self) -> tuple[dict[str, float], dict[str, Any]]: ...


class Task(Protocol):
    output_names: Sequence[str]

    def result(
        self, outputs: Outputs, sample: Sample, labels: Sequence[str], **options: Any
    ) -> Any:
        """One image's prediction, in PaddleX's form."""

    def to_score(self, outputs: Outputs, sample: Sample) -> tuple[Any, Any]:
        """One image's truth and prediction, as the metric takes them. Small, and plain data."""

    def new_metric(self, labels: Sequence[str]) -> Metric: ...

    def mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        """How two runners' outputs for a batch differ, if by more than rounding."""


class Classification:
    output_names: Sequence[str] = ("predict",)

    def result(
        self, outputs: Outputs, sample: Sample, labels: Sequence[str], **options: Any
    ) -> Any:
        scores = outputs[0]
        if scores.shape != (len(labels),):
            raise ModelError(
                f"The network gives scores of shape {scores.shape} for {len(labels)} labels. "
                "Its model.yml belongs to another model."
            )
        return [
            {"category_id": int(index), "category": labels[index], "score": float(scores[index])}
            for index in ranked_classes(scores)[: checks.whole_number("topk", options["topk"])]
        ]

    def to_score(self, outputs: Outputs, sample: Sample) -> tuple[Any, Any]:
        return int(sample.label or 0), outputs[0]

    def new_metric(self, labels: Sequence[str]) -> Metric:
        return ClassificationMetric(labels)

    def mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        if [array.shape for array in expected] != [array.shape for array in actual]:
            return f"the shape {actual[0].shape} instead of {expected[0].shape}"
        # Probabilities near 0, 1 or uniform would hide a wrong network; their logs don't.
        wanted, got = (np.log(out[0].astype(np.float64).clip(1e-30)) for out in (expected, actual))
        error, allowed = np.abs(wanted - got).max(), 1e-3 * np.ptp(wanted) + 1e-5
        if error <= allowed:
            return None
        return f"log-probabilities that are off by {error:.2g}, where {allowed:.2g} is allowed"


_TASKS: dict[str, Task] = {"classifier": Classification()}


def task_for(model_type: str) -> Task:
    if model_type not in _TASKS:
        raise ModelError(f"This version has no models of type {model_type!r}. Upgrade paddlekit.")
    return _TASKS[model_type]
