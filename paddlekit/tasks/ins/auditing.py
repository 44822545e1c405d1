"""Doubts about objects with masks, which tell what lies on an object from what is only near it."""

from paddlekit.data.labels.annotations import Annotation, Object, Repairs
from paddlekit.data.labels.instance_masks import with_read_masks
from paddlekit.tasks.det.auditing import ObjectAuditor
from paddlekit.tasks.det.matching import Record


class MaskAuditor(ObjectAuditor):
    def shapes_of(self, annotation: Annotation, image: str) -> list[tuple[Object, Record]]:
        objects = with_read_masks(annotation, image, Repairs()).objects
        return [(item, {"segmentation": item.segmentation.to_coco()}) for item in objects]
