"""MobileNetV1 as a classifier."""

from paddle import nn

from paddlekit.models.backbones.mobilenet_v1 import WEIGHTS, mobilenet_v1_backbone
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.tasks.cls.model import ZooClassifier


class MobileNetV1(ZooClassifier, weights=WEIGHTS):
    def build_net(self) -> nn.Layer:
        backbone = mobilenet_v1_backbone(self.card.input_channel)
        return ClassifierNetwork(backbone, backbone.channels[-1], self.num_classes)
