"""Xception as a classifier."""

from paddle import nn

from paddlekit.models.backbones.xception import WEIGHTS, xception_backbone
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.tasks.cls.model import ZooClassifier


class _Xception(ZooClassifier):
    def build_net(self) -> nn.Layer:
        backbone = xception_backbone(self.backbone, self.card.input_channel)
        dropout = nn.Dropout(0.5, mode="downscale_in_infer")
        return ClassifierNetwork(backbone, backbone.channels[-1], self.num_classes, dropout)


class Xception41(_Xception, weights=WEIGHTS):
    pass


class Xception65(_Xception, weights=WEIGHTS):
    pass
