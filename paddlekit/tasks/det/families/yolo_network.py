"""The neck and head of YOLOv3, with the additions that make PP-YOLO."""

from collections.abc import Sequence
from typing import NamedTuple

import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.nn import detection
from paddlekit.nn.layers import ConvNorm, leaky_relu

_BLOCK_SIDE, _DROPPED_SHARE = 3, 0.1


class NeckOptions(NamedTuple):
    width: int
    coord_conv: bool = False
    spp: bool = False
    drop_block: bool = False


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

    def __init__(self, channels: int) -> None:
        super().__init__(4 * channels, channels, 1, activation=leaky_relu)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        pooled = [x]
        for _ in range(3):
            pooled.append(
                functional.max_pool2d(functional.max_pool2d(pooled[-1], 3, 1, 1), 3, 1, 1)
            )
        return leaky_relu(self.norm(self.conv(paddle.concat(pooled, axis=1))))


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


class YoloNeck(nn.Layer):
    """YOLOv3's neck, which gives the levels coarsest first. The width halves with each."""

    def __init__(self, in_channels: Sequence[int], options: NeckOptions) -> None:
        super().__init__()
        self.blocks, self.tips, self.transitions = nn.LayerList(), nn.LayerList(), nn.LayerList()
        self.channels = [2 * options.width >> level for level in range(len(in_channels))]
        located = CoordConv if options.coord_conv else _plain
        for level, channels in enumerate(reversed(in_channels)):
            width, is_top = options.width >> level, level == 0
            if not is_top:
                self.transitions.append(_plain(2 * width, width, 1))
            self.blocks.append(
                nn.Sequential(
                    located(channels if is_top else channels + width, width, 1),
                    _plain(width, 2 * width, 3),
                    DropBlock() if options.drop_block and not is_top else nn.Identity(),
                    located(2 * width, width, 1),
                    PyramidPooling(width) if options.spp and is_top else nn.Identity(),
                    _plain(width, 2 * width, 3),
                    DropBlock() if options.drop_block and is_top else nn.Identity(),
                    located(2 * width, width, 1),
                )
            )
            self.tips.append(located(width, 2 * width, 3))

    def forward(self, features: list[paddle.Tensor]) -> list[paddle.Tensor]:
        route = self.blocks[0](features[-1])
        levels = [self.tips[0](route)]
        for level in range(1, len(self.blocks)):
            finer = features[-1 - level]
            coarser = detection.upsample_to(self.transitions[level - 1](route), finer)
            route = self.blocks[level](paddle.concat([coarser, finer], axis=1))
            levels.append(self.tips[level](route))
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
