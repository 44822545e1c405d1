"""Images with a rotated box for each object."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from paddlekit.data.labels.annotations import Annotation, Object, Repairs
from paddlekit.data.labels.instance_masks import with_read_masks
from paddlekit.preprocessing.base import Chain
from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.structures.standard_fields import CORNERS
from paddlekit.tasks.det.datasets import DetectionDataset, Entry


def _outline(item: Object, annotation: Annotation, place: str) -> np.ndarray:
    """Return points around an object, from its polygons, its mask, or else its box."""
    if isinstance(item.segmentation, list) and not annotation.turned_by:
        try:
            points = np.concatenate([np.reshape(ring, (-1, 2)) for ring in item.segmentation])
            if len(points) > 2 and np.isfinite(points := points.astype(np.float64)).all():
                return points
        except (TypeError, ValueError):
            pass  # reading it as a mask names the fault
    alone = replace(annotation, objects=[item])
    for read in with_read_masks(alone, place, Repairs()).objects if item.segmentation else ():
        patch = read.segmentation.patch()
        pixels = cv2.convexHull(cv2.findNonZero(patch.pixels.astype(np.uint8)))
        return (pixels + patch.box[:2] + (rotated.SIGNS + 1) / 2).reshape(-1, 2)
    return box_ops.corners(np.array([item.box]), np.eye(3))[0]


def with_rectangles(annotation: Annotation, place: str) -> Annotation:
    """Replace each object's outline with the smallest rotated rectangle around it."""
    objects = [
        item._replace(
            segmentation=[
                rotated.least_rectangle(_outline(item, annotation, place)).ravel().tolist()
            ]
        )
        for item in annotation.objects
    ]
    return replace(annotation, objects=objects, turned_by=None, as_stored=None)


def corners_of(objects: Iterable[Object]) -> np.ndarray:
    """Return the [count, 4, 2] corners of objects that went through `with_rectangles`."""
    return np.array([item.segmentation for item in objects], np.float32).reshape(-1, 4, 2)


class RotatedDataset(DetectionDataset):
    model_type = "rotated_detector"
    default_metric = None  # type: ignore[assignment]

    def __init__(
        self, entries: Sequence[Entry], labels: Sequence[str], transforms: Chain, shuffle: bool
    ) -> None:
        super().__init__(entries, labels, transforms, shuffle=shuffle)
        done: dict[int, Annotation] = {}  # a recipe lists an image several times
        for path, annotation in self.file_list:
            done[id(annotation)] = done.get(id(annotation)) or with_rectangles(annotation, path)
        self.file_list = [[path, done[id(annotation)]] for path, annotation in self.file_list]

    def targets(self, index: int) -> dict[str, Any]:
        targets, objects = super().targets(index), self.file_list[index][1].objects
        corners = corners_of(item for item in objects if not item.crowd)
        return {**targets, "instances": targets["instances"].with_fields({CORNERS: corners})}

    def to_coco(
        self, indices: Iterable[int] | None = None, with_written_masks: bool = False
    ) -> dict[str, Any]:
        """Each annotation also has its `corners`."""
        coco = super().to_coco(indices, with_written_masks=True)
        for record in coco["annotations"]:
            record["corners"] = np.reshape(record["segmentation"], (4, 2)).tolist()
        return coco
