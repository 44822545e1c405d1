"""ProbIoU (Llerena et al., 2021): how far two rotated boxes overlap, taken as Gaussians.

A Gaussian has no angle that could wrap, and no side that must be called the width. The same code
serves NumPy's arrays and Paddle's tensors.
"""

from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from paddlekit.structures import rotated

if TYPE_CHECKING:
    import paddle

Values: TypeAlias = "np.ndarray | paddle.Tensor"
_TINY = 1e-7


class Gaussian(NamedTuple):
    x: Values
    y: Values
    xx: Values
    yy: Values
    xy: Values
    determinant: Values


def shapes_of(corners: np.ndarray) -> np.ndarray:
    """Turn corners into [n, 6]: centre, long and short side, and cos and sin of twice the angle."""
    boxes = rotated.described(corners)
    doubled = np.radians(2 * boxes[:, 4])
    return np.column_stack([boxes[:, :4], np.cos(doubled), np.sin(doubled)]).astype(np.float32)


def gaussian(
    x: Values, y: Values, first: Values, second: Values, cos: Values, sin: Values
) -> Gaussian:
    """Give the Gaussian of points spread evenly over a box. (`cos`, `sin`) may have any length."""
    along, across = first * first / 12, second * second / 12
    mean, skew = (along + across) / 2, (along - across) / 2 / (cos * cos + sin * sin + _TINY) ** 0.5
    return Gaussian(x, y, mean + skew * cos, mean - skew * cos, skew * sin, along * across)


def distance(first: Gaussian, second: Gaussian, functions: ModuleType = np) -> Values:
    """Return the Hellinger distance, from 0 for equal boxes to 1.

    `functions` is NumPy or Paddle.
    """
    x, y = first.x - second.x, first.y - second.y
    xx, yy, xy = first.xx + second.xx, first.yy + second.yy, first.xy + second.xy
    joint = functions.clip(xx * yy - xy * xy, _TINY, None)
    apart = (yy * x * x + xx * y * y - 2 * xy * x * y) / joint / 4
    own = (first.determinant * second.determinant + _TINY) ** 0.5
    bhattacharyya = functions.clip(apart + functions.log(joint / own / 4) / 2, 0.0, 50.0)
    return (1 + 1e-5 - functions.exp(-bhattacharyya)) ** 0.5
