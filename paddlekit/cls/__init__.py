"""Image classification. The transforms need no Paddle; the models load it on first use."""

from typing import TYPE_CHECKING, Any

from paddlekit.cls import transforms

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


def _classes() -> dict[str, type]:
    from paddlekit.models.classifier import BaseClassifier
    from paddlekit.models.zoo import model_classes

    return {"BaseClassifier": BaseClassifier, **model_classes("classifier")}


def __getattr__(name: str) -> Any:
    from paddlekit.utils.checks import did_you_mean

    if name == "__all__":
        return __dir__()
    classes = {} if name.startswith("_") else _classes()
    if name not in classes:
        raise AttributeError(f"paddlekit.cls has no {name!r}.{did_you_mean(name, classes)}")
    return classes[name]


def __dir__() -> list[str]:
    return [*_classes(), "transforms"]
