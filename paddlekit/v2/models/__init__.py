"""PaddleX 2's models of all tasks."""

from typing import TYPE_CHECKING

from paddlekit.cv.models import utils as utils
from paddlekit.paddlex.v2.classifiers import BaseClassifier as BaseClassifier
from paddlekit.paddlex.v2.detectors import BaseDetector as BaseDetector
from paddlekit.paddlex.v2.loading import load_model as load_model
from paddlekit.paddlex.v2.model import BaseModel as BaseModel
from paddlekit.paddlex.v2.segmenters import BaseSegmenter as BaseSegmenter
from paddlekit.runtime.lazy import lazy_names
from paddlekit.v2.cls import *  # noqa: F403
from paddlekit.v2.det import PPYOLO as PPYOLO
from paddlekit.v2.det import FasterRCNN as FasterRCNN
from paddlekit.v2.det import MaskRCNN as MaskRCNN
from paddlekit.v2.det import PicoDet as PicoDet
from paddlekit.v2.det import PPYOLOTiny as PPYOLOTiny
from paddlekit.v2.det import PPYOLOv2 as PPYOLOv2
from paddlekit.v2.det import YOLOv3 as YOLOv3
from paddlekit.v2.seg import BiSeNetV2 as BiSeNetV2
from paddlekit.v2.seg import DeepLabV3P as DeepLabV3P
from paddlekit.v2.seg import FastSCNN as FastSCNN
from paddlekit.v2.seg import HRNet as HRNet
from paddlekit.v2.seg import UNet as UNet

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
