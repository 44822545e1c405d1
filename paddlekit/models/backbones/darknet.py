"""DarkNet53 (Redmon and Farhadi, 2018)."""

import paddle
from paddle import nn

from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import Activation, ConvNorm, leaky_relu
from paddlekit.weights.paddleclas import imagenet_weights

_BLOCKS, _STEM_WIDTH = (1, 2, 8, 8, 4), 32


class DarkBlock(nn.Layer):
    stride = 1

    def __init__(self, channels: int, activation: Activation) -> None:
        super().__init__()
        self.out_channels = channels
        self.narrow = ConvNorm(channels, channels // 2, 1, activation=activation)
        self.widen = ConvNorm(channels // 2, channels, 3, activation=activation)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return x + self.widen(self.narrow(x))


def darknet_backbone(input_channel: int = 3, activation: Activation = leaky_relu) -> Backbone:
    stem = ConvNorm(input_channel, _STEM_WIDTH, 3, activation=activation)
    blocks: list[nn.Layer] = []
    for stage, count in enumerate(_BLOCKS):
        width = _STEM_WIDTH << stage + 1
        blocks.append(ConvNorm(width // 2, width, 3, 2, activation=activation))
        blocks += [DarkBlock(width, activation) for _ in range(count)]
    return Backbone(stem, 1, blocks)


WEIGHTS = {"DarkNet53": imagenet_weights("DarkNet53", 78.0)}
