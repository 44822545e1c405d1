"""From an anomaly detector's outputs to its verdicts and metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import cv2
import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.core.card import ModelCard
from paddlekit.core.graphs import Value
from paddlekit.core.sample import Sample
from paddlekit.errors import UsageError
from paddlekit.inference.finished import THRESHOLDS, Finished
from paddlekit.inference.postprocessor import (
    Metric,
    Outputs,
    Postprocessor,
    Scored,
    Scores,
    Threshold,
)
from paddlekit.inference.result import Result
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.tasks.anomaly.metrics import pixel_auroc, score_images
from paddlekit.tasks.anomaly.result import AnomalyResult
from paddlekit.tasks.cls.transforms import TRANSFORMS

_LEEWAY, _SHIFT_FOR_A_POINT = 2e-3, 0.02
_KEPT_SIDE = 256  # of a heat map, until all images are scored
_NEAR = 0.05  # a score this far from the threshold is a fairly sure one


class AnomalyScoring(Postprocessor):
    """The network gives the image's score and each patch's. 0.5 is the limit of the good."""

    model_type, task_name = "anomaly_detector", "anomaly"
    transforms = TRANSFORMS
    metrics: ClassVar[Sequence[Metric]] = (Metric("image_auroc"), Metric("balanced_accuracy"))
    output_names: ClassVar[Sequence[str]] = ("score", "heat_map")
    has_thresholds = needs_exact_last_layer = True

    @property
    def threshold(self) -> float:
        return float(self.own_thresholds()[-1])

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        reach = box_ops.corners(np.array([[0, 0, *sample.source_size]]), sample.from_source)[0]
        if not np.allclose(reach[::2], [(0, 0), sample.size], atol=1):
            raise UsageError(
                "An anomaly detector must see the whole image, as it lies. Use transforms that "
                "only resize and normalise."
            )
        return AnomalyResult(
            names=self.names,
            size=sample.source_size,
            threshold=self.threshold,
            _score=float(outputs[0][0]),
            _heat=outputs[1],
        )

    def select(self, result: Result, topk: int, score_threshold: Threshold) -> Result:
        """A threshold changes the verdict. Every image keeps its row."""
        assert isinstance(result, AnomalyResult)
        if score_threshold is None:
            return result
        is_own = score_threshold == "model"
        return replace(result, threshold=self.threshold if is_own else float(score_threshold))

    def doubt(self, result: Result) -> float:
        return float(np.exp(-abs(result.score - self.threshold) / _NEAR))

    def to_score(self, outputs: Outputs, sample: Sample) -> tuple[float, np.ndarray]:
        size = np.minimum(outputs[1].shape[::-1], _KEPT_SIDE).tolist()
        return self.result(outputs, sample).score, cv2.resize(outputs[1], size)

    def summarise(self, dataset: Any, scored: list[Scored], metric: str | None = None) -> Scores:
        conditions = [dataset.file_list[index][1] for index, _ in scored]
        masks = ((heat, dataset.mask(index)) for index, (_, heat) in scored)
        has_masks = any(condition.path for condition in conditions)
        of_pixels = (
            pixel_auroc(pair for pair in masks if pair[1] is not None) if has_masks else None
        )
        scores = np.array([score for _, (score, _) in scored])
        defects = [condition.defect for condition in conditions]
        metrics, details = score_images(defects, scores, self.threshold, of_pixels)
        return metrics, {"labels": self.card.class_names, **details}

    def mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        gap = max(np.abs(a - b).max() for a, b in zip(expected, actual, strict=True))
        return None if gap <= _LEEWAY else f"scores that are off by {gap:.2g}"

    def drift(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> float:
        """Noise raises good images' scores, which undoes the threshold before any metric falls."""
        shifts = np.abs(np.subtract(after["scores"], before["scores"]))
        return float(shifts.mean()) / _SHIFT_FOR_A_POINT

    def finish(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        (score, heat), graph = outputs, picture.pixels.graph
        least = graph.constant(self.own_thresholds(), np.float32, THRESHOLDS).take([1])
        sizes = graph.vector(1, 1, *picture.source[::-1])
        heat = heat.expand(0).expand(0).op("Resize", None, None, sizes, mode="linear")
        parts = score, (score > least).astype(np.int64), heat.take(0).take(0)
        return dict(zip(FinishedHeat.output_names, parts, strict=True))

    def finished(self) -> Postprocessor:
        return FinishedHeat(self.card)

    def without_thresholds(self) -> ModelCard:
        return self.card

    def differs_from(self, expected: Result, actual: Result) -> str | None:
        return self.mismatch(*([own.scores, own.heat_map] for own in (expected, actual)))


class FinishedHeat(Finished, AnomalyScoring):
    decoding: ClassVar[str | None] = "final_heat"
    output_names: ClassVar[Sequence[str]] = ("scores", "class_ids", "heat_map")

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        return super().result([outputs[0], outputs[-1]], sample)

    def to_score(self, outputs: Outputs, sample: Sample) -> tuple[float, np.ndarray]:
        return super().to_score([outputs[0], outputs[-1]], sample)
