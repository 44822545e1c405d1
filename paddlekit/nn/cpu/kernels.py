"""What lies between convolutions, for NHWC tensors, through oneDNN and with gradients."""

import functools
from typing import Any

import paddle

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
    Layout,
    Operands,
    Primitive,
    Shape,
    dense,
    empty,
)

RELU, LEAKY_RELU = Elementwise(0x20), Elementwise(0x20, 0.1)
RELU6, HARDSWISH, SWISH = (
    Elementwise(0x2F, 0.0, 6.0),
    Elementwise(0x34, 1 / 6, 0.5),
    Elementwise(0x2C, 1.0),
)
# Their slope can be read from their output, so their input need not be kept.
_IN_PLACE = RELU, LEAKY_RELU, RELU6

MAX_POOL, MEAN_POOL = 0x1FF, 0x3FF
_STORED_STATISTICS, _SCALED_AND_SHIFTED, _WITH_RELU = 1, 2 | 4, 8


@onednn.kept
def _reorder(source: Layout, target: Layout) -> Primitive:
    return Primitive("reorder", [source, target], {SRC: None}, {DST: None})


def _transposed(x: Any, to_last: bool) -> Any:
    n, a, b, c = x.shape
    shape = (n, b, c, a) if to_last else (n, c, a, b)
    last = Layout.of_nhwc(shape if to_last else (n, a, b, c))
    first, output = Layout.plain(last.shape), empty(shape)
    _reorder(*((first, last) if to_last else (last, first)))(dense(x), output)
    return output


class Transposition(paddle.autograd.PyLayer):
    """From NCHW to NHWC, or back."""

    @staticmethod
    def forward(ctx: Any, x: Any, to_last: bool) -> Any:
        ctx.to_last = to_last
        return _transposed(x, to_last)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return _transposed(gradient, not ctx.to_last)


@onednn.kept
def _binary(algorithm: int, shape: Shape, other: Shape, *then: Elementwise) -> Primitive:
    x, y = Layout.of_nhwc(shape), Layout.of_nhwc(other)
    return Primitive("binary", [algorithm, x, y, x], {SRC: x, SRC_1: y}, {DST: x}, then)


@onednn.kept
def _activation(shape: Shape, kind: Elementwise) -> Primitive:
    x = Layout.of_nhwc(shape)
    arguments = [onednn.TRAINING, kind.algorithm, x, x, kind.alpha, kind.beta]
    return Primitive("eltwise_forward", arguments, {SRC: x}, {DST: x})


@onednn.kept
def _activation_gradient(shape: Shape, kind: Elementwise) -> Primitive:
    x = Layout.of_nhwc(shape)
    arguments = [kind.algorithm, x, x, x, kind.alpha, kind.beta, _activation(shape, kind)]
    return Primitive("eltwise_backward", arguments, {SRC: x, DIFF_DST: x}, {DIFF_SRC: x})


class _NormPlan:
    def __init__(self, shape: Shape, epsilon: float, is_stored: bool, has_relu: bool) -> None:
        self._x, self._row = x, row = Layout.of_nhwc(shape), Layout.plain(shape[3:])
        flags = _SCALED_AND_SHIFTED | _STORED_STATISTICS * is_stored | _WITH_RELU * has_relu
        self._options, self._signs = (epsilon, flags), {WORKSPACE: None} if has_relu else {}
        self.forward = Primitive(
            "batch_normalization_forward",
            [onednn.TRAINING, x, x, *self._options],
            {SRC: x, SCALE: row, SHIFT: row, MEAN: None, VARIANCE: None, **self._signs},
            {DST: x},
        )

    @functools.cached_property
    def backward(self) -> Primitive:
        x, row = self._x, self._row
        return Primitive(
            "batch_normalization_backward",
            [onednn.BACKWARD, x, x, x, *self._options, self.forward],
            {DIFF_DST: x, SRC: x, SCALE: row, MEAN: row, VARIANCE: row, **self._signs},
            {DIFF_SRC: x, DIFF_SCALE: row, DIFF_SHIFT: row},
        )


_norm_plan = onednn.kept(_NormPlan)


def uses_stored_statistics(norm: Any) -> bool:
    return not norm.training if norm._use_global_stats is None else norm._use_global_stats


