"""Convolution of NHWC tensors through oneDNN, with gradients or fused with what follows it."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import paddle
from paddle import Tensor
from paddle.autograd import PyLayerContext

from paddlekit.nn.cpu import onednn
from paddlekit.nn.cpu.onednn import (
    BIAS,
    DIFF_BIAS,
    DIFF_DST,
    DIFF_SRC,
    DIFF_WEIGHTS,
    DST,
    SRC,
    WEIGHTS,
    Binary,
    Elementwise,
    Gradients,
    KernelError,
    Layout,
    Operands,
    PostOp,
    Primitive,
    Shape,
    dense,
)

_DIRECT = 1
_WIDEST_DEPTHWISE = 3  # past this, oneDNN finds a filter's gradient ten times as slowly


class Geometry(NamedTuple):
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    groups: int


class Passes(Protocol):
    """The three passes that train a linear layer. Each call fills its last tensors."""

    output_shape: Shape

    @property
    def forward(self) -> Callable[..., None]: ...

    @property
    def image_gradient(self) -> Callable[..., None]: ...

    @property
    def weight_gradient(self) -> Callable[..., None]: ...


class Plan:
    """The passes of a convolution of one shape, each made when it is first needed."""

    def __init__(
        self, image: Shape, weight: Shape, geometry: Geometry, has_bias: bool, dtype: paddle.dtype
    ) -> None:
        """`dtype` is that of the image and the output. The weight and the bias are float32."""
        stride, padding, dilation, groups = geometry
        sides = [
            (image[1 + i] + 2 * padding[i] - dilation[i] * (weight[2 + i] - 1) - 1) // stride[i] + 1
            for i in (0, 1)
        ]
        if min(sides) < 1 or image[3] != weight[1] * groups:
            raise KernelError("the image does not fit the filter")
        self.output_shape: Shape = image[0], sides[0], sides[1], weight[0]
        self._x, self._y = Layout.of_nhwc(image, dtype), Layout.of_nhwc(self.output_shape, dtype)
        self._w = Layout.plain([groups, weight[0] // groups, *weight[1:]] if groups > 1 else weight)
        self._bias = Layout.plain(weight[:1]) if has_bias else None
        self._window = stride, tuple(step - 1 for step in dilation), padding, padding
        self._image, self._weight, self._geometry = image, weight, geometry
        self._is_depthwise = groups == weight[0] == image[3] > 1
        self._fused: dict[object, Primitive] = {}

    def forward_for(self, weights: Layout | None, then: Sequence[PostOp] = ()) -> Primitive:
        """With None for their layout, the weights are packed. So too for the gradients."""
        shapes = self._x, self._w.free(self._x.dtype), self._bias, self._y
        return Primitive(
            "convolution_forward",
            [onednn.TRAINING, _DIRECT, *shapes, *self._window],
            {SRC: self._x, WEIGHTS: weights, **({BIAS: self._bias} if self._bias else {})},
            {DST: self._y},
            then,
        )

    @functools.cached_property
    def forward(self) -> Primitive:
        return self.forward_for(self._w._replace(dtype=self._x.dtype))

    @functools.cached_property
    def image_gradient(self) -> Primitive:
        return self.image_gradient_for(self._w._replace(dtype=self._x.dtype))

    def image_gradient_for(self, weights: Layout | None) -> Primitive:
        return Primitive(
            "convolution_backward_data",
            [_DIRECT, self._x, self._w.free(self._x.dtype), self._y, *self._window, self.forward],
            {DIFF_DST: self._y, WEIGHTS: weights},
            {DIFF_SRC: self._x},
            # In bfloat16, oneDNN's first choice for a strided depthwise filter is 20 times slower.
            preferred="jit_dw" if self._is_depthwise else "",
        )

    @functools.cached_property
    def weight_gradient(self) -> Callable[..., None]:
        """Takes the image and the output's gradient, and fills those of the weight and any bias."""
        (stride, _, dilation, _), width = self._geometry, self._weight[3]
        is_plain = self._is_depthwise and dilation == (1, 1) and not self._bias
        if is_plain and width > _WIDEST_DEPTHWISE >= stride[1]:
            return self._weight_gradient_in_strips
        return self.weight_gradient_for(self._w)

    def weight_gradient_for(self, weights: Layout | None) -> Primitive:
        return Primitive(
            "convolution_backward_weights",
            [_DIRECT, self._x, self._w.free(), self._bias, self._y, *self._window, self.forward],
            {SRC: self._x, DIFF_DST: self._y},
            {DIFF_WEIGHTS: weights, **({DIFF_BIAS: self._bias} if self._bias else {})},
        )

    def _weight_gradient_in_strips(self, image: Tensor, gradient: Tensor, found: Tensor) -> None:
        """Each strip of the filter's columns is a narrow filter on a shifted, padded image."""
        (stride, (top, left), _, _), width = self._geometry, self._weight[3]
        span = (self.output_shape[2] - 1) * stride[1] + _WIDEST_DEPTHWISE
        count, rows, columns, channels = self._image
        shapes = (count, rows + 2 * top, span, channels), (*self._weight[:3], _WIDEST_DEPTHWISE)
        plan = plan_for(*shapes, self._geometry._replace(padding=(0, 0)), False, image.dtype)
        shifted, strip = onednn.empty(shapes[0], image.dtype), onednn.empty(shapes[1])
        pixels, moved, whole, part = (
            onednn.view(tensor).reshape(tensor.shape) for tensor in (image, shifted, found, strip)
        )
        moved[:, :top] = moved[:, top + rows :] = 0
        moved = moved[:, top : top + rows]
        for start in np.arange(0, width, _WIDEST_DEPTHWISE).clip(max=width - _WIDEST_DEPTHWISE):
            offset = start - left
            first, end = (min(max(edge - offset, 0), span) for edge in (0, columns))
            moved[:, :, :first] = moved[:, :, end:] = 0
            moved[:, :, first:end] = pixels[:, :, first + offset : end + offset]
            plan.weight_gradient(shifted, gradient, strip)
            whole[..., start : start + _WIDEST_DEPTHWISE] = part

    def fused(
        self, is_scaled: bool, has_residual: bool, activation: Elementwise | None
    ) -> Primitive:
        """Takes the image, `packed` weights, any bias, a scale and shift, and a residual."""
        key = is_scaled, has_residual, activation
        if key not in self._fused:
            channels = Layout.of_nhwc((1, 1, 1, self.output_shape[3]))
            then: list[PostOp] = []
            if is_scaled:
                then += [Binary(onednn.MULTIPLY, channels), Binary(onednn.ADD, channels)]
            if has_residual:
                then.append(Binary(onednn.ADD, self._y))
            self._fused[key] = self.forward_for(None, [*then, activation] if activation else then)
        return self._fused[key]

    def packed(self, weight: Tensor, primitive: Callable[..., None]) -> Tensor:
        assert isinstance(primitive, Primitive)
        primitive.packer(WEIGHTS, self._w)(dense(weight), copy := primitive.room_for(WEIGHTS))
        return copy


