"""The necks and the head of YOLOv3 and of the PP-YOLO family."""

from collections.abc import Sequence
from typing import NamedTuple

import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.models.backbones.cspresnet import CrossStage
from paddlekit.nn import detection
from paddlekit.nn.cpu.kernels import mish
from paddlekit.nn.layers import Activation, ConvNorm, Series, leaky_relu

_BLOCK_SIDE, _DROPPED_SHARE = 3, 0.1


class NeckOptions(NamedTuple):
    width: int
    coord_conv: bool = False
    spp: bool = False
    drop_block: bool = False
    is_light: bool = False


class CoordConv(ConvNorm):
    """A convolution with x and y as two more inputs, scaled as PaddleDetection scales them."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__(in_channels + 2, out_channels, kernel_size, activation=leaky_relu)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        blank = paddle.zeros_like(x[:, :1])
        places = [
            blank + (numbers / (2 * numbers.max().clip(min=1.0)) - 1).astype(x.dtype)
            for numbers in detection.cell_numbers(x)
        ]
        return leaky_relu(self.norm(self.conv(paddle.concat([x, *places], axis=1))))


class PyramidPooling(ConvNorm):
    """Joins maxima over 5, 9 and 13 cells. Two 3x3 pools equal a 5x5 one, and are faster."""

    def __init__(self, channels: int, activation: Activation = leaky_relu) -> None:
        super().__init__(4 * channels, channels, 1, activation=activation)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        pooled = [x]
        for _ in range(3):
            pooled.append(
                functional.max_pool2d(functional.max_pool2d(pooled[-1], 3, 1, 1), 3, 1, 1)
            )
        return ConvNorm.forward(self, paddle.concat(pooled, axis=1))


class DropBlock(nn.Layer):
    """Dropout of 3x3 patches (Ghiasi et al., 2018)."""

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        if not self.training:
            return x
        seeds = (paddle.rand(paddle.shape(x)) < _DROPPED_SHARE / _BLOCK_SIDE**2).astype("float32")
        kept = 1 - functional.max_pool2d(seeds, _BLOCK_SIDE, 1, _BLOCK_SIDE // 2)
        return x * (kept / kept.mean().clip(min=0.1)).astype(x.dtype)


def _plain(in_channels: int, out_channels: int, kernel_size: int) -> nn.Layer:
    return ConvNorm(in_channels, out_channels, kernel_size, activation=leaky_relu)


class _TopDown(nn.Layer):
    """Gives the levels coarsest first. Each block also sees what the coarser one made."""

    channels: list[int]

    def __init__(self) -> None:
        super().__init__()
        self.blocks, self.tips, self.transitions = nn.LayerList(), nn.LayerList(), nn.LayerList()

    def top_down(self, features: list[paddle.Tensor]) -> list[paddle.Tensor]:
        route = self.blocks[0](features[-1])
        levels = [self.tips[0](route)]
        for level in range(1, len(self.blocks)):
            finer = features[-1 - level]
            coarser = detection.upsample_to(self.transitions[level - 1](route), finer)
            route = self.blocks[level](paddle.concat([coarser, finer], axis=1))
            levels.append(self.tips[level](route))
        return levels

    def forward(self, features: list[paddle.Tensor]) -> list[paddle.Tensor]:
        return self.top_down(features)


class YoloNeck(_TopDown):
    """YOLOv3's neck. The width halves with each level.

    A light one has only the last of each block's five convolutions, and its transitions keep
    their width.
    """

    def __init__(self, in_channels: Sequence[int], options: NeckOptions) -> None:
        super().__init__()
        self.channels = [2 * options.width >> level for level in range(len(in_channels))]
        located = CoordConv if options.coord_conv else _plain
        for level, channels in enumerate(reversed(in_channels)):
            width, is_top = options.width >> level, level == 0
            if not is_top:
                passed = 2 * width if options.is_light else width
                self.transitions.append(_plain(2 * width, passed, 1))
                channels += passed
            pools = options.spp and is_top
            if options.is_light:  # Each layer keeps the number that it has in a whole block.
                layers = [
                    *(nn.Identity() for _ in range(4)),
                    PyramidPooling(channels) if pools else nn.Identity(),
                    nn.Identity(),
                    DropBlock() if options.drop_block else nn.Identity(),
                    located(channels, width, 1),
                ]
            else:
                layers = [
                    located(channels, width, 1),
                    _plain(width, 2 * width, 3),
                    DropBlock() if options.drop_block and not is_top else nn.Identity(),
                    located(2 * width, width, 1),
                    PyramidPooling(width) if pools else nn.Identity(),
                    _plain(width, 2 * width, 3),
                    DropBlock() if options.drop_block and is_top else nn.Identity(),
                    located(2 * width, width, 1),
                ]
            self.blocks.append(nn.Sequential(*layers))
            self.tips.append(located(width, 2 * width, 3))


class TinyNeck(_TopDown):
    """PP-YOLO Tiny's neck, of separable convolutions. Each level is a fifth narrower."""

    def __init__(self, in_channels: Sequence[int], options: NeckOptions) -> None:
        super().__init__()
        self.channels = [options.width * (5 - level) // 5 for level in range(len(in_channels))]
        for level, channels in enumerate(reversed(in_channels)):
            width, passed = self.channels[level], self.channels[level - 1] if level else 0
            if level:
                self.transitions.append(_plain(passed, passed, 1))
            self.blocks.append(
                Series(
                    PyramidPooling(channels) if options.spp and not level else nn.Identity(),
                    DropBlock() if options.drop_block else nn.Identity(),
                    _plain(channels + passed, width, 1),
                    ConvNorm(width, width, 5, groups=width, activation=leaky_relu),
                    _plain(width, width, 1),
                    ConvNorm(width, width, 5, groups=width, activation=leaky_relu),
                )
            )
            self.tips.append(_plain(width, width, 1))


def _cross_stage(in_channels: int, width: int, pools: bool, drops: bool) -> nn.Layer:
    layers: list[nn.Layer] = [
        PyramidPooling(width, mish)
        if pools and position == 3
        else ConvNorm(width, width, kernel_size, activation=mish)
        for position, kernel_size in enumerate((1, 3) * 3)
    ]
    layers.insert(4, DropBlock() if drops else nn.Identity())
    return CrossStage(in_channels, width, 2 * width, layers, activation=mish, is_bypass_first=False)


class TwoWayNeck(_TopDown):
    """PP-YOLOv2's neck: cross-stage blocks with Mish, on a path down and a path back up."""

    def __init__(self, in_channels: Sequence[int], options: NeckOptions) -> None:
        super().__init__()
        self.channels = [2 * options.width >> level for level in range(len(in_channels))]
        self.downsamples, self.bottom_up = nn.LayerList(), nn.LayerList()
        for level, channels in enumerate(reversed(in_channels)):
            width, drops = options.width >> level, options.drop_block
            if level:
                self.transitions.append(ConvNorm(4 * width, 2 * width, 1, activation=mish))
                self.downsamples.append(ConvNorm(2 * width, 2 * width, 3, 2, activation=mish))
                self.bottom_up.append(_cross_stage(6 * width, 2 * width, False, drops))
                channels += 2 * width
            self.blocks.append(_cross_stage(channels, width, options.spp and not level, drops))
            self.tips.append(nn.Identity())

    def forward(self, features: list[paddle.Tensor]) -> list[paddle.Tensor]:
        inner = self.top_down(features)
        levels = [inner[-1]]
        for step in range(len(self.bottom_up)):
            finer = self.downsamples[-1 - step](levels[0])
            levels.insert(0, self.bottom_up[-1 - step](paddle.concat([finer, inner[-2 - step]], 1)))
        return levels


class YoloHead(nn.Layer):
    """Gives each anchor's IoU, if wanted, and then each anchor's box, objectness and classes."""

    def __init__(
        self, in_channels: Sequence[int], anchors: Sequence[int], num_classes: int, iou_aware: bool
    ) -> None:
        super().__init__()
        each = [0.0] * 4 + [detection.RARE] + [0.0] * num_classes
        self.outputs = nn.LayerList()
        for channels, count in zip(in_channels, anchors, strict=True):
            biases = ([0.0] * count if iou_aware else []) + each * count
            self.outputs.append(detection.output_conv(channels, len(biases), 1, biases))

    def forward(self, levels: list[paddle.Tensor]) -> list[paddle.Tensor]:
        return [output(levels[number]) for number, output in enumerate(self.outputs)]
