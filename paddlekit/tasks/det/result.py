"""The objects that a detector or an instance segmenter finds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from paddlekit.inference.result import Result
from paddlekit.io.maps import features
from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.structures.fields import Columns, Fields
from paddlekit.structures.sample import Instances
from paddlekit.structures.standard_fields import MASKS, SCORES, WEIGHTS
from paddlekit.viz.counts import counts_legend, draw_counts
from paddlekit.viz.detections import draw_objects
from paddlekit.viz.legends import Plot


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ObjectResult(Result):
    _objects: Instances  # with the model's own class ids, and compact masks

    @classmethod
    def of(cls, objects: Instances, names: Sequence[str], size: tuple[int, int]) -> Self:
        """A result for objects that no decoder has given, and so without its image."""
        return cls(names=np.array(names, object), size=size, _objects=objects)

    @property
    def class_ids(self) -> np.ndarray:
        return self._objects.classes

    @property
    def scores(self) -> np.ndarray:
        return self._objects.confidence

    @property
    def boxes(self) -> np.ndarray:
        return self._objects.boxes

    @property
    def corners(self) -> np.ndarray | None:
        return self._objects.corners

    @property
    def rotated_boxes(self) -> np.ndarray | None:
        return None if self.corners is None else rotated.described(self.corners)

    @property
    def masks(self) -> np.ndarray | None:
        return None if (own := self._objects.masks) is None else MASKS.for_users(own, self.size)

    def _take(self, rows: np.ndarray) -> Self:
        return replace(self, _objects=self._objects[rows])

    def _fields(self) -> Fields:
        return self._objects.with_fields({SCORES: None, WEIGHTS: None}).fields

    def _common_columns(self) -> Columns:
        return {
            "category_id": self.class_ids.tolist(),
            "bbox": box_ops.to_xywh(self.boxes).tolist(),
            "score": self.scores.tolist(),
            "category": self.class_names.tolist(),
        }

    def _drawing(self, long_side: int | None, has_legend: bool) -> Plot:
        image, names = self._backdrop(long_side), self.names.tolist()
        factor = image.shape[1] / self.size[0]
        objects = self._objects.moved(box_ops.affine(factor, factor))
        picture = draw_objects(image, objects, names, None, long_side, self.track_ids)
        totals, widest = {}, "000"
        if self.totals is not None:
            totals, line = self.totals.in_words(), self.totals.line
            widest = "000 now, 0000 seen" + ("" if line is None else ", 0000 in, 0000 out")
            texts = [] if has_legend else [f"{name}: {words}" for name, words in totals.items()]
            scale = picture.shape[1] / self.size[0]
            picture = draw_counts(picture, None if line is None else line * scale, texts)
        # Some families number their classes after a background, which is never found.
        classes = {n: name for n, name in enumerate(names) if n or not self._has_background}
        fixed = None if self.frame is None else widest
        return Plot(picture, counts_legend(self.class_ids, classes, totals, fixed))

    @property
    def _has_background(self) -> bool:
        return len(self.names) > 1 and self.names[0] == "background" and 0 not in self.class_ids

    def shapes(self) -> Iterator[features.Shape]:
        masks, corners = self._objects.masks, box_ops.corners(self.boxes, np.eye(3))
        corners = corners if self.corners is None else self.corners
        for row, properties in enumerate(self._properties()):
            outlines = [] if masks is None else features.polygons_of(masks[row].patch(self.size))
            yield properties, outlines or [[corners[row]]]


def objects_of(result: Result) -> Instances:
    assert isinstance(result, ObjectResult)
    return result._objects
