"""DarkNet53 (Redmon and Farhadi, 2018)."""

import paddle
from paddle import nn

from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import ConvNorm, leaky_relu

_BLOCKS, _STEM_WIDTH = (1, 2, 8, 8, 4), 32


class DarkBlock(nn.Layer):
    stride = 1

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.out_channels = channels
        self.narrow = ConvNorm(channels, channels // 2, 1, activation=leaky_relu)
        self.widen = ConvNorm(channels // 2, channels, 3, activation=leaky_relu)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return x + self.widen(self.narrow(x))


def darknet_backbone(input_channel: int = 3) -> Backbone:
    stem = ConvNorm(input_channel, _STEM_WIDTH, 3, activation=leaky_relu)
    blocks: list[nn.Layer] = []
    for stage, count in enumerate(_BLOCKS):
        width = _STEM_WIDTH << stage + 1
        blocks.append(ConvNorm(width // 2, width, 3, 2, activation=leaky_relu))
        blocks += [DarkBlock(width) for _ in range(count)]
    return Backbone(stem, 1, blocks)
