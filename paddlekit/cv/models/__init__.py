"""The models of all tasks. They load Paddle on first use."""

from typing import TYPE_CHECKING

from paddlekit.cv.models import utils
from paddlekit.loading import load_model
from paddlekit.paddlex.api.model_classes import all_models
from paddlekit.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from paddlekit import slim
    from paddlekit.cls import (
        AlexNet,
        BaseClassifier,
        DarkNet53,
        DenseNet121,
        DenseNet161,
        DenseNet201,
        HRNet_W18,
        MobileNetV1,
        MobileNetV2,
        MobileNetV3_large,
        MobileNetV3_large_ssld,
        MobileNetV3_small,
        MobileNetV3_small_ssld,
        ResNet18,
        ResNet34,
        ResNet50,
        ResNet50_vd,
        ResNet50_vd_ssld,
        ResNet101,
        ResNet101_vd,
        ResNet101_vd_ssld,
        ShuffleNetV2,
        Xception41,
        Xception65,
    )
    from paddlekit.det import PPYOLO, FasterRCNN, MaskRCNN, YOLOv3
    from paddlekit.models.base import BaseAPI
    from paddlekit.seg import DeepLabv3p, FastSCNN, HRNet, UNet
    from paddlekit.slim import prune

    __all__ = [
        "PPYOLO",
        "AlexNet",
        "BaseAPI",
        "BaseClassifier",
        "DarkNet53",
        "DeepLabv3p",
        "DenseNet121",
        "DenseNet161",
        "DenseNet201",
        "FastSCNN",
        "FasterRCNN",
        "HRNet",
        "HRNet_W18",
        "MaskRCNN",
        "MobileNetV1",
        "MobileNetV2",
        "MobileNetV3_large",
        "MobileNetV3_large_ssld",
        "MobileNetV3_small",
        "MobileNetV3_small_ssld",
        "ResNet18",
        "ResNet34",
        "ResNet50",
        "ResNet50_vd",
        "ResNet50_vd_ssld",
        "ResNet101",
        "ResNet101_vd",
        "ResNet101_vd_ssld",
        "ShuffleNetV2",
        "UNet",
        "Xception41",
        "Xception65",
        "YOLOv3",
        "load_model",
        "prune",
        "slim",
        "utils",
    ]


if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(
        __name__, all_models, [load_model, utils], ["paddlekit.slim", "paddlekit.slim.prune"]
    )
