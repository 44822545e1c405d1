"""MobileNetV2 as a classifier."""

from paddle import nn
from paddle.nn.functional import relu6

from paddlekit.models.backbones.mobilenet_v2 import WEIGHTS, mobilenet_v2_backbone
from paddlekit.models.backbones.widths import scale_of
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.nn.layers import ConvNorm
from paddlekit.tasks.cls.scaled import ScaledClassifier

_NECK_WIDTH = 1280


class MobileNetV2(ScaledClassifier, weights=WEIGHTS):
    def build_net(self) -> nn.Layer:
        backbone = mobilenet_v2_backbone(self.backbone, self.card.input_channel)
        width = int(_NECK_WIDTH * max(1, scale_of(self.backbone)))
        neck = ConvNorm(backbone.channels[-1], width, 1, activation=relu6)
        return ClassifierNetwork(backbone, width, self.num_classes, neck)
