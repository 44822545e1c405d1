"""The class of each pixel."""

import collections
import functools
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from typing_extensions import Self

from paddlekit.errors import UsageError
from paddlekit.inference.result import Result
from paddlekit.io import atomic, workspaces
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.label_maps import VOC_COLOURS, class_pixels, write_label_map
from paddlekit.io.maps import features, geo
from paddlekit.stored import outputs
from paddlekit.structures.fields import Field, Fields
from paddlekit.structures.sample import IGNORE_LABEL
from paddlekit.viz.label_maps import label_map_drawing
from paddlekit.viz.legends import Plot
from paddlekit.viz.predictions import displayable

PIXELS = Field("pixels", "How many pixels the class has.", item_type=int)
SHARE = Field("share", "The class's share of all pixels with data.")


def _zeros_on_disk(width: int, height: int) -> np.ndarray:
    """A label map in a scratch file.

    Every row is written now, because a full disk would later kill the process without an error.
    """
    with workspaces.scratch_file() as file:
        file.writelines(itertools.repeat(bytes(width), height))
        file.flush()
        return np.memmap(file, np.uint8, "r+", shape=(height, width))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MapResult(Result):
    """Its rows are the classes in the image, largest first. A dropped row's pixels become 255."""

    doubt: float = 0.0
    """The mean, over the pixels, of the probability that the model leaves to other classes."""
    _label_map: np.ndarray
    _score_map: np.ndarray | None = None
    _kept: np.ndarray | None = None  # the rows' class ids, once they are indexed
    _with_data: int | None = None  # the pixels that had a class before that
    _needs_legend = True

    @classmethod
    def blank(cls, names: np.ndarray, size: tuple[int, int], score_map: bool) -> Self:
        """Arrays to be filled in."""
        scores = np.empty((size[1], size[0], len(names)), np.float32) if score_map else None
        if size[0] * size[1] <= geo.LARGEST_WHOLE:
            labels = np.zeros(size[::-1], np.uint8)
        else:  # the system can then move it out of memory
            labels = _zeros_on_disk(*size)
        return cls(names=names, size=size, _label_map=labels, _score_map=scores)

    @property
    def label_map(self) -> np.ndarray:
        return self._label_map

    @functools.cached_property
    def _pixels(self) -> np.ndarray:
        return class_pixels(self._label_map)[: len(self.names)]

    @property
    def _area(self) -> int:
        return self._with_data or int(self._pixels.sum()) or 1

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
        boxes = np.tile(np.array([np.inf, np.inf, 0, 0], np.float32), (len(self), 1))
        step = max(1, geo.LARGEST_WHOLE // self.size[0])
        for top, (row, number) in itertools.product(
            range(0, self.size[1], step), enumerate(self.class_ids.tolist())
        ):
            x, y, width, height = cv2.boundingRect(
                (self._label_map[top : top + step] == number).view(np.uint8)
            )
            if width:
                boxes[row, :2] = np.minimum(boxes[row, :2], (x, top + y))
                boxes[row, 2:] = np.maximum(boxes[row, 2:], (x + width, top + y + height))
        return boxes

    @property
    def boxes(self) -> np.ndarray:
        """The box around all of each class's pixels."""
        return self._extents

    def _take(self, rows: np.ndarray) -> Self:
        kept, table = self.class_ids[rows], np.full(256, IGNORE_LABEL, np.uint8)
        table[kept] = kept
        labels = cv2.LUT(self._label_map, table)
        return replace(self, _label_map=labels, _kept=kept, _with_data=self._area)

    def _fields(self) -> Fields:
        pixels = self._pixels[self.class_ids]
        return {PIXELS: pixels, SHARE: pixels / self._area}

    def save_label_map(self, path: PathLike) -> Path:
        target = Path(path)
        if target.suffix.lower() not in (".png", ".tif", ".tiff"):
            raise UsageError(f"{target} must end in .png or .tif, which keep class ids exactly.")
        if self.path and target.resolve() == self.path.resolve():
            raise UsageError(f"{target} is the image itself. Choose another name.")
        if target.suffix.lower() == ".png":
            write_label_map(target, self.label_map)
            return target
        tags = {**outputs.TIFF_MARK, "labels": json.dumps(self.names.tolist())}
        place = geo.place_of(self._source)
        with geo.label_tiff(self.label_map, place, VOC_COLOURS, **tags) as tiff:
            atomic.write_file(target, tiff.read())
        return target

    def _findings(self) -> list[str]:
        return [f"{name} {n / self._area:.0%}" for name, n in self.counts().items()]

    def counts(self) -> dict[str, int]:
        totals = collections.Counter[str]()
        for number in set(self.class_ids.tolist()):
            totals[self.names[number]] += int(self._pixels[number])
        return dict(totals.most_common())

    def _drawing(self, long_side: int | None, has_legend: bool) -> Plot:
        image, names = displayable(self._backdrop(long_side)), self.names.tolist()
        is_frame = self.frame is not None
        return label_map_drawing(
            image, self._label_map, names, long_side, area=self._area, is_frame=is_frame
        )

    def shapes(self) -> Iterator[features.Shape]:
        for number, polygon in features.regions_of(self._label_map):
            yield {"class_id": number, "class_name": self.names[number]}, [polygon]


def maps_of(result: Result) -> dict[str, np.ndarray]:
    """A segmenter's own arrays, not copies, under PaddleX's keys."""
    assert isinstance(result, MapResult)
    maps = {"label_map": result._label_map, "score_map": result._score_map}
    return {key: array for key, array in maps.items() if array is not None}
