"""3x3 convolutions in half the multiplications, by Winograd's F(4, 3) down the rows.

Six mixtures of the image's rows meet six mixtures of the filter's rows, as 1x3 convolutions, and
the results mix into four rows of output. Mixing the columns too would halve the work again, but
make the weights four times as large and round worse.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import paddle
from paddle import Tensor

from paddlekit.nn.cpu import onednn, products
from paddlekit.nn.cpu.convolution import Geometry, Plan
from paddlekit.nn.cpu.onednn import (
    DIFF_WEIGHTS,
    DST,
    SRC,
    SRC_1,
    WEIGHTS,
    Binary,
    Elementwise,
    Layout,
    Primitive,
    Shape,
    Slice,
    empty,
)

_TILE, _TAPS, _MIXTURES = 4, 3, 6
_POINTS = (1, 0, -1, 0.5, -2)  # with infinity. The first reaches every row whole, so takes the bias

# Short of these, mixing costs about what it saves: the fewest channels, channels for each row and
# uses of a weight. Multiplying is dearer without AVX-512, so mixing pays sooner there.
_LEAST_WITH_AVX512, _LEAST_WITHOUT = (96, 2, 96), (64, 1.5, 64)
_MOST_WORK = 0.7


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial of `count` coefficients at the points."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


def _first_rows(rows: int, dilation: int) -> list[int]:
    return [row for row in range(rows) if row // dilation % _TILE == 0]


def _over_tiles(mixing: np.ndarray, rows: int, dilation: int, shift: int) -> np.ndarray:
    """One tile's matrix as [mixtures * tiles, rows]. Rows outside the image drop out."""
    places = np.add.outer(
        _first_rows(rows, dilation), (np.arange(len(mixing.T)) + shift) * dilation
    )
    chosen = places[..., None] == np.arange(rows)
    return np.einsum("mk,tkr->mtr", mixing, chosen).reshape(-1, rows)


