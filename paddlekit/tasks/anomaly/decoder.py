"""From an anomaly detector's outputs to its verdicts and metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import cv2
import numpy as np

from paddlekit.errors import UsageError
from paddlekit.inference.decoder import (
    Decoder,
    Metric,
    Outputs,
    Scored,
    Scores,
    Threshold,
)
from paddlekit.inference.end_to_end import THRESHOLDS, EndToEnd
from paddlekit.inference.result import Result
from paddlekit.io.maps.geo import Coverage
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.stored.card import ModelCard
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Sample
from paddlekit.tasks.anomaly.memory_bank import TOP_SHARE
from paddlekit.tasks.anomaly.metrics import pixel_auroc, score_images
from paddlekit.tasks.anomaly.result import AnomalyResult
from paddlekit.tasks.cls.transforms import TRANSFORMS

_LEEWAY, _SHIFT_FOR_A_POINT = 2e-3, 0.02
_KEPT_SIDE = 256  # of a heat map, until all images are scored
_EDGE_REACH = 1 / 32  # of the image's side, and at least one patch
_WHOLE_PATCH = 0.95  # the share that has data. A few black pixels may pass for nodata.
_NEAR = 0.05  # a score this far from the threshold is a fairly sure one


class AnomalyScoring(Decoder):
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

    def within_data(self, result: Result, coverage: Coverage) -> Result:
        """The image is scored again, as the network does it, by the patches that have data."""
        assert isinstance(result, AnomalyResult)
        coverage.mark(has_data := np.ones(coverage.shape, np.uint8), 0)
        if has_data.all():
            return result
        heat, size = result._heat, result._heat.shape[::-1]
        shares = cv2.resize(has_data.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        # A patch beside the gap sees its edge, which is unlike any good image.
        reach = 2 * max(1, round(max(size) * _EDGE_REACH)) + 1
        is_whole = (shares > _WHOLE_PATCH).view(np.uint8)
        is_clear = cv2.erode(is_whole, np.ones((reach, reach), np.uint8)).view(bool)
        if not is_clear.any():
            return replace(result, _score=0.0, _heat=np.zeros_like(heat))[:0]
        distances = np.sort(heat[is_clear] / (1 - heat[is_clear]).clip(1e-6))
        worst = float(distances[-max(1, int(heat.size * TOP_SHARE)) :].mean())
        score = min(worst / (worst + 1), result.score)
        return replace(result, _score=score, _heat=heat * is_clear)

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
        return self.result_to_score(self.result(outputs, sample), sample)

    def result_to_score(self, result: Result, sample: Sample) -> tuple[float, np.ndarray]:
        assert isinstance(result, AnomalyResult)
        size = np.minimum(result._heat.shape[::-1], _KEPT_SIDE).tolist()
        return result.score, cv2.resize(result._heat, size)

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
        return dict(zip(EndToEndHeat.output_names, parts, strict=True))

    def finished(self) -> Decoder:
        return EndToEndHeat(self.card)

    def without_thresholds(self) -> ModelCard:
        return self.card

    def differs_from(self, expected: Result, actual: Result) -> str | None:
        return self.mismatch(*([own.scores, own.heat_map] for own in (expected, actual)))


class EndToEndHeat(EndToEnd, AnomalyScoring):
    decoding: ClassVar[str | None] = "final_heat"
    output_names: ClassVar[Sequence[str]] = ("scores", "class_ids", "heat_map")

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        return super().result([outputs[0], outputs[-1]], sample)
