"""Layers that compute with their weights rounded to int8. The float ones go on learning."""

from typing import ClassVar

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.autograd import PyLayerContext

from paddlekit.nn.cpu import fusing, kernels, onednn
from paddlekit.nn.cpu.fusing import Map, run
from paddlekit.nn.layers import Conv2D, ConvNorm, Linear
from paddlekit.structures.int8 import WEIGHT_STEPS, weight_scales


class _RoundedWeight(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: PyLayerContext, weight: Tensor, axis: int) -> Tensor:
        if not weight.place.is_cpu_place():
            others = [n for n in range(weight.ndim) if n != axis]
            steps = (weight.abs().max(others, keepdim=True) / WEIGHT_STEPS).clip(1e-30)
            return (weight / steps).round() * steps
        # NumPy does this several times as fast as Paddle's CPU operators.
        weight, rounded = onednn.dense(weight), onednn.empty_like(weight)
        values, found = (onednn.view(tensor).reshape(weight.shape) for tensor in (weight, rounded))
        scales = weight_scales(values, axis)
        np.rint(np.divide(values, scales, out=found), out=found)
        found *= scales
        return rounded

    @staticmethod
    def backward(ctx: PyLayerContext, gradient: Tensor) -> Tensor:
        return gradient


class Rounded(nn.Layer):
    """A layer takes such a class in place of its `usual` one, and keeps all that it has."""

    usual: ClassVar[type[nn.Layer]]
    output_axis: ClassVar[int]

    def rounded_weight(self) -> Tensor:
        return _RoundedWeight.apply(self.weight, self.output_axis)

    def _twin(self) -> nn.Layer:
        """The usual layer with the rounded weight, so that every kernel serves as it is."""

        def make() -> nn.Layer:
            twin = object.__new__(self.usual)
            vars(twin).update(vars(self), weight=self.rounded_weight())
            return twin

        return fusing.made_once(self, make)

    def forward(self, x: Tensor) -> Tensor:
        return self._twin().forward(x)


class RoundedLinear(Rounded, Linear):
    usual, output_axis = Linear, 1


class RoundedConv2D(Rounded, Conv2D):
    usual, output_axis = Conv2D, 0

    def fused(self, x: Map) -> Map:
        return self._twin().fused(x)


class RoundedConvNorm(ConvNorm):
    """Its parts run one by one, with the roundings between them, and keep their channels last."""

    def fused(self, x: Map, *_: object) -> Map:
        y, norm, activation = run(self.conv, x), self.norm, self.activation
        kernel = kernels.ACTIVATIONS.get(activation) if fusing.is_plain(norm) else None
        is_usual = type(norm) is nn.BatchNorm2D and fusing.hooks_join_in(norm)
        if is_usual and y.is_nhwc and y.nhwc.shape[:3] != [1, 1, 1]:
            y = fusing.after_hooks(norm, Map(nhwc=kernels.normalise(y.nhwc, norm, None, kernel)))
            activation = None if kernel else activation
        else:
            y = run(norm, y)
        if isinstance(activation, nn.Layer):
            return run(activation, y)
        return y if activation is None else y.through(activation)
