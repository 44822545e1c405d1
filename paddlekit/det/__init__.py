"""Detection and instance segmentation. Only the models load Paddle, on first use."""

from typing import TYPE_CHECKING

from paddlekit.det import transforms
from paddlekit.paddlex.api.det_pictures import coco_error_analysis, draw_pr_curve, visualize
from paddlekit.paddlex.api.model_classes import detectors
from paddlekit.runtime.lazy import lazy_names
from paddlekit.tasks.det.anchors import cluster_anchors
from paddlekit.tasks.det.pasting import paste_objects

if TYPE_CHECKING:
    from paddlekit.tasks.det.families.detr import DETR
    from paddlekit.tasks.det.families.dfine import DFINE
    from paddlekit.tasks.det.families.fcos import FCOS
    from paddlekit.tasks.det.families.picodet import PicoDet
    from paddlekit.tasks.det.families.ppyoloe import PPYOLOE
    from paddlekit.tasks.det.families.rcnn import FasterRCNN
    from paddlekit.tasks.det.families.yolo import PPYOLO, YOLOv3
    from paddlekit.tasks.det.model import BaseDetector
    from paddlekit.tasks.ins.families.mask_rcnn import MaskRCNN
    from paddlekit.tasks.ins.families.solov2 import SOLOv2
    from paddlekit.tasks.obb.families.fcos import RotatedFCOS
    from paddlekit.tasks.obb.families.ppyoloe import PPYOLOE_R

    __all__ = [
        "DETR",
        "DFINE",
        "FCOS",
        "PPYOLO",
        "PPYOLOE",
        "PPYOLOE_R",
        "BaseDetector",
        "FasterRCNN",
        "MaskRCNN",
        "PicoDet",
        "RotatedFCOS",
        "SOLOv2",
        "YOLOv3",
        "cluster_anchors",
        "coco_error_analysis",
        "draw_pr_curve",
        "paste_objects",
        "transforms",
        "visualize",
    ]


if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(
        __name__,
        detectors,
        [cluster_anchors, coco_error_analysis, draw_pr_curve, paste_objects, transforms, visualize],
    )
