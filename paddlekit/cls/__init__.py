"""Image classification. The transforms need no Paddle; the models load it on first use."""

from typing import TYPE_CHECKING, Any

from paddlekit.cls import transforms
from paddlekit.utils.lazy import lazy_names

if TYPE_CHECKING:
    from paddlekit.models.alexnet import AlexNet
    from paddlekit.models.classifier import BaseClassifier
    from paddlekit.models.darknet import DarkNet53
    from paddlekit.models.densenet import DenseNet121, DenseNet161, DenseNet201
    from paddlekit.models.hgnet import PPHGNetV2
    from paddlekit.models.hrnet import HRNet_W18
    from paddlekit.models.lcnet import PPLCNet
    from paddlekit.models.mobilenet_v1 import MobileNetV1
    from paddlekit.models.mobilenet_v2 import MobileNetV2
    from paddlekit.models.mobilenet_v3 import (
        MobileNetV3_large,
        MobileNetV3_large_ssld,
        MobileNetV3_small,
        MobileNetV3_small_ssld,
    )
    from paddlekit.models.resnet import (
        ResNet18,
        ResNet34,
        ResNet50,
        ResNet50_vd,
        ResNet50_vd_ssld,
        ResNet101,
        ResNet101_vd,
        ResNet101_vd_ssld,
    )
    from paddlekit.models.shufflenet import ShuffleNetV2
    from paddlekit.models.vit import ViT_B16
    from paddlekit.models.xception import Xception41, Xception65

    __all__ = [
        "AlexNet",
        "BaseClassifier",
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


def _classes() -> dict[str, Any]:
    from paddlekit.models.classifier import BaseClassifier
    from paddlekit.models.zoo import model_classes

    return {"BaseClassifier": BaseClassifier, **model_classes("classifier")}


__getattr__, __dir__ = lazy_names(__name__, _classes, [transforms])
