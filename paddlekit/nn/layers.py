"""Building blocks that the model families share."""

import math
from collections.abc import Callable

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional
from paddle.vision.ops import deform_conv2d

from paddlekit.nn.cpu import fusing, kernels, layer_norm, resizing
from paddlekit.nn.cpu.fusing import Map, run

Activation = Callable[[paddle.Tensor], paddle.Tensor]

leaky_relu = kernels.leaky_relu

_LEAST_DENSE_SIDE = 64


class Conv2D(nn.Conv2D):
    """Paddle's layer, faster on a CPU in eager mode. Compiled programs get Paddle's operator."""

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        if paddle.in_dynamic_mode() and fusing.applies(x):
            return self.fused(Map(x)).nchw
        return nn.Conv2D.forward(self, x)

    def fused(self, x: Map) -> Map:
        return fusing.convolve(self, x) or Map(nn.Conv2D.forward(self, x.nchw))


class Linear(nn.Linear):
    """Paddle's layer, faster on a CPU in eager mode.

    A narrow one is left to Paddle. It is quick anyway, and most often it gives classes' scores or
    boxes, which should keep the digits of float32.
    """

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        if paddle.in_dynamic_mode() and self._suits_kernel(x):
            return kernels.cast(fusing.linear(self, x), paddle.float32)
        return nn.Linear.forward(self, x)

    def _suits_kernel(self, x: paddle.Tensor) -> bool:
        (inputs, outputs), shape = self.weight.shape, x.shape
        is_large = min(inputs, outputs, math.prod(shape[:-1])) >= _LEAST_DENSE_SIDE
        return (
            is_large and shape[-1] == inputs and len(shape) <= 4 and fusing.applies(x, len(shape))
        )


class LayerNorm(nn.LayerNorm):
    """Paddle's layer, faster on a CPU in eager mode."""

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        if paddle.in_dynamic_mode() and self._suits_kernel(x):
            return layer_norm.normalise(x, self.weight, self.bias, float(self._epsilon))
        return nn.LayerNorm.forward(self, x)

    def _suits_kernel(self, x: paddle.Tensor) -> bool:
        is_usual = self.weight is not None and self.bias is not None
        return is_usual and self._normalized_shape == x.shape[-1:] and fusing.applies(x, x.ndim)


def use_tuned_layers(network: nn.Layer) -> None:
    """Swap Paddle's layers in a network for the fast ones. Its parameters stay the same."""
    tuned = {nn.Conv2D: Conv2D, nn.Linear: Linear, nn.LayerNorm: LayerNorm}
    for layer in network.sublayers(include_self=True):
        layer.__class__ = tuned.get(type(layer), type(layer))


class Series(nn.Sequential):
    """Its layers hand on their maps with the channels last, where that is faster."""

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        if paddle.in_dynamic_mode() and fusing.applies(x):
            return self.fused(Map(x)).nchw
        return nn.Sequential.forward(self, x)

    def fused(self, x: Map) -> Map:
        for layer in self._sub_layers.values():
            x = run(layer, x)
        return x


