"""ESNet, the backbone of the first PP-PicoDet (Yu et al., 2021)."""

import paddle
from paddle import nn
from paddle.nn.functional import hardswish

from paddlekit.models.backbones.shufflenet import interleaved
from paddlekit.models.backbones.widths import rounded_width
from paddlekit.nn.backbone import Backbone, Downsampling
from paddlekit.nn.cpu.fusing import Map, joined, run
from paddlekit.nn.layers import ConvNorm, Series, SqueezeExcite
from paddlekit.weights.paddledet import esnet_weights

_STEM_WIDTH, _STAGES = 24, ((128, 3), (256, 7), (512, 3))
# Each block's width inside, in eighths of its output's. The authors found them by a search.
_NARROW = (7, 4, 4, 4, 5, 4, 5, 4, 4, 4, 4, 4, 4)
_WIDE = (7, 4, 8, 5, 4, 6, 5, 5, 4, 5, 8, 5, 6)
_FORMS = {"ESNet_S": (0.75, _NARROW), "ESNet_M": (1.0, _WIDE), "ESNet_L": (1.25, _WIDE)}


def _pointwise(in_channels: int, out_channels: int) -> nn.Layer:
    return ConvNorm(in_channels, out_channels, 1, activation=hardswish)


def _depthwise(channels: int, stride: int = 1) -> nn.Layer:
    return ConvNorm(channels, channels, 3, stride, groups=channels)


class _Halving(nn.Layer):
    """Two branches halve the map's sides, and a separable convolution mixes them."""

    stride = 2

    def __init__(self, in_channels: int, hidden: int, out_channels: int) -> None:
        super().__init__()
        self.out_channels, half, inner = out_channels, out_channels // 2, hidden // 2
        self.side = Series(_depthwise(in_channels, 2), _pointwise(in_channels, half))
        self.convs = Series(
            _pointwise(in_channels, inner),
            _depthwise(inner, 2),
            SqueezeExcite(inner, slope=1 / 6),
            _pointwise(inner, half),
        )
        self.mix = Series(
            ConvNorm(out_channels, out_channels, 3, groups=out_channels, activation=hardswish),
            _pointwise(out_channels, out_channels),
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.mix(paddle.concat([self.side(x), self.convs(x)], axis=1))

    def fused(self, x: Map) -> Map:
        x, other = x.forked()
        return run(self.mix, joined([run(self.side, x), run(self.convs, other)]))


class _Ghost(nn.Layer):
    """Joins a map with a cheap filtering of it (Han et al., 2020)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = _depthwise(channels)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return paddle.concat([x, self.depthwise(x)], axis=1)

    def fused(self, x: Map) -> Map:
        x, other = x.forked()
        return joined([x, run(self.depthwise, other)])


class _Unit(nn.Layer):
    """As in ShuffleNetV2, half of the channels pass by."""

    stride = 1

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.out_channels = channels
        self.convs = Series(
            _pointwise(channels // 2, hidden // 2),
            _Ghost(hidden // 2),
            SqueezeExcite(hidden, slope=1 / 6),
            _pointwise(hidden, channels // 2),
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        passing, working = paddle.split(x, 2, axis=1)
        return interleaved(passing, self.convs(working))


def esnet_backbone(name: str, input_channel: int) -> Backbone:
    scale, eighths = _FORMS[name]
    blocks: list[nn.Layer] = [Downsampling(nn.MaxPool2D(3, 2, 1), _STEM_WIDTH)]
    for full_width, count in _STAGES:
        width = rounded_width(full_width * scale, 16)
        for position in range(count):
            hidden = rounded_width(width * eighths[len(blocks) - 1] // 8)
            before = blocks[-1].out_channels
            blocks.append(_Unit(width, hidden) if position else _Halving(before, hidden, width))
    return Backbone(ConvNorm(input_channel, _STEM_WIDTH, 3, 2, activation=hardswish), 2, blocks)


WEIGHTS = {name: esnet_weights(scale) for name, (scale, _) in _FORMS.items()}
