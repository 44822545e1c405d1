"""What lies between convolutions, for NHWC tensors, through oneDNN and with gradients."""

import functools

import paddle
from paddle import Tensor, nn
from paddle.autograd import PyLayerContext as Context

from paddlekit.nn.cpu import onednn
from paddlekit.nn.cpu.onednn import (
    DIFF_DST,
    DIFF_SCALE,
    DIFF_SHIFT,
    DIFF_SRC,
    DST,
    MEAN,
    SCALE,
    SHIFT,
    SRC,
    SRC_1,
    VARIANCE,
    WORKSPACE,
    Elementwise,
    Gradients,
    Layout,
    Operands,
    Primitive,
    Shape,
    dense,
    empty,
    empty_like,
)

RELU, LEAKY_RELU = Elementwise(0x20), Elementwise(0x20, 0.1)
RELU6, HARDSWISH, SWISH = (
    Elementwise(0x2F, 0.0, 6.0),
    Elementwise(0x34, 1 / 6, 0.5),
    Elementwise(0x2C, 1.0),
)
GELU, MISH = Elementwise(0x31), Elementwise(0x33)


def leaky_relu(x: Tensor) -> Tensor:
    return nn.functional.leaky_relu(x, LEAKY_RELU.alpha)


def mish(x: Tensor) -> Tensor:
    return x * nn.functional.softplus(x).tanh()


ACTIVATIONS: dict[object, Elementwise] = {
    nn.functional.relu: RELU,
    nn.functional.relu6: RELU6,
    nn.functional.hardswish: HARDSWISH,
    nn.functional.silu: SWISH,
    leaky_relu: LEAKY_RELU,
    mish: MISH,
}
"""The kernel that stands for each of Paddle's functions."""

# Their slope can be read from their output, so their input need not be kept.
_IN_PLACE = RELU, LEAKY_RELU, RELU6

_VECTOR = 16
MAX_POOL, MEAN_POOL = 0x1FF, 0x3FF
_STORED_STATISTICS, _WITH_RELU = 1, 8


_nhwc = functools.lru_cache(4096)(Layout.of_nhwc)


def _layout(x: Tensor) -> Layout:
    """Describes an NHWC tensor. One with fewer axes is taken for a single image."""
    return _nhwc((*[1] * (4 - x.ndim), *x.shape), x.dtype)


@onednn.kept
def _conversion(shape: Shape, old: paddle.dtype, axes: Shape, new: paddle.dtype) -> Primitive:
    target, strides = Layout.plain([shape[axis] for axis in axes], new), Layout.plain(shape).strides
    assert strides is not None
    return onednn.reorder(Layout(target.shape, tuple(strides[axis] for axis in axes), old), target)


def _converted(x: Tensor, axes: Shape, dtype: paddle.dtype) -> Tensor:
    shape = tuple(x.shape)
    output = empty([shape[axis] for axis in axes], dtype)
    _conversion(shape, x.dtype, axes, dtype)(dense(x), output)
    return output


class _Conversion(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Context, x: Tensor, axes: Shape, dtype: paddle.dtype) -> Tensor:
        ctx.undoing = tuple(map(axes.index, range(len(axes)))), x.dtype
        return _converted(x, axes, dtype)

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> Tensor:
        return _converted(gradient, *ctx.undoing)


def transpose(x: Tensor, axes: Shape, dtype: paddle.dtype) -> Tensor:
    """Reorders the axes and changes the number type, in one pass."""
    return _Conversion.apply(x, axes, dtype)


def cast(x: Tensor, dtype: paddle.dtype) -> Tensor:
    return x if x.dtype == dtype else transpose(x, tuple(range(x.ndim)), dtype)


@onednn.kept
def _binary(algorithm: int, x: Layout, y: Layout, *then: Elementwise) -> Primitive:
    return Primitive("binary", [algorithm, x, y, x], {SRC: x, SRC_1: y}, {DST: x}, then)


@onednn.kept
def _activation(x: Layout, kind: Elementwise) -> Primitive:
    arguments = [onednn.TRAINING, kind.algorithm, x, x, kind.alpha, kind.beta]
    return Primitive("eltwise_forward", arguments, {SRC: x}, {DST: x})


@onednn.kept
def _activation_gradient(x: Layout, kind: Elementwise) -> Primitive:
    arguments = [kind.algorithm, x, x, x, kind.alpha, kind.beta, _activation(x, kind)]
    return Primitive("eltwise_backward", arguments, {SRC: x, DIFF_DST: x}, {DIFF_SRC: x})


class _Activation(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Context, x: Tensor, kind: Elementwise) -> Tensor:
        ctx.kind = kind
        ctx.save_for_backward(x := dense(x))
        _activation(_layout(x), kind)(x, output := empty_like(x))
        return output

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> Tensor:
        (x,) = ctx.saved_tensor()
        _activation_gradient(_layout(x), ctx.kind)(x, dense(gradient), for_x := empty_like(x))
        return for_x


