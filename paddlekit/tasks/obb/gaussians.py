"""ProbIoU (Llerena et al., 2021): how far two rotated boxes overlap, taken as Gaussians.

A Gaussian has no angle that could wrap, and no side that must be called the width. The same code
serves NumPy's arrays and Paddle's tensors.
"""

from typing import Any, NamedTuple

import numpy as np

from paddlekit.structures import rotated

_TINY = 1e-7


class Gaussian(NamedTuple):
    x: Any
    y: Any
    xx: Any
    yy: Any
    xy: Any
    determinant: Any


def shapes_of(corners: np.ndarray) -> np.ndarray:
    """[n, 6], as the networks give them, with the long side first."""
    boxes = rotated.described(corners)
    doubled = np.radians(2 * boxes[:, 4])
    return np.column_stack([boxes[:, :4], np.cos(doubled), np.sin(doubled)]).astype(np.float32)


def gaussian(x: Any, y: Any, first: Any, second: Any, cos: Any, sin: Any) -> Gaussian:
    """With the variance of points spread evenly over the box. `cos` and `sin` need not be unit."""
    along, across = first * first / 12, second * second / 12
    mean, skew = (along + across) / 2, (along - across) / 2 / (cos * cos + sin * sin + _TINY) ** 0.5
    return Gaussian(x, y, mean + skew * cos, mean - skew * cos, skew * sin, along * across)


def distance(first: Gaussian, second: Gaussian, functions: Any = np) -> Any:
    """Hellinger's, from 0 for equal boxes to 1. `functions` has `log`, `exp` and `clip`."""
    x, y = first.x - second.x, first.y - second.y
    xx, yy, xy = first.xx + second.xx, first.yy + second.yy, first.xy + second.xy
    joint = functions.clip(xx * yy - xy * xy, _TINY, None)
    apart = (yy * x * x + xx * y * y - 2 * xy * x * y) / joint / 4
    own = (first.determinant * second.determinant + _TINY) ** 0.5
    bhattacharyya = functions.clip(apart + functions.log(joint / own / 4) / 2, 0.0, 50.0)
    return (1 + 1e-5 - functions.exp(-bhattacharyya)) ** 0.5
