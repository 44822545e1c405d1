"""PaddleX 2's detectors, and the pictures of their results."""

from typing import TYPE_CHECKING

from paddlekit.cv.models.utils.visualize import visualize_detection as visualize_detection
from paddlekit.paddlex.api.det_pictures import coco_error_analysis as coco_error_analysis
from paddlekit.paddlex.api.det_pictures import draw_pr_curve as draw_pr_curve
from paddlekit.paddlex.api.det_pictures import visualize as visualize
from paddlekit.paddlex.v2.detectors import PPYOLO as PPYOLO
from paddlekit.paddlex.v2.detectors import FasterRCNN as FasterRCNN
from paddlekit.paddlex.v2.detectors import MaskRCNN as MaskRCNN
from paddlekit.paddlex.v2.detectors import PicoDet as PicoDet
from paddlekit.paddlex.v2.detectors import PPYOLOTiny as PPYOLOTiny
from paddlekit.paddlex.v2.detectors import PPYOLOv2 as PPYOLOv2
from paddlekit.paddlex.v2.detectors import YOLOv3 as YOLOv3
from paddlekit.runtime.lazy import lazy_names

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
