"""Convolution of NHWC tensors through oneDNN, with gradients or fused with what follows it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle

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
    KernelError,
    Layout,
    Operands,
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


class Plan:
    """The passes of a convolution of one shape, each made when it is first needed."""

    def __init__(self, image: Shape, weight: Shape, geometry: Geometry, has_bias: bool) -> None:
        stride, padding, dilation, groups = geometry
        sides = [
            (image[1 + i] + 2 * padding[i] - dilation[i] * (weight[2 + i] - 1) - 1) // stride[i] + 1
            for i in (0, 1)
        ]
        if min(sides) < 1 or image[3] != weight[1] * groups:
            raise KernelError("the image does not fit the filter")
        self.output_shape = image[0], sides[0], sides[1], weight[0]
        self._x, self._y = Layout.of_nhwc(image), Layout.of_nhwc(self.output_shape)
        self._w = Layout.plain([groups, weight[0] // groups, *weight[1:]] if groups > 1 else weight)
        self._bias = Layout.plain(weight[:1]) if has_bias else None
        self._window = stride, tuple(step - 1 for step in dilation), padding, padding
        self._image, self._weight, self._geometry = image, weight, geometry
        self._fused: dict[object, Primitive] = {}

    def forward_for(
        self, weights: Layout | None, then: Sequence[Elementwise | Binary] = ()
    ) -> Primitive:
        """With None for their layout, the weights are packed. So too for the gradients."""
        shapes = self._x, self._w.free, self._bias, self._y
        return Primitive(
            "convolution_forward",
            [onednn.TRAINING, _DIRECT, *shapes, *self._window],
            {SRC: self._x, WEIGHTS: weights, **({BIAS: self._bias} if self._bias else {})},
            {DST: self._y},
            then,
        )

    @functools.cached_property
    def forward(self) -> Primitive:
        return self.forward_for(self._w)

    @functools.cached_property
    def image_gradient(self) -> Primitive:
        return self.image_gradient_for(self._w)

    def image_gradient_for(self, weights: Layout | None) -> Primitive:
        return Primitive(
            "convolution_backward_data",
            [_DIRECT, self._x, self._w.free, self._y, *self._window, self.forward],
            {DIFF_DST: self._y, WEIGHTS: weights},
            {DIFF_SRC: self._x},
        )

    @functools.cached_property
    def weight_gradient(self) -> Callable[..., None]:
        """Takes the image and the output's gradient, and fills those of the weight and any bias."""
        (stride, _, dilation, groups), (count, _, _, width) = self._geometry, self._weight
        is_plain = groups == count == self._image[3] > 1 and dilation == (1, 1) and not self._bias
        if is_plain and width > _WIDEST_DEPTHWISE >= stride[1]:
            return self._weight_gradient_in_strips
        return self.weight_gradient_for(self._w)

    def weight_gradient_for(self, weights: Layout | None) -> Primitive:
        return Primitive(
            "convolution_backward_weights",
            [_DIRECT, self._x, self._w.free, self._bias, self._y, *self._window, self.forward],
            {SRC: self._x, DIFF_DST: self._y},
            {DIFF_WEIGHTS: weights, **({DIFF_BIAS: self._bias} if self._bias else {})},
        )

    def _weight_gradient_in_strips(self, image: Any, gradient: Any, found: Any) -> None:
        """Each strip of the filter's columns is a narrow filter on a shifted, padded image."""
        (stride, (top, left), _, _), width = self._geometry, self._weight[3]
        span = (self.output_shape[2] - 1) * stride[1] + _WIDEST_DEPTHWISE
        count, rows, columns, channels = self._image
        shapes = (count, rows + 2 * top, span, channels), (*self._weight[:3], _WIDEST_DEPTHWISE)
        plan = plan_for(*shapes, self._geometry._replace(padding=(0, 0)), False)
        shifted, strip = map(onednn.empty, shapes)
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
            then = [Binary(onednn.MULTIPLY, channels), Binary(onednn.ADD, channels)] * is_scaled
            then += [Binary(onednn.ADD, self._y)] * has_residual
            self._fused[key] = self.forward_for(None, [*then, activation] if activation else then)
        return self._fused[key]

    def packed(self, weight: Any, primitive: Primitive) -> Any:
        primitive.packer(WEIGHTS, self._w)(dense(weight), copy := primitive.room_for(WEIGHTS))
        return copy


plan_for = onednn.kept(Plan)


def without_idle_taps(image: Shape, weight: Any, geometry: Geometry) -> tuple[Any, Geometry]:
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
    def forward(ctx: Any, plan: Plan, operands: Operands, _: list[Any]) -> Any:
        ctx.plan, ctx.wanted = plan, operands.wanted
        tensors, output = tuple(map(dense, operands.tensors)), onednn.empty(plan.output_shape)
        ctx.save_for_backward(*tensors)
        plan.forward(*tensors, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        image, weight, *_ = saved = ctx.saved_tensor()
        gradient, found = dense(gradient), [None] * len(saved)
        if any(ctx.wanted[1:]):
            found[1:] = [onednn.empty(tensor.shape) for tensor in saved[1:]]
            ctx.plan.weight_gradient(image, gradient, *found[1:])
        if ctx.wanted[0]:
            found[0] = onednn.empty(image.shape)
            ctx.plan.image_gradient(gradient, weight, found[0])
        return onednn.only_wanted(found, ctx.wanted)


def convolve(plan: Plan, image: Any, weight: Any, bias: Any | None) -> Any:
    operands = Operands(image, weight, bias)
    return _Convolution.apply(plan, operands, operands.trained)
