"""HRNet as a classifier."""

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.models.backbones.hrnet import WEIGHTS, HRNetBackbone
from paddlekit.models.backbones.resnet import ResidualBlock
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.nn.layers import ConvNorm, global_average
from paddlekit.tasks.cls.model import ZooClassifier


class _HRNetClassifier(ClassifierNetwork):
    """HRNet's classification head, which widens each branch and adds it to the next coarser one."""

    def __init__(self, backbone: HRNetBackbone, num_classes: int) -> None:
        super().__init__(backbone, 2048, num_classes, ConvNorm(1024, 2048, 1, activation=relu))
        self.widen = nn.LayerList()
        for number, channels in enumerate(backbone.channels):
            self.widen.append(ResidualBlock(channels, 32 << number, 1, True, False))
            self.widen[number].shortcut = ConvNorm(channels, 128 << number, 1)
        self.descend = nn.LayerList(
            ConvNorm(128 << n, 256 << n, 3, 2, activation=relu) for n in range(3)
        )

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        maps = [self.widen[number](x) for number, x in enumerate(self.backbone(image))]
        x = maps[0]
        for number, descend in enumerate(self.descend):
            x = descend(x) + maps[number + 1]
        return self.head(global_average(self.neck(x)).flatten(1))


class _HRNet(ZooClassifier):
    def build_net(self) -> nn.Layer:
        backbone = HRNetBackbone(int(self.backbone.partition("_W")[2]), self.card.input_channel)
        return _HRNetClassifier(backbone, self.num_classes)


class HRNet_W18(_HRNet, weights=WEIGHTS):
    pass


class HRNet_W30(_HRNet, weights=WEIGHTS):
    pass


class HRNet_W32(_HRNet, weights=WEIGHTS):
    pass


class HRNet_W40(_HRNet, weights=WEIGHTS):
    pass


class HRNet_W44(_HRNet, weights=WEIGHTS):
    pass


class HRNet_W48(_HRNet, weights=WEIGHTS):
    pass


class HRNet_W64(_HRNet, weights=WEIGHTS):
    pass