plan_for = onednn.kept(Plan)


def without_idle_taps(image: Shape, weight: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:
    """On a small map, all but the centre of a widely dilated filter meets only padding.

    oneDNN has no fast kernel for that if it is depthwise, as DeepLab's are.
    """
    stride, padding, dilation, groups = geometry
    is_wide = padding == dilation and padding[0] >= image[1] and padding[1] >= image[2]
    if groups == 1 or not is_wide or weight.shape[2:] != [3, 3]:
        return weight, geometry
    centre = paddle.split(weight.flatten(2), [4, 1, 4], axis=2)[1].unsqueeze(3)
    return centre, Geometry(stride, (0, 0), (1, 1), groups)


class _Convolution(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: PyLayerContext, plan: Passes, operands: Operands, _: list[Tensor]) -> Tensor:
        ctx.plan, ctx.wanted = plan, operands.wanted
        image, weight, *bias = map(dense, operands.tensors)
        tensors = image, onednn.converted(weight, image.dtype), *bias
        output = onednn.empty(plan.output_shape, tensors[0].dtype)
        ctx.save_for_backward(*tensors)
        plan.forward(*tensors, output)
        return output

    @staticmethod
    def backward(ctx: PyLayerContext, gradient: Tensor) -> Gradients:
        image, weight, *_ = saved = ctx.saved_tensor()
        gradient = dense(gradient)
        found: list[Tensor | None] = [None] * len(saved)
        if any(ctx.wanted[1:]):
            found[1:] = [onednn.empty(tensor.shape) for tensor in saved[1:]]
            ctx.plan.weight_gradient(image, gradient, *found[1:])
        if ctx.wanted[0]:
            found[0] = onednn.empty_like(image)
            ctx.plan.image_gradient(gradient, weight, found[0])
        return onednn.only_wanted(found, ctx.wanted)


def convolve(plan: Passes, image: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    operands = Operands(image, weight, bias)
    return _Convolution.apply(plan, operands, operands.trained)
