"""MobileNetV3 as a classifier."""

from typing import ClassVar

from paddle import nn
from paddle.nn.functional import hardswish

from paddlekit.models.backbones.mobilenet_v3 import (
    SECOND_SOURCE,
    WEIGHTS,
    last_hidden_width,
    mobilenet_v3_backbone,
)
from paddlekit.models.backbones.timm_mobilenet import from_timm, is_timms
from paddlekit.models.backbones.widths import scale_of
from paddlekit.nn.backbone import ClassifierNetwork, wide_embedding
from paddlekit.nn.layers import ConvNorm
from paddlekit.tasks.cls.scaled import ScaledClassifier
from paddlekit.weights.state import State

_EMBEDDING_WIDTH = 1280


class _MobileNetV3(ScaledClassifier):
    size: ClassVar[str]

    def build_net(self) -> nn.Layer:
        backbone = mobilenet_v3_backbone(self.backbone, self.card.input_channel)
        width = last_hidden_width(self.size, scale_of(self.backbone))
        neck = ConvNorm(backbone.channels[-1], width, 1, activation=hardswish)
        embedding = wide_embedding(width, _EMBEDDING_WIDTH)
        return ClassifierNetwork(backbone, _EMBEDDING_WIDTH, self.num_classes, neck, embedding)


class MobileNetV3_small(_MobileNetV3, weights=WEIGHTS):
    size = "small"
    weights: ClassVar = {"PADDLECLAS": SECOND_SOURCE["MobileNetV3_small"]}

    def convert_state(self, state: State) -> State:
        return from_timm(state) if is_timms(state) else super().convert_state(state)


class MobileNetV3_large(_MobileNetV3, weights=WEIGHTS):
    size = "large"


class MobileNetV3_small_ssld(_MobileNetV3, weights=WEIGHTS):
    size = "small"


class MobileNetV3_large_ssld(_MobileNetV3, weights=WEIGHTS):
    size = "large"
