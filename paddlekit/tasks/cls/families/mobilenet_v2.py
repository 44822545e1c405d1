"""MobileNetV2 as a classifier."""

from paddle import nn
from paddle.nn.functional import relu6

from paddlekit.models.backbones.mobilenet_v2 import WEIGHTS, mobilenet_v2_backbone
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.nn.layers import ConvNorm
from paddlekit.tasks.cls.model import ZooClassifier

_NECK_WIDTH = 1280


class MobileNetV2(ZooClassifier, weights=WEIGHTS):
    def build_net(self) -> nn.Layer:
        backbone = mobilenet_v2_backbone(self.backbone, self.card.input_channel)
        neck = ConvNorm(backbone.channels[-1], _NECK_WIDTH, 1, activation=relu6)
        return ClassifierNetwork(backbone, _NECK_WIDTH, self.num_classes, neck)
