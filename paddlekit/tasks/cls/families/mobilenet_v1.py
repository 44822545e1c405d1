"""MobileNetV1 as a classifier."""

from paddlekit.models.backbones.mobilenet_v1 import WEIGHTS
from paddlekit.tasks.cls.scaled import ScaledClassifier


class MobileNetV1(ScaledClassifier, weights=WEIGHTS):
    pass
