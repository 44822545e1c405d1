"""An image's verdict, and where it is unlike the good ones."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
from typing_extensions import Self, TypedDict

from paddlekit.inference.result import Result
from paddlekit.io.maps import features
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.fields import Columns, Field, Fields
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE, Patch, Size
from paddlekit.structures.sample import Instances
from paddlekit.structures.standard_fields import MASKS, SCORES
from paddlekit.tasks.det.result import ObjectResult
from paddlekit.viz.heat_maps import draw_heat_map
from paddlekit.viz.legends import Plot


class Region(TypedDict):
    bbox: list[float]
    score: float


class _Regions(Field):
    def columns(self, values: np.ndarray, size: Size) -> Columns:
        return {self.name: [len(regions) for regions in values]}


REGIONS = _Regions("regions", "Where the image is anomalous.", ("regions",), Region)
THRESHOLD = Field("threshold", "The limit. An image whose anomaly score is above it is an anomaly.")


def against_limit(score: float, limit: float) -> str:
    """Both numbers, with as many places as it takes to tell them apart."""
    places = next((n for n in range(2, 7) if f"{score:.{n}f}" != f"{limit:.{n}f}"), 2)
    return f"anomaly score {score:.{places}f}, limit {limit:.{places}f}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnomalyResult(Result):
    """Its one row is the verdict, and that row's score is how anomalous the image is."""

    threshold: float
    _score: float
    _heat: np.ndarray  # over the whole image, at any size
    _rows: int = 1
    _window_cells: int | None = None  # the patches of one window, if `_heat` is stitched from such

    @property
    def score(self) -> float:
        return self._score

    @property
    def is_anomalous(self) -> bool:
        return self._score > self.threshold

    @property
    def verdict(self) -> str:
        return self.names[int(self.is_anomalous)]

    @property
    def class_ids(self) -> np.ndarray:
        return np.full(self._rows, self.is_anomalous, np.int64)

    @property
    def scores(self) -> np.ndarray:
        return np.full(self._rows, self._score, np.float32)

    @property
    def heat_map(self) -> np.ndarray:
        return cv2.resize(self._heat, self.size)

    def _take(self, rows: np.ndarray) -> Self:
        return replace(self, _rows=len(rows))

    @functools.cached_property
    def _regions(self) -> Instances:
        if not (self.is_anomalous and self._rows):
            return Instances.none().with_fields({MASKS: mask_array([]), SCORES: np.zeros(0, "f4")})
        heat = self.heat_map
        is_hot = heat >= min(self.threshold, heat.max())  # enlarging can shave off a lone peak
        _, numbers, facts, _ = cv2.connectedComponentsWithStats(is_hot.view(np.uint8))
        peaks = np.zeros(len(facts), np.float32)
        np.maximum.at(peaks, numbers[is_hot], heat[is_hot])
        kept = np.argsort(-peaks[1:], kind="stable") + 1
        # A strong defect warms all around it, so a region ends at half of its peak's distance.
        floors, patches = peaks / (2 - peaks), []
        for number, (x, y, width, height, _) in zip(kept, facts[kept].tolist(), strict=True):
            box = np.s_[y : y + height, x : x + width]
            is_within = (numbers[box] == number) & (heat[box] >= floors[number])
            patches.append(Patch(x, y, is_within.view("u1")).trimmed())
        masks = mask_array(Mask(RLE.of_patch(patch, self.size)) for patch in patches)
        boxes = np.array([patch.box for patch in patches], np.float32)
        return Instances(boxes, np.ones(len(kept), np.int64), masks, scores=peaks[kept])

    @property
    def regions(self) -> ObjectResult:
        shared = "names", "size", "path", "frame", "_source", "_reading"
        return ObjectResult(**{key: getattr(self, key) for key in shared}, _objects=self._regions)

    def _fields(self) -> Fields:
        found, rows = self._regions, np.empty(self._rows, object)
        boxes, scores = box_ops.to_xywh(found.boxes).tolist(), found.confidence.tolist()
        rows.fill([Region(bbox=box, score=own) for box, own in zip(boxes, scores, strict=True)])
        return {THRESHOLD: np.full(self._rows, self.threshold), REGIONS: rows}

    def _common_columns(self) -> Columns:
        return {**super()._common_columns(), "score": [self._score] * self._rows}  # not rounded

    def _findings(self) -> list[str]:
        return [f"{self.verdict} ({against_limit(self._score, self.threshold)})"] * self._rows

    def crops(self, margin: int = 0) -> list[np.ndarray]:
        return self.regions.crops(margin)

    def shapes(self) -> Iterator[features.Shape]:
        return self.regions.shapes()

    def _drawing(self, long_side: int | None, has_legend: bool) -> Plot:
        words = f"{self.verdict}: {against_limit(self._score, self.threshold)}"
        image = self._backdrop(long_side)
        boxes = self._regions.boxes / np.tile(self.size, 2)
        return draw_heat_map(image, self._heat, self.threshold, boxes, words, long_side, has_legend)
