"""From an anomaly detector's outputs to its verdicts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import cv2
import numpy as np

from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Decoder, Outputs, Threshold
from paddlekit.inference.end_to_end import EndToEnd
from paddlekit.inference.result import Result
from paddlekit.io.maps.geo import Coverage
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Sample
from paddlekit.tasks.anomaly.memory_bank import TOP_SHARE
from paddlekit.tasks.anomaly.result import REGIONS, AnomalyResult
from paddlekit.tasks.cls.transforms import TRANSFORMS

_EDGE_REACH = 1 / 32  # of the image's side, and at least one patch
_WHOLE_PATCH = 0.95  # the share that has data. A few black pixels may pass for nodata.
_NEAR = 0.05  # a score this far from the threshold is a fairly sure one


class AnomalyScoring(Decoder):
    """The network gives the image's score and each patch's. 0.5 is the limit of the good."""

    model_type, task_name = "anomaly_detector", "anomaly"
    transforms = TRANSFORMS
    output_names: ClassVar[Sequence[str]] = ("score", "heat_map")
    fields = (REGIONS,)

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
        assert isinstance(result, AnomalyResult)
        return float(np.exp(-abs(result.score - self.threshold) / _NEAR))


class EndToEndHeat(EndToEnd, AnomalyScoring):
    decoding: ClassVar[str | None] = "final_heat"
    output_names: ClassVar[Sequence[str]] = ("scores", "class_ids", "heat_map")

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        return super().result([outputs[0], outputs[-1]], sample)
