"""Detection and instance segmentation. Only the models load Paddle, on first use."""

from typing import TYPE_CHECKING, Any

from paddlekit.datasets.anchors import cluster_anchors
from paddlekit.datasets.pasting import paste_objects
from paddlekit.det import transforms
from paddlekit.det.pictures import coco_error_analysis, draw_pr_curve, visualize
from paddlekit.utils.lazy import lazy_names

if TYPE_CHECKING:
    from paddlekit.models.detector import BaseDetector
    from paddlekit.models.fcos import FCOS
    from paddlekit.models.picodet import PicoDet
    from paddlekit.models.rcnn import FasterRCNN, MaskRCNN
    from paddlekit.models.solov2 import SOLOv2
    from paddlekit.models.yolo import PPYOLO, YOLOv3

    __all__ = [
        "FCOS",
        "PPYOLO",
        "BaseDetector",
        "FasterRCNN",
        "MaskRCNN",
        "PicoDet",
        "SOLOv2",
        "YOLOv3",
        "cluster_anchors",
        "coco_error_analysis",
        "draw_pr_curve",
        "paste_objects",
        "transforms",
        "visualize",
    ]


def _classes() -> dict[str, Any]:
    from paddlekit.models.detector import BaseDetector
    from paddlekit.models.zoo import model_classes

    return {"BaseDetector": BaseDetector, **model_classes("detector")}


__getattr__, __dir__ = lazy_names(
    __name__,
    _classes,
    [cluster_anchors, coco_error_analysis, draw_pr_curve, paste_objects, transforms, visualize],
)
