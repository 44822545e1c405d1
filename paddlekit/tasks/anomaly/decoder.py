"""From an anomaly detector's outputs to its verdicts."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import cv2
import numpy as np

from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Decoder, Outputs, Threshold, TiledDecoding, Tiles
from paddlekit.inference.end_to_end import EndToEnd
from paddlekit.inference.result import Result
from paddlekit.io.maps.geo import Coverage
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Sample
from paddlekit.tasks.anomaly.memory_bank import LEAST_TOP, image_distance
from paddlekit.tasks.anomaly.result import REGIONS, THRESHOLD, AnomalyResult
from paddlekit.tasks.anomaly.transforms import TRANSFORMS
from paddlekit.tasks.anomaly.windows import OVERVIEW_LIMIT, stitched, views_of

_EDGE_REACH = 1 / 32  # of the side of what the network sees, and at least one patch
_WHOLE_PATCH = 0.95  # the share that has data. A few black pixels may pass for nodata.
_NEAR = 0.05  # a score this far from the threshold is a fairly sure one


class AnomalyScoring(Decoder, TiledDecoding):
    """The network gives the image's score and each patch's. 0.5 is the limit of the good."""

    model_type, task_name = "anomaly_detector", "anomaly"
    transforms = TRANSFORMS
    output_names: ClassVar[Sequence[str]] = ("score", "heat_map")
    fields = (THRESHOLD, REGIONS)

    @property
    def threshold(self) -> float:
        return float(self.own_thresholds()[-1])

    @property
    def takes_tiles(self) -> bool:
        return self.card.windows is not None

    @property
    def overview_limit(self) -> float:
        return float(self.card.postprocess.get(OVERVIEW_LIMIT, 1.0))

    @property
    def least_top(self) -> int:
        return int(self.card.postprocess.get(LEAST_TOP, 1))

    def _score_of(self, heat: np.ndarray, window_cells: int) -> float:
        """The score of an image from its patches' scores, as the network gives it."""
        worst = image_distance(heat / (1 - heat).clip(1e-6), window_cells, self.least_top)
        return worst / (worst + 1)

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> AnomalyResult:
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

    def result_of_tiles(self, image: np.ndarray, tiles: Tiles, score_map: bool) -> Result:
        """The higher of two scores: that of the windows' stitched map, and the whole photo's."""
        if (windows := tiles.windows) is None:
            seen = f"tiles of {self.card.windows.side} px" if self.card.windows else "whole images"
            raise UsageError(
                f"This anomaly detector's memory bank and threshold hold only for {seen}. Leave "
                "--tile out, or give it to `paddlekit train`."
            )
        size, views, parts = (image.shape[1], image.shape[0]), views_of(image, windows), []
        while batch := list(itertools.islice(views, tiles.batch_size)):
            parts += [self.result(*ran) for ran in tiles.run(batch)]
        whole = parts.pop() if windows.overview else None
        heat = stitched(np.stack([part._heat for part in parts]), windows, size)
        score = self._score_of(heat, cells := parts[0]._heat.size)
        if whole is not None:
            own, coarse = (
                s / (s + (1 - s) * self.overview_limit) for s in (whole.score, whole._heat)
            )
            score, heat = max(score, own), np.maximum(heat, cv2.resize(coarse, heat.shape[::-1]))
        return replace(parts[0], size=size, _score=score, _heat=heat, _window_cells=cells)

    def within_data(self, result: Result, coverage: Coverage) -> Result:
        """The image is scored again, as the network does it, by the patches that have data."""
        assert isinstance(result, AnomalyResult)
        coverage.mark(has_data := np.ones(coverage.shape, np.uint8), 0)
        if has_data.all():
            return result
        heat, size = result._heat, result._heat.shape[::-1]
        shares = cv2.resize(has_data.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        # A patch beside the gap sees its edge, which is unlike any good image.
        side = math.sqrt(result._window_cells) if result._window_cells else max(size)
        reach = 2 * max(1, round(side * _EDGE_REACH)) + 1
        is_whole = (shares > _WHOLE_PATCH).view(np.uint8)
        is_clear = cv2.erode(is_whole, np.ones((reach, reach), np.uint8)).view(bool)
        if not is_clear.any():
            return replace(result, _score=0.0, _heat=np.zeros_like(heat))[:0]
        score = min(self._score_of(heat[is_clear], result._window_cells or heat.size), result.score)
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

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> AnomalyResult:
        return super().result([outputs[0], outputs[-1]], sample)
