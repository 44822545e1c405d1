"""Rounds a tensor to int8's values in one pass through oneDNN, and its gradient in another."""

import math

from paddle import Tensor

from paddlekit.nn.cpu import onednn
from paddlekit.nn.cpu.onednn import DST, MULTIPLY, SRC, SRC_1, Binary, Elementwise, Layout, Slice
from paddlekit.structures.int8 import STEPS, Grid

_MAXIMUM, _MINIMUM, _SUBTRACT, _AT_MOST = 0x1FFF2, 0x1FFF3, 0x1FFF5, 0x1FFF8
_ABSOLUTE, _ROUND = Elementwise(0x24), Elementwise(0x32)
_NUMBER = Layout.plain((1, 1))


def _chain(first: int, x: Layout, *then: onednn.PostOp) -> onednn.Primitive:
    """The grid comes as operands. As constants, each new range would need a new kernel."""
    return onednn.Primitive(
        "binary", [first, x, _NUMBER, x], {SRC: x, SRC_1: _NUMBER}, {DST: x}, then
    )


@onednn.kept
def _forward(x: Layout) -> onednn.Primitive:
    steps = (Binary(kind, _NUMBER) for kind in (_MAXIMUM, _MINIMUM, MULTIPLY))
    return _chain(MULTIPLY, x, _ROUND, *steps)


@onednn.kept
def _backward(x: Layout) -> onednn.Primitive:
    return _chain(_SUBTRACT, x, _ABSOLUTE, Binary(_AT_MOST, _NUMBER), Binary(MULTIPLY, x))


def _flat(x: Tensor) -> Layout:
    return Layout.plain((1, math.prod(x.shape)), x.dtype)


def _numbers(*values: float) -> list[Slice]:
    onednn.view(tensor := onednn.empty([len(values)]))[:] = values
    return [Slice(tensor, place) for place in range(len(values))]


def rounded(x: Tensor, grid: Grid) -> Tensor:
    """`x` must be dense."""
    numbers = _numbers(1 / grid.scale, -grid.zero_point, STEPS - grid.zero_point, grid.scale)
    _forward(_flat(x))(x, *numbers, output := onednn.empty_like(x))
    return output


def within(x: Tensor, middle: float, reach: float, gradient: Tensor) -> Tensor:
    """The gradient where `x` is within `reach` of `middle`, and zero elsewhere."""
    output = onednn.empty_like(x)
    _backward(_flat(x))(x, *_numbers(middle, reach), onednn.dense(gradient), output)
    return output
