"""ShuffleNetV2 as a classifier."""

from paddle import nn
from paddle.nn.functional import relu

from paddlekit.models.backbones.shufflenet import WEIGHTS, shufflenet_backbone
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.nn.layers import ConvNorm
from paddlekit.tasks.cls.model import ZooClassifier

_NECK_WIDTH = 1024


class ShuffleNetV2(ZooClassifier, weights=WEIGHTS):
    def build_net(self) -> nn.Layer:
        backbone = shufflenet_backbone(self.card.input_channel)
        neck = ConvNorm(backbone.channels[-1], _NECK_WIDTH, 1, activation=relu)
        return ClassifierNetwork(backbone, _NECK_WIDTH, self.num_classes, neck)
