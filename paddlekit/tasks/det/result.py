"""The objects that a detector or an instance segmenter finds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from typing_extensions import Self

from paddlekit.inference.result import Result
from paddlekit.io.maps import features
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.sample import Instances
from paddlekit.viz.counts import draw_counts
from paddlekit.viz.detections import draw_objects


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ObjectResult(Result):
    _objects: Instances  # with the model's own class ids, and compact masks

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
    def masks(self) -> np.ndarray | None:
        if self._objects.masks is None:
            return None
        planes = np.zeros((len(self), *self.size[::-1]), bool)
        for plane, mask in zip(planes, self._objects.masks, strict=True):
            patch = mask.patch(self.size)
            plane[patch.window] = patch.pixels
        return planes

    def _take(self, rows: np.ndarray) -> Self:
        return replace(self, _objects=self._objects[rows])

    def _columns(self) -> dict[str, list[Any]]:
        if self.corners is not None:
            names = "centre_x", "centre_y", "length", "breadth", "angle"
            return dict(zip(names, self.rotated_boxes.T.tolist(), strict=True))
        if (masks := self._objects.masks) is None:
            return {}
        return {"pixels": [int(mask.patch(self.size).pixels.sum()) for mask in masks]}

    def plot(self, long_side: int | None = None) -> np.ndarray:
        image, names = self._backdrop(long_side), self.names.tolist()
        objects = _scaled(self._objects, image.shape[1] / self.size[0])
        picture = draw_objects(image, objects, names, None, long_side, self.track_ids)
        if self.totals is None:
            return picture
        line, scale = self.totals.line, picture.shape[1] / self.size[0]
        return draw_counts(picture, None if line is None else line * scale, self.totals.in_words())

    def to_json(self) -> list[dict[str, Any]]:
        entries = as_dictionaries(self, lambda mask: mask.runs(self.size).to_coco())
        if self.track_ids is not None:
            for entry, number in zip(entries, self.track_ids.tolist(), strict=True):
                entry["track_id"] = number
        return entries

    def shapes(self) -> Iterator[features.Shape]:
        masks, corners = self._objects.masks, box_ops.corners(self.boxes, np.eye(3))
        corners = corners if self.corners is None else self.corners
        for row, properties in enumerate(self._properties()):
            outlines = [] if masks is None else features.polygons_of(masks[row].patch(self.size))
            yield properties, outlines or [[corners[row]]]


def _scaled(objects: Instances, factor: float) -> Instances:
    if factor == 1:
        return objects
    matrix, masks = box_ops.affine(factor, factor), objects.masks
    masks = None if masks is None else mask_array(mask.moved(matrix) for mask in masks)
    corners = None if objects.corners is None else objects.corners * factor
    return replace(objects, boxes=objects.boxes * factor, masks=masks, corners=corners)


def objects_of(result: Result) -> Instances:
    assert isinstance(result, ObjectResult)
    return result._objects


def as_dictionaries(result: Result, encode: Callable[[Mask], object]) -> list[dict[str, Any]]:
    """PaddleX's keys, with each mask in the form that `encode` gives."""
    objects = objects_of(result)
    boxes, scores = box_ops.to_xywh(objects.boxes).tolist(), objects.confidence.tolist()
    entries = [
        {"category_id": number, "bbox": box, "score": score, "category": result.names[number]}
        for number, box, score in zip(objects.classes.tolist(), boxes, scores, strict=True)
    ]
    if objects.masks is not None:
        for entry, mask in zip(entries, objects.masks, strict=True):
            entry["mask"] = encode(mask)
    if objects.corners is not None:
        for entry, *shape in zip(entries, objects.corners, result.rotated_boxes, strict=True):
            entry["corners"], entry["rotated_box"] = (part.tolist() for part in shape)
    return entries
