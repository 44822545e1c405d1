"""LayerNorm over the last axis and its gradient, through oneDNN, in float32."""

import functools
import math

import paddle
from paddle import Tensor
from paddle.autograd import PyLayerContext

from paddlekit.nn.cpu import onednn
from paddlekit.nn.cpu.onednn import (
    DIFF_DST,
    DIFF_SCALE,
    DIFF_SHIFT,
    DIFF_SRC,
    DST,
    MEAN,
    SCALE,
    SCALED_AND_SHIFTED,
    SHIFT,
    SRC,
    VARIANCE,
    Gradients,
    Layout,
    Operands,
    Primitive,
    empty_like,
)


class _Plan:
    def __init__(self, rows: int, width: int, epsilon: float) -> None:
        self._x = x = Layout.plain((rows, width))
        self._options = Layout.plain((rows,)), epsilon, SCALED_AND_SHIFTED
        self.forward = Primitive(
            "layer_normalization_forward",
            [onednn.TRAINING, x, x, *self._options],
            dict.fromkeys([SRC, SCALE, SHIFT]),
            dict.fromkeys([MEAN, VARIANCE, DST]),
        )

    @functools.cached_property
    def backward(self) -> Primitive:
        return Primitive(
            "layer_normalization_backward",
            [onednn.BACKWARD, *[self._x] * 3, *self._options, self.forward],
            dict.fromkeys([DIFF_DST, SRC, SCALE, SHIFT, MEAN, VARIANCE]),
            dict.fromkeys([DIFF_SRC, DIFF_SCALE, DIFF_SHIFT]),
        )


_plan_for = onednn.kept(_Plan)


class _Normalisation(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: PyLayerContext, epsilon: float, operands: Operands, _: list[Tensor]) -> Tensor:
        x, scale, shift = map(onednn.dense, operands.tensors)
        rows = math.prod(x.shape[:-1])
        ctx.wanted, ctx.plan = operands.wanted, _plan_for(rows, x.shape[-1], epsilon)
        statistics = onednn.empty([rows]), onednn.empty([rows])
        ctx.plan.forward(x, scale, shift, *statistics, output := empty_like(x))
        ctx.save_for_backward(x, scale, shift, *statistics)
        return output

    @staticmethod
    def backward(ctx: PyLayerContext, gradient: Tensor) -> Gradients:
        x, scale, *_ = saved = ctx.saved_tensor()
        found = [empty_like(x), empty_like(scale), empty_like(scale)]
        ctx.plan.backward(onednn.dense(gradient), *saved, *found)
        return onednn.only_wanted(found, ctx.wanted)


def normalise(x: Tensor, scale: Tensor, shift: Tensor, epsilon: float) -> Tensor:
    operands = Operands(x, scale, shift)
    return _Normalisation.apply(epsilon, operands, operands.trained)