def activate(x: Tensor, kind: Elementwise) -> Tensor:
    return _Activation.apply(x, kind)


class _Addition(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Context, operands: Operands, _: list[Tensor]) -> Tensor:
        ctx.wanted, (x, y) = operands.wanted, map(dense, operands.tensors)
        _binary(onednn.ADD, _layout(x), _layout(y))(x, y, output := empty_like(x))
        return output

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> Gradients:
        # Paddle sums later gradients into the first that it gets, so the two must not be one.
        return onednn.only_wanted([gradient, gradient.clone()], ctx.wanted)


def add(x: Tensor, y: Tensor) -> Tensor:
    """Sums two tensors of one shape and type. Paddle can't add bfloat16 on a CPU."""
    operands = Operands(x, y)
    return _Addition.apply(operands, operands.trained)


class _Fork(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Context, x: Tensor) -> tuple[Tensor, Tensor]:
        # These are views. Paddle would take `x` itself, even detached, for a change in place.
        return paddle._C_ops.view_shape(x, x.shape), paddle._C_ops.view_shape(x, x.shape)

    @staticmethod
    def backward(ctx: Context, first: Tensor, second: Tensor) -> Tensor:
        layout, total = _layout(first), empty_like(first)
        _binary(onednn.ADD, layout, layout)(dense(first), dense(second), total)
        return total


def fork(x: Tensor) -> tuple[Tensor, Tensor]:
    """The same values for two users, whose gradients are then summed by oneDNN."""
    return _Fork.apply(x)


class _Concatenation(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Context, operands: Operands, _: list[Tensor]) -> Tensor:
        ctx.wanted, ctx.widths = operands.wanted, [part.shape[-1] for part in operands.tensors]
        return paddle.concat(operands.tensors, axis=-1)

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> Gradients:
        return onednn.only_wanted(paddle.split(gradient, ctx.widths, axis=-1), ctx.wanted)


def concatenate(parts: list[Tensor]) -> Tensor:
    """Joins the channels. Paddle's own operator has no gradient in bfloat16 on a CPU."""
    operands = Operands(*parts)
    return _Concatenation.apply(operands, operands.trained)


class _NormPlan:
    def __init__(self, x: Layout, epsilon: float, is_stored: bool, has_relu: bool) -> None:
        self._x, self._row = x, row = x, Layout.plain(x.shape[1:2])
        # In bfloat16, oneDNN has a fast kernel only for whole vectors of channels.
        self._own = own = x._replace(dtype=paddle.float32) if x.shape[1] % _VECTOR else x
        flags = onednn.SCALED_AND_SHIFTED | _STORED_STATISTICS * is_stored | _WITH_RELU * has_relu
        self._options, self._signs = (epsilon, flags), {WORKSPACE: None} if has_relu else {}
        self.forward = Primitive(
            "batch_normalization_forward",
            [onednn.TRAINING, own, own, *self._options],
            {SRC: x, SCALE: row, SHIFT: row, MEAN: None, VARIANCE: None, **self._signs},
            {DST: x},
        )

    @functools.cached_property
    def backward(self) -> Primitive:
        x, own, row = self._x, self._own, self._row
        return Primitive(
            "batch_normalization_backward",
            [onednn.BACKWARD, own, own, own, *self._options, self.forward],
            {DIFF_DST: x, SRC: x, SCALE: row, MEAN: row, VARIANCE: row, **self._signs},
            {DIFF_SRC: x, DIFF_SCALE: row, DIFF_SHIFT: row},
        )


_norm_plan = onednn.kept(_NormPlan)


def uses_stored_statistics(norm: nn.BatchNorm2D) -> bool:
    return not norm.training if norm._use_global_stats is None else norm._use_global_stats


class _Normalisation(paddle.autograd.PyLayer):
    @staticmethod
    def forward(
        ctx: Context,
        norm: nn.BatchNorm2D,
        activation: Elementwise | None,
        operands: Operands,
        _: list[Tensor],
    ) -> Tensor:
        ctx.wanted = operands.wanted
        x, scale, shift, *residual = map(dense, operands.tensors)
        layout, is_stored = _layout(x), uses_stored_statistics(norm)
        has_relu = activation == RELU and not residual
        ctx.plan = plan = _norm_plan(layout, float(norm._epsilon), is_stored, has_relu)
        ctx.activation = activation = None if has_relu else activation
        running = norm._mean, norm._variance
        statistics = running if is_stored else (empty_like(scale), empty_like(scale))
        signs = [plan.forward.room_for(WORKSPACE)] if has_relu else []
        output = summed = empty_like(x)
        plan.forward(x, scale, shift, *statistics, *signs, summed)
        if not is_stored:
            for old, new in zip(*(map(onednn.view, t) for t in (running, statistics)), strict=True):
                old += (new - old) * (1 - norm._momentum)
        if residual:
            _binary(onednn.ADD, layout, layout)(summed, *residual, summed)
        if activation:
            output = summed if activation in _IN_PLACE else empty_like(x)
            _activation(layout, activation)(summed, output)
        # Detached, or the output and its node in the graph would keep each other alive.
        ctx.save_for_backward(summed.detach() if activation else x, x, scale, *statistics, *signs)
        return output

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> Gradients:
        summed, x, *others = ctx.saved_tensor()
        gradient, has_residual, for_x = dense(gradient), len(ctx.wanted) > 3, empty_like(x)
        if ctx.activation:
            outer, gradient = gradient, empty_like(x) if has_residual else for_x
            _activation_gradient(_layout(x), ctx.activation)(summed, outer, gradient)
        found = [for_x, empty_like(others[0]), empty_like(others[0])]
        ctx.plan.backward(gradient, x, *others, *found)
        return onednn.only_wanted(found + [gradient] * has_residual, ctx.wanted)


