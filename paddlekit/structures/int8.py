"""The values that int8 can hold. Quantization-aware training and its export share them."""

import math
from typing import NamedTuple

import numpy as np
from typing_extensions import Self

STEPS = 255
WEIGHT_STEPS = 64
"""Each way from zero. A whole byte's 127 would overflow AVX2's sums."""
LEAST_INT8_SHARE = 0.5
"""Of the weights. With less, it would be an int8 model only in name."""
SMALL_LAST_LAYERS = 0.05
"""Last layers with a smaller share of the weights than this stay in float."""

_LEAST_SPAN = 1e-6
_LEAST_SCALE = 1e-30
# An export finds each grid by its bounds, so they must not be round, as ReLU6's are.
_NOT_ROUND = 1 - 2**-12


class Grid(NamedTuple):
    """An activation's 256 values, which are `scale * (byte - zero_point)`."""

    scale: float
    zero_point: int

    @classmethod
    def covering(cls, low: float, high: float) -> Self:
        """Zero is always one of the values, and the lowest is at most `low`."""
        low, high = min(low, 0.0), max(high, 0.0)
        scale = max(high - low, _LEAST_SPAN) / STEPS * _NOT_ROUND
        return cls(scale, min(math.ceil(-low / scale), STEPS))

    @classmethod
    def of_each_input(cls, low: float, high: float) -> Self:
        """The grid that ONNX's DynamicQuantizeLinear takes for a tensor with those extremes."""
        low, high = min(low, 0.0), max(high, 0.0)
        scale = max(high - low, _LEAST_SPAN) / STEPS
        return cls(scale, round(-low / scale))

    @property
    def bounds(self) -> tuple[float, float]:
        return -self.zero_point * self.scale, (STEPS - self.zero_point) * self.scale


def weight_scales(weight: np.ndarray, axis: int) -> np.ndarray:
    """A step for each output channel along `axis`, in a shape that broadcasts.

    Each is in proportion to its channel. A weight therefore rounds to the same whole number before
    and after a BatchNorm is folded into it, but for the sign.
    """
    others = tuple(n for n in range(weight.ndim) if n != axis)
    largest = np.abs(weight).max(others, keepdims=True)
    return np.maximum(largest / np.float32(WEIGHT_STEPS), np.float32(_LEAST_SCALE))
