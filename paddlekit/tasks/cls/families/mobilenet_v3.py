"""MobileNetV3 as a classifier."""

from typing import ClassVar

from paddle import nn
from paddle.nn.functional import hardswish

from paddlekit.models.backbones.mobilenet_v3 import WEIGHTS, mobilenet_v3_backbone
from paddlekit.nn.backbone import ClassifierNetwork, wide_embedding
from paddlekit.nn.layers import ConvNorm
from paddlekit.tasks.cls.model import ZooClassifier

_NECK_EXPANSION, _EMBEDDING_WIDTH = 6, 1280


class _MobileNetV3(ZooClassifier):
    size: ClassVar[str]

    def build_net(self) -> nn.Layer:
        backbone = mobilenet_v3_backbone(f"MobileNetV3_{self.size}", self.card.input_channel)
        width = backbone.channels[-1] * _NECK_EXPANSION
        neck = ConvNorm(backbone.channels[-1], width, 1, activation=hardswish)
        embedding = wide_embedding(width, _EMBEDDING_WIDTH)
        return ClassifierNetwork(backbone, _EMBEDDING_WIDTH, self.num_classes, neck, embedding)


class MobileNetV3_small(_MobileNetV3, weights=WEIGHTS):
    size = "small"


class MobileNetV3_large(_MobileNetV3, weights=WEIGHTS):
    size = "large"


class MobileNetV3_small_ssld(_MobileNetV3, weights=WEIGHTS):
    size = "small"


class MobileNetV3_large_ssld(_MobileNetV3, weights=WEIGHTS):
    size = "large"