class _Normalisation(paddle.autograd.PyLayer):
    @staticmethod
    def forward(
        ctx: Any, norm: Any, activation: Elementwise | None, operands: Operands, _: list[Any]
    ) -> Any:
        ctx.wanted = operands.wanted
        x, scale, shift, *residual = map(dense, operands.tensors)
        shape, is_stored = tuple(x.shape), uses_stored_statistics(norm)
        has_relu = activation == RELU and not residual
        ctx.plan = plan = _norm_plan(shape, float(norm._epsilon), is_stored, has_relu)
        ctx.activation = activation = None if has_relu else activation
        running = norm._mean, norm._variance
        statistics = running if is_stored else (empty(shape[3:]), empty(shape[3:]))
        signs = [plan.forward.room_for(WORKSPACE)] if has_relu else []
        output = summed = empty(shape)
        plan.forward(x, scale, shift, *statistics, *signs, summed)
        if not is_stored:
            for old, new in zip(*(map(onednn.view, t) for t in (running, statistics)), strict=True):
                old += (new - old) * (1 - norm._momentum)
        if residual:
            _binary(onednn.ADD, shape, shape)(summed, *residual, summed)
        if activation:
            output = summed if activation in _IN_PLACE else empty(shape)
            _activation(shape, activation)(summed, output)
        # Detached, or the output and its node in the graph would keep each other alive.
        ctx.save_for_backward(summed.detach() if activation else x, x, scale, *statistics, *signs)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        summed, x, *others = ctx.saved_tensor()
        shape, gradient, has_residual = tuple(x.shape), dense(gradient), len(ctx.wanted) > 3
        for_x = empty(shape)
        if ctx.activation:
            outer, gradient = gradient, empty(shape) if has_residual else for_x
            _activation_gradient(shape, ctx.activation)(summed, outer, gradient)
        found = [for_x, empty(shape[3:]), empty(shape[3:])]
        ctx.plan.backward(gradient, x, *others, *found)
        return onednn.only_wanted(found + [gradient] * has_residual, ctx.wanted)


def normalise(x: Any, norm: Any, residual: Any | None, activation: Elementwise | None) -> Any:
    """A BatchNorm2D layer, then the residual is added, then the activation."""
    operands = Operands(x, norm.weight, norm.bias, residual)
    return _Normalisation.apply(norm, activation, operands, operands.trained)


class _PoolPlan:
    def __init__(self, shape: Shape, kind: int, size: Shape, stride: Shape, padding: Shape) -> None:
        rows, columns = ((shape[1 + i] + 2 * padding[i] - size[i]) // stride[i] + 1 for i in (0, 1))
        self.input_shape, self.output_shape = shape, (shape[0], rows, columns, shape[3])
        x, y = self._x, self._y = Layout.of_nhwc(shape), Layout.of_nhwc(self.output_shape)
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
    def forward(ctx: Any, x: Any, plan: _PoolPlan) -> Any:
        ctx.plan, ctx.winners = plan, [plan.forward.room_for(role) for role in plan.winners]
        plan.forward(dense(x), output := empty(plan.output_shape), *ctx.winners)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        ctx.plan.backward(dense(gradient), *ctx.winners, for_x := empty(ctx.plan.input_shape))
        return for_x


def max_pool(x: Any, size: Shape, stride: Shape, padding: Shape) -> Any:
    return _Pooling.apply(x, _pool_plan(tuple(x.shape), MAX_POOL, size, stride, padding))


def _averaging(shape: Shape) -> _PoolPlan:
    return _pool_plan(shape, MEAN_POOL, shape[1:3], (1, 1), (0, 0))


def average(x: Any) -> Any:
    """[N, H, W, C] to [N, 1, 1, C]."""
    return _Pooling.apply(x, _averaging(tuple(x.shape)))


class _Gating(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, operands: Operands, _: list[Any]) -> Any:
        x, gate = map(dense, operands.tensors)
        ctx.wanted, output = operands.wanted, empty(x.shape)
        ctx.save_for_backward(x, gate)
        _binary(onednn.MULTIPLY, tuple(x.shape), tuple(gate.shape))(x, gate, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        (x, gate), gradient = ctx.saved_tensor(), dense(gradient)
        shape, for_x, for_gate = tuple(x.shape), empty(x.shape), empty(gate.shape)
        _binary(onednn.MULTIPLY, shape, shape)(gradient, x, for_x)
        _averaging(shape).forward(for_x, for_gate)
        onednn.view(for_gate)[:] *= shape[1] * shape[2]
        _binary(onednn.MULTIPLY, shape, tuple(gate.shape))(gradient, gate, for_x)
        return onednn.only_wanted([for_x, for_gate], ctx.wanted)


def gated(x: Any, gate: Any) -> Any:
    """[N, H, W, C] times [N, 1, 1, C]."""
    operands = Operands(x, gate)
    return _Gating.apply(operands, operands.trained)