class _Mixing:
    """Takes each of several matrices to mixtures of its rows, and back by the transpose."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._there, self._back = (np.ascontiguousarray(m, np.float32) for m in (matrix, matrix.T))

    def spread(self, source: Tensor, count: int, width: int) -> Tensor:
        """[count, rows, width] to [mixtures, count, width]."""
        mixtures, rows = self._there.shape
        target = empty([mixtures, count, width])
        for number in range(count):
            given, found = Slice(source, number * rows * width), Slice(target, number * width)
            onednn.multiply(self._there, given, width, found, count * width, width)
        return target

    def gather(self, source: Tensor, target: Tensor, count: int, width: int) -> None:
        for number in range(count):
            given = Slice(source, number * width)
            found = Slice(target, number * len(self._back) * width)
            onednn.multiply(self._back, given, count * width, found, width, width)


_FILTER_ROWS = _Mixing(_powers(_TAPS))


def _each_mixture(primitive: Primitive, *tensors: Tensor) -> None:
    sizes = [int(np.prod(tensor.shape)) // _MIXTURES for tensor in tensors]
    for number in range(_MIXTURES):
        primitive(*(Slice(t, number * size) for t, size in zip(tensors, sizes, strict=True)))


class MixedRows:
    """Stands in for a Plan whose stride is 1, and whose padding keeps the size."""

    def __init__(
        self, image: Shape, weight: Shape, geometry: Geometry, has_bias: bool, dtype: paddle.dtype
    ) -> None:
        (count, rows, columns, channels), (down, across) = image, geometry.dilation
        self.output_shape: Shape = count, rows, columns, weight[0]
        self._inputs = _Mixing(_over_tiles(np.linalg.inv(_powers(_MIXTURES)).T, rows, down, -1))
        self._outputs = _Mixing(_over_tiles(_powers(_TILE), rows, down, 0))
        self._x, self._y = (count, columns * channels), (count, columns * weight[0])
        self._lines, self._has_bias = count * len(_first_rows(rows, down)), has_bias
        self._filter_row = Layout((*weight[:2], 1, _TAPS), Layout.plain(weight).strides)
        flat = Geometry((1, 1), (0, across), (1, across), 1)
        self._plan = Plan(
            (1, self._lines, columns, channels), self._filter_row.shape, flat, has_bias, dtype
        )
        self._fused: dict[object, Callable[..., None]] = {}

    @functools.cached_property
    def _forward(self) -> Primitive:
        return self._plan.forward_for(None)

    @functools.cached_property
    def _image_gradient(self) -> Primitive:
        return self._plan.image_gradient_for(None)

    @functools.cached_property
    def _weight_gradient(self) -> Primitive:
        return self._plan.weight_gradient_for(None)

    def _mixed_filters(self, weight: Tensor, primitive: Primitive) -> Tensor:
        """Mixing is the same for every value, so it can follow packing, which is the dearer."""
        size = primitive.floats_in(WEIGHTS)
        rows, pack = empty([_TAPS, size]), primitive.packer(WEIGHTS, self._filter_row)
        for row in range(_TAPS):
            pack(Slice(weight, row * _TAPS), Slice(rows, row * size))
        return _FILTER_ROWS.spread(rows, 1, size)

    def _convolve(
        self, image: Tensor, filters: Tensor, bias: Sequence[Tensor], output: Tensor
    ) -> None:
        biases = [
            paddle.concat([b.detach(), *[paddle.zeros_like(b)] * (_MIXTURES - 1)]) for b in bias
        ]
        mixed = empty([_MIXTURES, self._lines, self._y[1]])
        _each_mixture(self._forward, self._inputs.spread(image, *self._x), filters, *biases, mixed)
        self._outputs.gather(mixed, output, *self._y)

    def forward(self, image: Tensor, weight: Tensor, *rest: Tensor) -> None:
        self._convolve(image, self._mixed_filters(weight, self._forward), rest[:-1], rest[-1])

    def image_gradient(self, gradient: Tensor, weight: Tensor, found: Tensor) -> None:
        primitive, mixed = self._image_gradient, empty([_MIXTURES, self._lines, self._x[1]])
        filters = self._mixed_filters(weight, primitive)
        _each_mixture(primitive, self._outputs.spread(gradient, *self._y), filters, mixed)
        self._inputs.gather(mixed, found, *self._x)

    def weight_gradient(
        self, image: Tensor, gradient: Tensor, found: Tensor, *for_bias: Tensor
    ) -> None:
        primitive = self._weight_gradient
        size = primitive.floats_in(DIFF_WEIGHTS)
        mixed, rows = empty([_MIXTURES, size]), empty([_TAPS, size])
        biases = [empty([_MIXTURES, *tensor.shape]) for tensor in for_bias]
        given = self._inputs.spread(image, *self._x), self._outputs.spread(gradient, *self._y)
        _each_mixture(primitive, *given, mixed, *biases)
        _FILTER_ROWS.gather(mixed, rows, 1, size)
        unpack = primitive.packer(DIFF_WEIGHTS, self._filter_row, backwards=True)
        for row in range(_TAPS):
            unpack(Slice(rows, row * size), Slice(found, row * _TAPS))
        for tensor, every in zip(for_bias, biases, strict=True):
            onednn.view(tensor)[:] = onednn.view(every)[: tensor.shape[0]]

    def fused(
        self, is_scaled: bool, has_residual: bool, activation: Elementwise | None
    ) -> Callable[..., None]:
        key = is_scaled, has_residual, activation
        if key not in self._fused:
            y, channels = map(Layout.of_nhwc, (self.output_shape, (1, 1, 1, self.output_shape[3])))
            then = [Binary(onednn.ADD, channels)]
            if has_residual:
                then.append(Binary(onednn.ADD, y))
            finish = Primitive(
                "binary",
                [onednn.MULTIPLY, y, channels, y],
                {SRC: y, SRC_1: channels},
                {DST: y},
                [*then, activation] if activation else then,
            )
            self._fused[key] = functools.partial(self._finished, finish if is_scaled else None)
        return self._fused[key]

    def _finished(
        self, finish: Primitive | None, image: Tensor, filters: Tensor, *rest: Tensor
    ) -> None:
        self._convolve(image, filters, rest[: self._has_bias], rest[-1])
        if finish:
            finish(rest[-1], *rest[self._has_bias :])

    def packed(self, weight: Tensor, _: object) -> Tensor:
        return self._mixed_filters(onednn.dense(weight), self._forward)


def pays(image: Shape, weight: Shape, geometry: Geometry) -> bool:
    (count, rows, columns, channels), (stride, padding, dilation, groups) = image, geometry
    if (stride, padding, groups, weight[1:]) != ((1, 1), dilation, 1, (channels, _TAPS, _TAPS)):
        return False
    tiles, unpadded_taps = len(_first_rows(rows, dilation[0])), _TAPS * rows - 2 * dilation[0]
    fewest, for_a_row, uses = _LEAST_WITH_AVX512 if onednn.has(onednn.AVX512) else _LEAST_WITHOUT
    return (
        min(weight[:2]) >= max(fewest, for_a_row * rows)
        and count * tiles * columns >= uses
        and _MIXTURES * tiles <= _MOST_WORK * unpadded_taps
    )


def _fastest_plan(
    image: Shape, weight: Shape, geometry: Geometry, has_bias: bool, dtype: paddle.dtype
) -> Plan | MixedRows | products.Pointwise:
    if products.pays(image, weight, geometry):
        return products.Pointwise(image, weight, geometry, has_bias, dtype)
    # Bfloat16 has too few digits for mixed rows.
    kind = MixedRows if dtype == paddle.float32 and pays(image, weight, geometry) else Plan
    return kind(image, weight, geometry, has_bias, dtype)


fastest_plan = onednn.kept(_fastest_plan)
