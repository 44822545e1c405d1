"""DarkNet53 as a classifier."""

from paddle import nn

from paddlekit.models.backbones.darknet import WEIGHTS, darknet_backbone
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.tasks.cls.model import ZooClassifier


class DarkNet53(ZooClassifier, weights=WEIGHTS):
    """DarkNet53 with ReLU, as Paddle trained it. Detectors use its weights with LeakyReLU."""

    def build_net(self) -> nn.Layer:
        backbone = darknet_backbone(self.card.input_channel, nn.functional.relu)
        return ClassifierNetwork(backbone, backbone.channels[-1], self.num_classes)
