"""Convolutions that train as two branches and run as one (Ding et al., 2021)."""

import numpy as np
import paddle
from paddle import nn
from paddle.nn.functional import silu

from paddlekit.nn.cpu.fusing import Map, run
from paddlekit.nn.layers import Conv2D, ConvNorm, run_and_add


class BranchedConv(nn.Layer):
    """A 3x3 and a 1x1 convolution, added. With `has_gain`, the second has a learned weight."""

    def __init__(self, channels: int, has_gain: bool = False) -> None:
        super().__init__()
        self.wide, self.narrow = ConvNorm(channels, channels, 3), ConvNorm(channels, channels, 1)
        self.gain = self.create_parameter([1], nn.initializer.Constant(1)) if has_gain else None

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return silu(self.wide(x) + self._weighted(self.narrow(x)))

    def fused(self, x: Map) -> Map:
        x, other = x.forked()
        return run_and_add(self.wide, x, run(self.narrow, other).through(self._weighted), silu)

    def _weighted(self, x: paddle.Tensor) -> paddle.Tensor:
        return x if self.gain is None else x * self.gain

    def merged(self) -> nn.Layer:
        """One convolution that gives the same in test mode."""
        (filters, shift), (centres, centre_shift) = _folded(self.wide), _folded(self.narrow)
        gain = 1.0 if self.gain is None else self.gain.item()
        filters[..., 1, 1] += centres[..., 0, 0] * gain
        conv = Conv2D(
            filters.shape[1],
            len(filters),
            3,
            padding=1,
            weight_attr=nn.initializer.Assign(filters),
            bias_attr=nn.initializer.Assign(shift + centre_shift * gain),
        )
        return nn.Sequential(conv, nn.Silu())


def _folded(layer: ConvNorm) -> tuple[np.ndarray, np.ndarray]:
    """The filters and biases that do the work of a convolution and its BatchNorm."""
    norm = layer.norm
    scale = norm.weight.numpy() / np.sqrt(norm._variance.numpy() + np.float32(norm._epsilon))
    filters = layer.conv.weight.numpy() * scale[:, None, None, None]
    return filters, norm.bias.numpy() - norm._mean.numpy() * scale


def has_branches(network: nn.Layer) -> bool:
    return any(isinstance(layer, BranchedConv) for layer in network.sublayers())


def merge_branches(network: nn.Layer) -> None:
    """In place. The network can then no longer be trained as before, nor saved."""
    for parent in network.sublayers(include_self=True):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, BranchedConv):
                parent.add_sublayer(name, layer.merged())
