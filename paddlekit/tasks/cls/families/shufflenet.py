"""ShuffleNetV2 as a classifier."""

from paddle import nn
from paddle.nn.functional import relu

from paddlekit.models.backbones.shufflenet import WEIGHTS, WIDTHS, shufflenet_backbone
from paddlekit.models.backbones.widths import scale_of
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.nn.layers import ConvNorm
from paddlekit.tasks.cls.scaled import ScaledClassifier


class ShuffleNetV2(ScaledClassifier, weights=WEIGHTS):
    def build_net(self) -> nn.Layer:
        backbone = shufflenet_backbone(self.backbone, self.card.input_channel)
        width = WIDTHS[scale_of(self.backbone)][-1]
        neck = ConvNorm(backbone.channels[-1], width, 1, activation=relu)
        return ClassifierNetwork(backbone, width, self.num_classes, neck)
