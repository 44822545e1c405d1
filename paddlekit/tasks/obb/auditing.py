"""Doubts about rotated boxes, which are compared at their angles."""

import numpy as np

from paddlekit.data.labels.annotations import Annotation, Object
from paddlekit.tasks.det.auditing import ObjectAuditor
from paddlekit.tasks.det.matching import Record
from paddlekit.tasks.obb.datasets import with_rectangles


class RotatedAuditor(ObjectAuditor):
    def shapes_of(self, annotation: Annotation, image: str) -> list[tuple[Object, Record]]:
        objects = with_rectangles(annotation, image).objects
        return [(item, {"corners": np.reshape(item.segmentation, (4, 2))}) for item in objects]
