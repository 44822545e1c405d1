"""Layers that give a segmenter a wide view."""

from collections.abc import Sequence

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.nn.backbone import as_block
from paddlekit.nn.layers import ConvNorm, Series, global_average


def _averaged(x: paddle.Tensor, rows: paddle.Tensor, columns: paddle.Tensor) -> paddle.Tensor:
    """Average a map. `rows` and `columns` mark, for each output cell, its input cells."""
    down, across = rows.astype("float32"), columns.astype("float32")
    down, across = down / down.sum(1, keepdim=True), across / across.sum(1, keepdim=True)
    narrow = paddle.matmul(x, across.transpose([1, 0])).transpose([0, 1, 3, 2])
    return paddle.matmul(narrow, down.transpose([1, 0])).transpose([0, 1, 3, 2])


def _bins(length: int, count: int) -> paddle.Tensor:
    cells = paddle.arange(length).astype("float32")
    edges, total = paddle.arange(count).astype("float32").unsqueeze(1), cells.max() + 1
    return paddle.logical_and(
        (cells + 1) * count > edges * total, cells * count < (edges + 1) * total
    )


def binned_average(x: paddle.Tensor, count: int) -> paddle.Tensor:
    """Pool adaptively by matrix products, since Paddle's operator converts wrongly to ONNX."""
    if count == 1:
        return global_average(x)
    return _averaged(x, _bins(x.shape[2], count), _bins(x.shape[3], count))


def _neighbours(length: int, reach: int) -> paddle.Tensor:
    cells = paddle.arange(length).astype("float32")
    return (cells - cells.unsqueeze(1)).abs() < reach + 0.5


def local_average(x: paddle.Tensor, window: Sequence[int]) -> paddle.Tensor:
    """Average around each cell, over a `window` of [columns, rows] that may exceed the map."""
    rows, columns = _neighbours(x.shape[2], window[1] // 2), _neighbours(x.shape[3], window[0] // 2)
    return _averaged(x, rows, columns)


def separable(in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1) -> nn.Layer:
    """Build a separable convolution, with no activation between its two parts."""
    depthwise = ConvNorm(in_channels, in_channels, 3, stride, groups=in_channels, dilation=dilation)
    layer = Series(depthwise, ConvNorm(in_channels, out_channels, 1, activation=relu))
    return as_block(layer, stride, out_channels)


def dilate(backbone: nn.Layer, output_stride: int, last_grid: Sequence[int] = ()) -> None:
    """Trade strides past `output_stride` for dilation, in place. The weights still fit.

    `last_grid` multiplies the dilation of the last stage's blocks.
    """
    for number, stride in enumerate(backbone.strides):
        if stride <= output_stride:
            continue
        grid = last_grid if number == len(backbone.strides) - 1 else ()
        for position, block in enumerate(backbone.stages[number].children()):
            rate = stride // output_stride * (grid[position] if position < len(grid) else 1)
            for layer in block.sublayers(include_self=True):
                _unstride(layer, rate)
        backbone.strides[number] = output_stride


def _unstride(layer: nn.Layer, rate: int) -> None:
    if isinstance(layer, nn.Conv2D):
        layer._stride = [1, 1]
        if layer._kernel_size[0] > 1:
            layer._dilation = [step * rate for step in layer._dilation]
            layer._padding = layer._updated_padding = [n * rate for n in layer._updated_padding]
    for name, child in list(layer.named_children()):
        if isinstance(child, nn.AvgPool2D | nn.MaxPool2D):
            setattr(layer, name, nn.Identity())
