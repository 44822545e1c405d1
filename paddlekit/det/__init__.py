"""Detection and instance segmentation. Only the models load Paddle, on first use."""

from typing import TYPE_CHECKING

from paddlekit.det import transforms as transforms
from paddlekit.paddlex.api.det_pictures import coco_error_analysis as coco_error_analysis
from paddlekit.paddlex.api.det_pictures import draw_pr_curve as draw_pr_curve
from paddlekit.paddlex.api.det_pictures import visualize as visualize
from paddlekit.paddlex.api.model_classes import detectors
from paddlekit.runtime.lazy import lazy_names
from paddlekit.tasks.det.anchors import cluster_anchors as cluster_anchors
from paddlekit.tasks.det.pasting import paste_objects as paste_objects

if TYPE_CHECKING:
    from paddlekit.tasks.det.families.detr import DETR as DETR
    from paddlekit.tasks.det.families.dfine import DFINE as DFINE
    from paddlekit.tasks.det.families.fcos import FCOS as FCOS
    from paddlekit.tasks.det.families.picodet import PicoDet as PicoDet
    from paddlekit.tasks.det.families.picodet_v1 import PicoDetV1 as PicoDetV1
    from paddlekit.tasks.det.families.ppyolo_v2 import PPYOLOTiny as PPYOLOTiny
    from paddlekit.tasks.det.families.ppyolo_v2 import PPYOLOv2 as PPYOLOv2
    from paddlekit.tasks.det.families.ppyoloe import PPYOLOE as PPYOLOE
    from paddlekit.tasks.det.families.rcnn import FasterRCNN as FasterRCNN
    from paddlekit.tasks.det.families.yolo import PPYOLO as PPYOLO
    from paddlekit.tasks.det.families.yolo import YOLOv3 as YOLOv3
    from paddlekit.tasks.det.model import BaseDetector as BaseDetector
    from paddlekit.tasks.ins.families.mask_rcnn import MaskRCNN as MaskRCNN
    from paddlekit.tasks.ins.families.solov2 import SOLOv2 as SOLOv2
    from paddlekit.tasks.keypoints.families.fcos import KeypointFCOS as KeypointFCOS
    from paddlekit.tasks.keypoints.families.one_pose import HeatMapPose as HeatMapPose
    from paddlekit.tasks.obb.families.fcos import RotatedFCOS as RotatedFCOS
    from paddlekit.tasks.obb.families.ppyoloe import PPYOLOE_R as PPYOLOE_R
else:  # A type checker would take any misspelt name for one of these.
    __getattr__, __dir__ = lazy_names(__name__, detectors)
