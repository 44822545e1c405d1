"""The class of each pixel."""

import collections
import functools
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from typing_extensions import Self

from paddlekit.core import boxes as box_ops
from paddlekit.core.label_maps import class_pixels
from paddlekit.core.sample import IGNORE_LABEL
from paddlekit.inference.result import Result
from paddlekit.viz.label_maps import draw_label_map


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MapResult(Result):
    """Its rows are the classes in the image, largest first. A dropped row's pixels become 255."""

    doubt: float = 0.0
    """The mean, over the pixels, of the probability that the model leaves to other classes."""
    _label_map: np.ndarray
    _score_map: np.ndarray | None = None
    _kept: np.ndarray | None = None  # the rows' class ids, once they are indexed

    @classmethod
    def blank(cls, names: np.ndarray, size: tuple[int, int], score_map: bool) -> Self:
        """Arrays to be filled in."""
        scores = np.empty((size[1], size[0], len(names)), np.float32) if score_map else None
        labels = np.zeros(size[::-1], np.uint8)
        return cls(names=names, size=size, _label_map=labels, _score_map=scores)

    @property
    def label_map(self) -> np.ndarray:
        return self._label_map

    @functools.cached_property
    def _pixels(self) -> np.ndarray:
        return class_pixels(self._label_map)[: len(self.names)]

    @property
    def class_ids(self) -> np.ndarray:
        if self._kept is not None:
            return self._kept
        return np.argsort(-self._pixels, kind="stable")[: np.count_nonzero(self._pixels)]

    @property
    def masks(self) -> np.ndarray:
        return self._label_map == self.class_ids.astype(np.uint8)[:, None, None]

    @functools.cached_property
    def _extents(self) -> np.ndarray:
        planes = ((self._label_map == number).view(np.uint8) for number in self.class_ids.tolist())
        return box_ops.from_xywh(list(map(cv2.boundingRect, planes))).astype(np.float32)

    @property
    def boxes(self) -> np.ndarray:
        """Around all of each class's pixels."""
        return self._extents

    def _take(self, rows: np.ndarray) -> Self:
        kept, table = self.class_ids[rows], np.full(256, IGNORE_LABEL, np.uint8)
        table[kept] = kept
        return replace(self, _label_map=cv2.LUT(self._label_map, table), _kept=kept)

    def _columns(self) -> dict[str, list[Any]]:
        pixels = self._pixels[self.class_ids]
        return {"pixels": pixels.tolist(), "share": (pixels / self._label_map.size).tolist()}

    def _findings(self) -> list[str]:
        return [f"{name} {n / self._label_map.size:.0%}" for name, n in self.counts().items()]

    def counts(self) -> dict[str, int]:
        totals = collections.Counter[str]()
        for number in set(self.class_ids.tolist()):
            totals[self.names[number]] += int(self._pixels[number])
        return dict(totals.most_common())

    def plot(self, long_side: int | None = None) -> np.ndarray:
        return draw_label_map(self.image, self._label_map, self.names.tolist(), long_side=long_side)

    def to_json(self) -> list[dict[str, Any]]:
        rows = zip(self.class_ids.tolist(), *self._columns().values(), strict=True)
        return [
            {"category_id": n, "category": self.names[n], "pixels": pixels, "share": share}
            for n, pixels, share in rows
        ]


def maps_of(result: Result) -> dict[str, np.ndarray]:
    """Its own arrays, under PaddleX's keys."""
    assert isinstance(result, MapResult)
    maps = {"label_map": result._label_map, "score_map": result._score_map}
    return {key: array for key, array in maps.items() if array is not None}
