"""Dense layers, and 1x1 convolutions of small maps, as the matrix products that they are.

oneDNN's convolution first repacks the filter in each pass, which for a small map costs as much as
the pass itself. Paddle's own dense layer takes twice as long as these products.
"""

import functools
import math
from collections.abc import Sequence

import paddle
from paddle import Tensor

from paddlekit.nn.cpu import onednn
from paddlekit.nn.cpu.convolution import Geometry, Plan
from paddlekit.nn.cpu.onednn import (
    BIAS,
    DST,
    SRC,
    WEIGHTS,
    Binary,
    Elementwise,
    Layout,
    PostOp,
    Primitive,
    Shape,
)

_MOST_PIXELS = 4096  # With more pixels in a batch, repacking is a small part of the work.


def matmul(
    left: Layout,
    right: Layout,
    result: Layout,
    bias: Layout | None = None,
    then: Sequence[PostOp] = (),
) -> Primitive:
    """The primitive takes both factors, any bias, the operands of `then`, and the result."""
    inputs = {SRC: None, WEIGHTS: None, **({BIAS: None} if bias else {})}
    return Primitive("matmul", [left, right, bias, result], inputs, {DST: None}, then)


class Products:
    """The three passes of `rows @ weight + bias`, each made when it is first needed."""

    def __init__(self, shape: Shape, weight: Layout, has_bias: bool, dtype: paddle.dtype) -> None:
        """The last axis of `shape` holds the inputs, and `weight` is [inputs, outputs]."""
        rows, (inputs, outputs) = math.prod(shape[:-1]), weight.shape
        self.output_shape, self._weight = (*shape[:-1], outputs), weight
        self._x, self._y = Layout.plain((rows, inputs), dtype), Layout.plain((rows, outputs), dtype)
        self._bias = Layout.plain((1, outputs)) if has_bias else None

    @functools.cached_property
    def forward(self) -> Primitive:
        return matmul(self._x, self._weight._replace(dtype=self._x.dtype), self._y, self._bias)

    @functools.cached_property
    def image_gradient(self) -> Primitive:
        return matmul(self._y, self._weight._replace(dtype=self._x.dtype).transposed, self._x)

    @functools.cached_property
    def _weight_gradient(self) -> Primitive:
        if self._weight == Layout.plain(self._weight.shape):
            return matmul(self._x.transposed, self._y, self._weight)
        return matmul(self._y.transposed, self._x, self._weight.transposed)

    def weight_gradient(self, x: Tensor, gradient: Tensor, found: Tensor, *bias: Tensor) -> None:
        is_plain = self._weight == Layout.plain(self._weight.shape)
        self._weight_gradient(*((x, gradient) if is_plain else (gradient, x)), found)
        if bias:
            exact = onednn.converted(gradient, paddle.float32)
            onednn.view(exact).reshape(self._y.shape).sum(axis=0, out=onednn.view(*bias))


@onednn.kept
def for_dense(shape: Shape, weight: Shape, has_bias: bool, dtype: paddle.dtype) -> Products:
    return Products(shape, Layout.plain(weight), has_bias, dtype)


@onednn.kept
def for_prediction(
    shape: Shape,
    weight: Shape,
    dtype: paddle.dtype,
    activation: Elementwise | None,
    is_scaled: bool,
    has_residual: bool,
) -> Primitive:
    """A dense layer with what follows it. With a residual, the result is float32 as that is.

    It takes the rows, the packed weight, the bias, any scale and residual, and the result.
    """
    rows, (inputs, outputs) = math.prod(shape[:-1]), weight
    row = Layout.plain((1, outputs))
    result = Layout.plain((rows, outputs), paddle.float32 if has_residual else dtype)
    then: list[PostOp] = [activation] if activation else []
    if is_scaled:
        then.append(Binary(onednn.MULTIPLY, row))
    if has_residual:
        then.append(Binary(onednn.ADD, result))
    return matmul(
        Layout.plain((rows, inputs), dtype), Layout(weight, None, dtype), result, row, then
    )


def pays(image: Shape, weight: Shape, geometry: Geometry) -> bool:
    is_plain = (geometry.stride, geometry.padding, geometry.groups) == ((1, 1), (0, 0), 1)
    return is_plain and weight[2:] == (1, 1) and math.prod(image[:3]) <= _MOST_PIXELS


class Pointwise(Products):
    """A 1x1 convolution that trains by products. Prediction packs its filters only once."""

    def __init__(
        self, image: Shape, weight: Shape, geometry: Geometry, has_bias: bool, dtype: paddle.dtype
    ) -> None:
        direct = Plan(image, weight, geometry, has_bias, dtype)
        self.fused, self.packed = direct.fused, direct.packed
        super().__init__(image, Layout.plain(weight[:2]).transposed, has_bias, dtype)
