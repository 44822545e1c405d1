"""STDC (Fan et al., 2021): each block joins ever narrower convolutions."""

from collections.abc import Sequence

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import ConvNorm
from paddlekit.weights.paddleseg import stdc_weights


class _JoiningBlock(nn.Layer):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.stride, self.out_channels = stride, out_channels
        widths = [in_channels, *(out_channels // share for share in (2, 4, 8, 8))]
        self.convs = nn.LayerList(
            ConvNorm(widths[n], widths[n + 1], 3 if n else 1, activation=relu) for n in range(4)
        )
        half, shrinks = widths[1], stride > 1
        self.shrink = ConvNorm(half, half, 3, 2, groups=half) if shrinks else nn.Identity()
        self.pool = nn.AvgPool2D(3, 2, 1) if shrinks else nn.Identity()

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = self.convs[0](x)
        parts, x = [self.pool(x)], self.shrink(x)
        for number in range(1, len(self.convs)):
            x = self.convs[number](x)
            parts.append(x)
        return paddle.concat(parts, axis=1)


def stdc_backbone(counts: Sequence[int], input_channel: int = 3) -> Backbone:
    stem = ConvNorm(input_channel, 32, 3, 2, activation=relu)
    blocks = [ConvNorm(32, 64, 3, 2, activation=relu)]
    for stage, count in enumerate(counts):
        for stride in [2] + [1] * (count - 1):
            blocks.append(_JoiningBlock(blocks[-1].out_channels, 256 << stage, stride))
    return Backbone(stem, 2, blocks)


WEIGHTS = {"STDC1": stdc_weights(1), "STDC2": stdc_weights(2)}
