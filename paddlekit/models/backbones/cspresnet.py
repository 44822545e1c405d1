"""CSPResNet, the backbone of PP-YOLOE (Xu et al., 2022)."""

import itertools
from collections.abc import Sequence

import paddle
from paddle import nn
from paddle.nn.functional import hardsigmoid, silu

from paddlekit.nn.backbone import Backbone
from paddlekit.nn.branches import BranchedConv
from paddlekit.nn.cpu import kernels
from paddlekit.nn.cpu.fusing import Map, joined, run
from paddlekit.nn.layers import Activation, Conv2D, ConvNorm, global_average
from paddlekit.weights.ppyoloe import backbone_weights

SIZES = {"S": (0.33, 0.5), "M": (0.67, 0.75), "L": (1.0, 1.0), "X": (1.33, 1.25)}
"""Each size multiplies the network's depth by the first number, and its width by the second."""


def swish_conv(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> ConvNorm:
    return ConvNorm(in_channels, out_channels, kernel_size, stride, activation=silu)


class RepBlock(nn.Layer):
    def __init__(self, channels: int, is_residual: bool, has_gain: bool) -> None:
        super().__init__()
        self.first = swish_conv(channels, channels, 3)
        self.second = BranchedConv(channels, has_gain)
        self.is_residual = is_residual

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        y = self.second(self.first(x))
        return y + x if self.is_residual else y

    def fused(self, x: Map) -> Map:
        y = run(self.second, run(self.first, x))
        return y + x if self.is_residual else y


class CrossStage(nn.Layer):
    """Half of the channels go through the `blocks`, and the other half around them.

    Checkpoints differ in which half comes first where the two are joined.
    """

    def __init__(
        self,
        in_channels: int,
        half: int,
        out_channels: int,
        blocks: Sequence[nn.Layer],
        has_gate: bool = False,
        *,
        activation: Activation = silu,
        is_bypass_first: bool = True,
    ) -> None:
        super().__init__()
        self.bypass = ConvNorm(in_channels, half, 1, activation=activation)
        self.entry = ConvNorm(in_channels, half, 1, activation=activation)
        self.is_bypass_first = is_bypass_first
        self.blocks = nn.Sequential(*blocks)
        self.gate = Conv2D(2 * half, 2 * half, 1) if has_gate else None
        self.merge = ConvNorm(2 * half, out_channels, 1, activation=activation)
        self.stride, self.out_channels = 1, out_channels

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        halves = [self.bypass(x), self.blocks(self.entry(x))]
        both = paddle.concat(halves if self.is_bypass_first else [halves[1], halves[0]], axis=1)
        if self.gate is not None:
            both = both * hardsigmoid(self.gate(global_average(both)))
        return self.merge(both)

    def fused(self, x: Map) -> Map:
        halves = [run(self.bypass, x), run(self.blocks, run(self.entry, x))]
        both = joined(halves if self.is_bypass_first else halves[::-1])
        if self.gate is not None:
            gate = run(self.gate, Map(nhwc=kernels.average(both.nhwc))).through(hardsigmoid)
            both = Map(nhwc=kernels.gated(both.nhwc, gate.nhwc))
        return run(self.merge, both)


def cspresnet_backbone(name: str, input_channel: int) -> Backbone:
    depth, width = SIZES[name[-1]]
    widths = [round(channels * width) for channels in (64, 128, 256, 512, 1024)]
    narrow = widths[0] // 2
    stem = nn.Sequential(
        swish_conv(input_channel, narrow, 3, 2),
        swish_conv(narrow, narrow, 3),
        swish_conv(narrow, widths[0], 3),
    )
    layers: list[nn.Layer] = []
    for count, (before, after) in zip((3, 6, 6, 3), itertools.pairwise(widths), strict=True):
        middle = (before + after) // 2
        blocks = [RepBlock(middle // 2, True, True) for _ in range(round(count * depth))]
        layers += [
            swish_conv(before, middle, 3, 2),
            CrossStage(middle, middle // 2, after, blocks, True),
        ]
    backbone = Backbone(stem, 2, layers)
    backbone.fresh_parts = (".gain",)
    return backbone


WEIGHTS = {f"CSPResNet_{size}": backbone_weights(size) for size in SIZES}
