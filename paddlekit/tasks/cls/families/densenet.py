"""DenseNet as a classifier."""

from paddle import nn

from paddlekit.models.backbones.densenet import WEIGHTS, densenet_backbone
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.tasks.cls.model import ZooClassifier


class _DenseNet(ZooClassifier):
    def build_net(self) -> nn.Layer:
        backbone = densenet_backbone(self.backbone, self.card.input_channel, False)
        neck = nn.Sequential(nn.BatchNorm2D(backbone.channels[-1]), nn.ReLU())
        return ClassifierNetwork(backbone, backbone.channels[-1], self.num_classes, neck)


class DenseNet121(_DenseNet, weights=WEIGHTS):
    pass


class DenseNet161(_DenseNet, weights=WEIGHTS):
    pass


class DenseNet201(_DenseNet, weights=WEIGHTS):
    pass


class DenseNet169(_DenseNet, weights=WEIGHTS):
    pass


class DenseNet264(_DenseNet, weights=WEIGHTS):
    pass