class DeformableConv(nn.Layer):
    """A 3x3 convolution that learns where to sample, and how much (Zhu et al., 2019)."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        shape = [out_channels, in_channels, 3, 3]
        self.weight = self.create_parameter(shape, nn.initializer.KaimingNormal())
        self.offsets = Conv2D(in_channels, 27, 3, stride, 1, weight_attr=nn.initializer.Constant())

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        shifts, gates = paddle.split(self.offsets(x), [18, 9], axis=1)
        gates = functional.sigmoid(gates)
        if self.training or paddle.in_dynamic_mode():
            return deform_conv2d(x, shifts, self.weight, None, self.stride, 1, mask=gates)
        return self._by_sampling(x, shifts, gates)

    def _by_sampling(
        self, x: paddle.Tensor, shifts: paddle.Tensor, gates: paddle.Tensor
    ) -> paddle.Tensor:
        """The same for exports: ONNX's own operator needs opset 19, and few runtimes have it."""
        rows, columns = shifts.shape[2], shifts.shape[3]
        down, right = paddle.unbind(shifts.reshape([0, 9, 2, rows, columns]), axis=2)
        taps = np.indices((3, 3), np.float32).reshape(2, 9, 1, 1) - 1
        row = paddle.arange(rows).astype("float32").unsqueeze(1) * self.stride
        column = paddle.arange(columns).astype("float32") * self.stride
        places = [right + column + paddle.assign(taps[1]), down + row + paddle.assign(taps[0])]
        size = paddle.flip(paddle.shape(x)[2:], 0).astype("float32")
        grid = (paddle.stack(places, axis=-1).flatten(1, 2) * 2 + 1) / size - 1
        sampled = functional.grid_sample(x, grid, align_corners=False) * gates.flatten(
            1, 2
        ).unsqueeze(1)
        filters = self.weight.reshape([self.weight.shape[0], -1, 1, 1])
        return functional.conv2d(sampled.reshape([0, filters.shape[1], rows, columns]), filters)


