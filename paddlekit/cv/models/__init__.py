"""The models of all tasks. They load Paddle on first use."""

from typing import TYPE_CHECKING

from paddlekit.cv.models import utils as utils
from paddlekit.loading import load_model as load_model
from paddlekit.paddlex.api.model_classes import all_models
from paddlekit.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from paddlekit import slim as slim
    from paddlekit.cls import AlexNet as AlexNet
    from paddlekit.cls import BaseClassifier as BaseClassifier
    from paddlekit.cls import DarkNet53 as DarkNet53
    from paddlekit.cls import DenseNet121 as DenseNet121
    from paddlekit.cls import DenseNet161 as DenseNet161
    from paddlekit.cls import DenseNet201 as DenseNet201
    from paddlekit.cls import HRNet_W18 as HRNet_W18
    from paddlekit.cls import MobileNetV1 as MobileNetV1
    from paddlekit.cls import MobileNetV2 as MobileNetV2
    from paddlekit.cls import MobileNetV3_large as MobileNetV3_large
    from paddlekit.cls import MobileNetV3_large_ssld as MobileNetV3_large_ssld
    from paddlekit.cls import MobileNetV3_small as MobileNetV3_small
    from paddlekit.cls import MobileNetV3_small_ssld as MobileNetV3_small_ssld
    from paddlekit.cls import ResNet18 as ResNet18
    from paddlekit.cls import ResNet34 as ResNet34
    from paddlekit.cls import ResNet50 as ResNet50
    from paddlekit.cls import ResNet50_vd as ResNet50_vd
    from paddlekit.cls import ResNet50_vd_ssld as ResNet50_vd_ssld
    from paddlekit.cls import ResNet101 as ResNet101
    from paddlekit.cls import ResNet101_vd as ResNet101_vd
    from paddlekit.cls import ResNet101_vd_ssld as ResNet101_vd_ssld
    from paddlekit.cls import ShuffleNetV2 as ShuffleNetV2
    from paddlekit.cls import Xception41 as Xception41
    from paddlekit.cls import Xception65 as Xception65
    from paddlekit.det import PPYOLO as PPYOLO
    from paddlekit.det import FasterRCNN as FasterRCNN
    from paddlekit.det import MaskRCNN as MaskRCNN
    from paddlekit.det import YOLOv3 as YOLOv3
    from paddlekit.models.base import BaseAPI as BaseAPI
    from paddlekit.seg import DeepLabv3p as DeepLabv3p
    from paddlekit.seg import FastSCNN as FastSCNN
    from paddlekit.seg import HRNet as HRNet
    from paddlekit.seg import UNet as UNet
    from paddlekit.slim import prune as prune
else:  # A type checker would take any misspelt name for one of these.
    __getattr__, __dir__ = lazy_names(
        __name__, all_models, ["paddlekit.slim", "paddlekit.slim.prune"]
    )
