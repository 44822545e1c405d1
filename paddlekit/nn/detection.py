"""Layers that detectors share."""

import math
from collections.abc import Sequence

import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.nn.layers import Conv2D

RARE = -math.log(99)
"""The logit of 1%. A score that starts there keeps the background from swamping early steps."""

_LOWEST_LOGIT = -60.0


class DetectorNetwork(nn.Layer):
    """Gives the head's raw map, [N, channels, rows, columns], for each level."""

    def __init__(self, backbone: nn.Layer, neck: nn.Layer, head: nn.Layer) -> None:
        super().__init__()
        self.backbone, self.neck, self.head = backbone, neck, head

    def forward(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        return self.head(self.neck(self.backbone(image)))


class LevelHeads(nn.Layer):
    """A head with layers of its own for each level."""

    def __init__(self, heads: Sequence[nn.Layer]) -> None:
        super().__init__()
        self.levels = nn.LayerList(heads)

    def forward(self, levels: list[paddle.Tensor]) -> list[paddle.Tensor]:
        return [head(levels[number]) for number, head in enumerate(self.levels)]


def output_conv(
    in_channels: int, out_channels: int, kernel_size: int, bias: object = 0.0
) -> Conv2D:
    """A last layer, which starts by giving nearly `bias`: one number, or one for each channel."""
    biases = bias if isinstance(bias, list) else [bias] * out_channels
    return Conv2D(
        in_channels,
        out_channels,
        kernel_size,
        padding=kernel_size // 2,
        weight_attr=nn.initializer.Normal(std=0.01),
        bias_attr=nn.initializer.Assign(biases),
    )


def upsample_to(x: paddle.Tensor, finer: paddle.Tensor) -> paddle.Tensor:
    """Twice the size, or one less where the finer map's side is odd, so any image size works."""
    return functional.interpolate(x, size=[finer.shape[2], finer.shape[3]], mode="nearest")


def cell_numbers(level: paddle.Tensor) -> tuple[paddle.Tensor, paddle.Tensor]:
    """Each cell's column as [1, columns] and row as [rows, 1]."""
    columns = paddle.arange(level.shape[-1]).astype("float32")
    rows = paddle.arange(level.shape[-2]).astype("float32")
    return columns.unsqueeze(0), rows.unsqueeze(1)


def boxes_around(sides: paddle.Tensor, stride: int) -> paddle.Tensor:
    """[N, 4, rows, columns] boxes in pixels, from distances in cells to each cell's centre."""
    x, y = cell_numbers(sides)
    left, top, right, bottom = paddle.split(sides, 4, axis=1)
    edges = [x - left, y - top, x + right, y + bottom]
    return (paddle.concat(edges, axis=1) + 0.5) * stride


def by_cell(levels: Sequence[paddle.Tensor]) -> paddle.Tensor:
    """[N, channels, ...] maps as one [N, cells, channels], in the order of a Grid."""
    return paddle.concat([level.flatten(2) for level in levels], axis=2).transpose([0, 2, 1])


def sigmoid_power(logits: paddle.Tensor, power: float) -> paddle.Tensor:
    # Runtimes approximate the sigmoid near 0, and a root would magnify their error.
    return paddle.pow(paddle.exp(-logits.clip(min=_LOWEST_LOGIT)) + 1, -power)


def size_of(maps: paddle.Tensor) -> paddle.Tensor:
    """The [width, height] of images, or the [columns, rows] of a level."""
    return paddle.flip(paddle.shape(maps)[2:], 0).astype("float32")


def cell_places(level: paddle.Tensor) -> paddle.Tensor:
    """Each cell's column and row, as [cells, 2]."""
    x, y = cell_numbers(level)
    return paddle.stack([(x + y * 0).flatten(), (y + x * 0).flatten()], axis=1)


def rows_of_each(values: paddle.Tensor, rows: paddle.Tensor) -> paddle.Tensor:
    """Of [N, cells, channels], each image's own [N, count] rows."""
    first = (paddle.cumsum(paddle.ones_like(rows[:, :1]), 0) - 1) * paddle.shape(values)[1].astype(
        "int64"
    )
    chosen = paddle.gather(values.flatten(0, 1), (rows + first).flatten())
    return chosen.reshape([-1, rows.shape[1], values.shape[2]])