class ConvNorm(nn.Layer):
    """Convolution with 'same' padding, BatchNorm and an optional activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        *,
        groups: int = 1,
        activation: Activation | None = None,
        dilation: int = 1,
        epsilon: float = 1e-5,
    ) -> None:
        super().__init__()
        self.conv = Conv2D(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding=(kernel_size - 1) // 2 * dilation,
            dilation=dilation,
            groups=groups,
            bias_attr=False,
        )
        self.norm = nn.BatchNorm2D(out_channels, epsilon=epsilon)
        self.activation, self.stride, self.out_channels = activation, stride, out_channels

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        if paddle.in_dynamic_mode() and fusing.applies(x):
            return self.fused(Map(x)).nchw
        x = self.norm(self.conv(x))
        return x if self.activation is None else self.activation(x)

    def fused(self, x: Map, residual: Map | None = None, then: Activation | None = None) -> Map:
        """A layer with no activation of its own may add a `residual`, and `then` apply one."""
        conv, norm, activation = self.conv, self.norm, self.activation or then
        kernel, is_layer = kernels.ACTIVATIONS.get(activation), isinstance(activation, nn.Layer)
        is_usual = (
            type(conv) is Conv2D
            and type(norm) is nn.BatchNorm2D
            and (activation is None or kernel or is_layer)
        )
        is_usual = is_usual and fusing.is_plain(conv) and fusing.is_plain(norm)
        if is_usual and (found := fusing.convolve(conv, x, norm, residual, kernel)):
            return run(activation, found) if is_layer else found
        y = run(norm, run(conv, x)).nchw
        y = y if residual is None else y + residual.nchw
        return Map(y if activation is None else activation(y))


def run_and_add(layer: nn.Layer, x: Map, residual: Map, then: Activation | None = None) -> Map:
    """`then(layer(x) + residual)`, in one pass if the layer ends in a bare ConvNorm."""
    if type(layer) is nn.Sequential and fusing.is_plain(layer):
        *early, layer = layer._sub_layers.values()
        for child in early:
            x = run(child, x)
    if type(layer) is ConvNorm and layer.activation is None and fusing.is_plain(layer):
        return layer.fused(x, residual, then)
    total = run(layer, x) + residual
    return total if then is None else total.through(then)


class GroupNormConv(nn.Layer):
    """Convolution, GroupNorm and ReLU, for heads that several levels share."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        bias: bool = True,
        least_group: int = 8,
    ) -> None:
        super().__init__()
        start = {
            "weight_attr": nn.initializer.Normal(std=0.01),
            "bias_attr": None if bias else False,
        }
        self.conv = Conv2D(in_channels, out_channels, kernel_size, 1, kernel_size // 2, **start)
        self.norm = nn.GroupNorm(min(32, out_channels // least_group), out_channels)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return functional.relu(self.norm(self.conv(x)))


def resized_to(
    x: paddle.Tensor, other: paddle.Tensor, align_corners: bool = False
) -> paddle.Tensor:
    """Bilinearly, to the rows and columns of `other`."""
    size = [other.shape[2], other.shape[3]]
    if paddle.in_dynamic_mode() and fusing.applies(x) and resizing.suits(x, x.shape[2:]):
        return resizing.resized(Map(x), size, align_corners).nchw
    return functional.interpolate(x, size=size, mode="bilinear", align_corners=align_corners)


def global_average(x: paddle.Tensor) -> paddle.Tensor:
    """[N, C, H, W] to [N, C, 1, 1]. Pooling is much faster than `mean` on a CPU."""
    return functional.adaptive_avg_pool2d(x, 1)


def pad_as_tensorflow(network: nn.Layer) -> None:
    """As in some of PaddleSeg's networks, strided convolutions pad right and bottom first."""
    for layer in network.sublayers(include_self=True):
        if isinstance(layer, nn.Conv2D) and layer._stride[0] > 1:
            layer._padding, layer._padding_algorithm = "SAME", "SAME"
            layer._updated_padding = [0, 0]


class SqueezeExcite(nn.Layer):
    """Channel attention. The gate's default slope is that of Paddle's MobileNetV3 checkpoints."""

    def __init__(self, channels: int, reduction: int = 4, slope: float = 0.2) -> None:
        super().__init__()
        self.slope = slope
        self.reduce = Conv2D(channels, channels // reduction, 1)
        self.expand = Conv2D(channels // reduction, channels, 1)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        gate = self.expand(functional.relu(self.reduce(global_average(x))))
        return x * self._squashed(gate)

    def fused(self, x: Map) -> Map:
        x, pooled = x.forked()
        reduced = run(self.reduce, Map(nhwc=kernels.average(pooled.nhwc))).through(functional.relu)
        gate = run(self.expand, reduced).through(self._squashed)
        return Map(nhwc=kernels.gated(x.nhwc, gate.nhwc))

    def _squashed(self, gate: paddle.Tensor) -> paddle.Tensor:
        return functional.hardsigmoid(gate, slope=self.slope, offset=0.5)


class SeparableConv(nn.Layer):
    """Filter each channel, then mix them."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int,
        activation: Activation,
        squeeze: bool = False,
    ) -> None:
        super().__init__()
        self.depthwise = ConvNorm(
            in_channels, in_channels, kernel_size, stride, groups=in_channels, activation=activation
        )
        self.attention = SqueezeExcite(in_channels, slope=1 / 6) if squeeze else nn.Identity()
        self.pointwise = ConvNorm(in_channels, out_channels, 1, activation=activation)
        self.stride, self.out_channels = stride, out_channels

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.pointwise(self.attention(self.depthwise(x)))

    def fused(self, x: Map) -> Map:
        return run(self.pointwise, run(self.attention, run(self.depthwise, x)))


class InvertedResidual(nn.Layer):
    """The MobileNet block: widen, filter each channel, narrow."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int,
        activation: Activation,
        squeeze: bool = False,
    ) -> None:
        super().__init__()
        hidden = hidden_channels
        self.expand = ConvNorm(in_channels, hidden, 1, activation=activation)
        self.depthwise = ConvNorm(
            hidden, hidden, kernel_size, stride, groups=hidden, activation=activation
        )
        self.attention = SqueezeExcite(hidden) if squeeze else nn.Identity()
        self.project = ConvNorm(hidden, out_channels, 1)
        self.stride, self.out_channels = stride, out_channels
        self.residual = stride == 1 and in_channels == out_channels

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        y = self.project(self.attention(self.depthwise(self.expand(x))))
        return x + y if self.residual else y

    def fused(self, x: Map) -> Map:
        x, skipped = x.forked() if self.residual else (x, x)
        y = run(self.attention, run(self.depthwise, run(self.expand, x)))
        return run_and_add(self.project, y, skipped) if self.residual else run(self.project, y)
