"""Image classification. The transforms need no Paddle; the models load it on first use."""

from typing import TYPE_CHECKING

from paddlekit.cls import transforms
from paddlekit.paddlex.api.model_classes import classifiers
from paddlekit.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from paddlekit.tasks.cls.families.alexnet import AlexNet
    from paddlekit.tasks.cls.families.darknet import DarkNet53
    from paddlekit.tasks.cls.families.densenet import DenseNet121, DenseNet161, DenseNet201
    from paddlekit.tasks.cls.families.dinov2 import DINOv2_base, DINOv2_small
    from paddlekit.tasks.cls.families.hgnet import PPHGNetV2
    from paddlekit.tasks.cls.families.hrnet import HRNet_W18
    from paddlekit.tasks.cls.families.lcnet import PPLCNet
    from paddlekit.tasks.cls.families.mobilenet_v1 import MobileNetV1
    from paddlekit.tasks.cls.families.mobilenet_v2 import MobileNetV2
    from paddlekit.tasks.cls.families.mobilenet_v3 import (
        MobileNetV3_large,
        MobileNetV3_large_ssld,
        MobileNetV3_small,
        MobileNetV3_small_ssld,
    )
    from paddlekit.tasks.cls.families.resnet import (
        ResNet18,
        ResNet34,
        ResNet50,
        ResNet50_vd,
        ResNet50_vd_ssld,
        ResNet101,
        ResNet101_vd,
        ResNet101_vd_ssld,
    )
    from paddlekit.tasks.cls.families.shufflenet import ShuffleNetV2
    from paddlekit.tasks.cls.families.vit import ViT_B16
    from paddlekit.tasks.cls.families.xception import Xception41, Xception65
    from paddlekit.tasks.cls.model import BaseClassifier

    __all__ = [
        "AlexNet",
        "BaseClassifier",
        "DINOv2_base",
        "DINOv2_small",
        "DarkNet53",
        "DenseNet121",
        "DenseNet161",
        "DenseNet201",
        "HRNet_W18",
        "MobileNetV1",
        "MobileNetV2",
        "MobileNetV3_large",
        "MobileNetV3_large_ssld",
        "MobileNetV3_small",
        "MobileNetV3_small_ssld",
        "PPHGNetV2",
        "PPLCNet",
        "ResNet18",
        "ResNet34",
        "ResNet50",
        "ResNet50_vd",
        "ResNet50_vd_ssld",
        "ResNet101",
        "ResNet101_vd",
        "ResNet101_vd_ssld",
        "ShuffleNetV2",
        "ViT_B16",
        "Xception41",
        "Xception65",
        "transforms",
    ]


if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__, classifiers, [transforms])
