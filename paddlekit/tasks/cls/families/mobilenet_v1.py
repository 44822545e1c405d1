"""MobileNetV1 as a classifier."""

from paddlekit.models.backbones.mobilenet_v1 import WEIGHTS
from paddlekit.tasks.cls.model import ZooClassifier


class MobileNetV1(ZooClassifier, weights=WEIGHTS):
    pass
