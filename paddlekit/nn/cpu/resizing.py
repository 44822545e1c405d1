"""Bilinear resizing as two matrix products, for training.

Paddle's own kernel and its gradient run on one thread, and take four times as long on one.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
import paddle
from paddle import Tensor
from paddle.autograd import PyLayerContext

from paddlekit.nn.cpu import onednn
from paddlekit.nn.cpu.fusing import Map
from paddlekit.nn.cpu.onednn import Layout, Primitive
from paddlekit.nn.cpu.products import matmul

_LONGEST_SIDE = 160  # a product's work for each pixel grows with the side, and the kernel's doesn't


def suits(x: Tensor, sides: Sequence[int]) -> bool:
    """Whether `resized` is the quicker way for a tensor with these rows and columns."""
    return paddle.is_grad_enabled() and not x.stop_gradient and max(sides) <= _LONGEST_SIDE


@functools.lru_cache(64)
def _shares(old: int, new: int, align_corners: bool) -> np.ndarray:
    """[new, old]: how much each old pixel gives to each new one."""
    if align_corners:
        places = np.linspace(0, old - 1, new)
    else:
        places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    return (1 - np.abs(places[:, None] - np.arange(old))).clip(0).astype(np.float32)


@onednn.kept
def _product(outer: int, old: int, inner: int, new: int, dtype: paddle.dtype) -> Primitive:
    """Multiplies each [old, inner] matrix of a tensor from the left by one [new, old] matrix."""
    if inner == 1:  # Such columns are quicker as the rows of a single matrix.
        rows, result = Layout.plain((outer, old), dtype), Layout.plain((outer, new), dtype)
        return matmul(rows, Layout.plain((new, old), dtype).transposed, result)
    shapes = (1, new, old), (outer, old, inner), (outer, new, inner)
    left, right, result = (Layout.plain(shape, dtype) for shape in shapes)
    return matmul(left, right, result)


def _mixed(x: Tensor, axis: int, shares: np.ndarray) -> Tensor:
    shape, (new, old) = x.shape, shares.shape
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    matrix = onednn.converted(paddle.to_tensor(shares.copy(), place="cpu"), x.dtype)
    output = onednn.empty([*shape[:axis], new, *shape[axis + 1 :]], x.dtype)
    factors = (onednn.dense(x), matrix) if inner == 1 else (matrix, onednn.dense(x))
    _product(outer, old, inner, new, x.dtype)(*factors, output)
    return output


class _AxisResizing(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: PyLayerContext, x: Tensor, axis: int, shares: np.ndarray) -> Tensor:
        ctx.undoing = axis, shares.T
        return _mixed(x, axis, shares)

    @staticmethod
    def backward(ctx: PyLayerContext, gradient: Tensor) -> Tensor:
        return _mixed(gradient, *ctx.undoing)


def resized(x: Map, size: Sequence[int], align_corners: bool = False) -> Map:
    """Resizes to `size`, which is rows and columns, in the layout that `x` has."""
    y, rows_axis = (x.nhwc, 1) if x.is_nhwc else (x.nchw, 2)
    for axis, new in ((rows_axis + 1, size[1]), (rows_axis, size[0])):
        y = _AxisResizing.apply(y, axis, _shares(y.shape[axis], new, align_corners))
    return Map(nhwc=y) if x.is_nhwc else Map(y)