def normalise(
    x: Tensor, norm: nn.BatchNorm2D, residual: Tensor | None, activation: Elementwise | None
) -> Tensor:
    """A BatchNorm2D layer, then the residual is added, then the activation."""
    operands = Operands(x, norm.weight, norm.bias, residual)
    return _Normalisation.apply(norm, activation, operands, operands.trained)


class _PoolPlan:
    def __init__(
        self,
        shape: Shape,
        dtype: paddle.dtype,
        kind: int,
        size: Shape,
        stride: Shape,
        padding: Shape,
    ) -> None:
        rows, columns = ((shape[1 + i] + 2 * padding[i] - size[i]) // stride[i] + 1 for i in (0, 1))
        self.input_shape, self.output_shape = shape, (shape[0], rows, columns, shape[3])
        x, y = self._x, self._y = _nhwc(shape, dtype), _nhwc(self.output_shape, dtype)
        self._arguments = [kind, x, y, stride, size, (0, 0), padding, padding]
        self.winners = {WORKSPACE: None} if kind == MAX_POOL else {}
        self.forward = Primitive(
            "pooling_forward",
            [onednn.TRAINING, *self._arguments],
            {SRC: x},
            {DST: y, **self.winners},
        )

    @functools.cached_property
    def backward(self) -> Primitive:
        return Primitive(
            "pooling_backward",
            [*self._arguments, self.forward],
            {DIFF_DST: self._y, **self.winners},
            {DIFF_SRC: self._x},
        )


_pool_plan = onednn.kept(_PoolPlan)


class _Pooling(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Context, x: Tensor, plan: _PoolPlan) -> Tensor:
        ctx.plan, ctx.winners = plan, [plan.forward.room_for(role) for role in plan.winners]
        plan.forward(dense(x), output := empty(plan.output_shape, x.dtype), *ctx.winners)
        return output

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> Tensor:
        ctx.plan.backward(
            dense(gradient), *ctx.winners, for_x := empty(ctx.plan.input_shape, gradient.dtype)
        )
        return for_x


def max_pool(x: Tensor, size: Shape, stride: Shape, padding: Shape) -> Tensor:
    return _Pooling.apply(x, _pool_plan(tuple(x.shape), x.dtype, MAX_POOL, size, stride, padding))


def _averaging(x: Tensor) -> _PoolPlan:
    shape = tuple(x.shape)
    return _pool_plan(shape, x.dtype, MEAN_POOL, shape[1:3], (1, 1), (0, 0))


def average(x: Tensor) -> Tensor:
    """[N, H, W, C] to [N, 1, 1, C]."""
    return _Pooling.apply(x, _averaging(x))


class _Gating(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Context, operands: Operands, _: list[Tensor]) -> Tensor:
        x, gate = map(dense, operands.tensors)
        ctx.wanted, output = operands.wanted, empty_like(x)
        ctx.save_for_backward(x, gate)
        _binary(onednn.MULTIPLY, _layout(x), _layout(gate))(x, gate, output)
        return output

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> Gradients:
        (x, gate), gradient = ctx.saved_tensor(), dense(gradient)
        layout, for_x, for_gate = _layout(x), empty_like(x), empty_like(gate)
        mean_to_sum = Elementwise(onednn.LINEAR, float(x.shape[1] * x.shape[2]))
        _binary(onednn.MULTIPLY, layout, layout, mean_to_sum)(gradient, x, for_x)
        _averaging(x).forward(for_x, for_gate)
        _binary(onednn.MULTIPLY, layout, _layout(gate))(gradient, gate, for_x)
        return onednn.only_wanted([for_x, for_gate], ctx.wanted)


def gated(x: Tensor, gate: Tensor) -> Tensor:
    """[N, H, W, C] times [N, 1, 1, C]."""
    operands = Operands(x, gate)
    return _Gating.apply(operands, operands.trained)
