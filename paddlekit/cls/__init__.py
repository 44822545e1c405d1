"""Image classification. The transforms need no Paddle; the models load it on first use."""

from typing import TYPE_CHECKING, Any

from paddlekit.cls import transforms
from paddlekit.utils.lazy import lazy_names

if TYPE_CHECKING:
    from paddlekit.models.classifier import BaseClassifier
    from paddlekit.models.mobilenet_v2 import MobileNetV2
    from paddlekit.models.mobilenet_v3 import MobileNetV3_large, MobileNetV3_small
    from paddlekit.models.resnet import ResNet18, ResNet34, ResNet50, ResNet101

    __all__ = [
        "BaseClassifier",
        "MobileNetV2",
        "MobileNetV3_large",
        "MobileNetV3_small",
        "ResNet18",
        "ResNet34",
        "ResNet50",
        "ResNet101",
        "transforms",
    ]


def _classes() -> dict[str, Any]:
    from paddlekit.models.classifier import BaseClassifier
    from paddlekit.models.zoo import model_classes

    return {"BaseClassifier": BaseClassifier, **model_classes("classifier")}


__getattr__, __dir__ = lazy_names(__name__, _classes, [transforms])
