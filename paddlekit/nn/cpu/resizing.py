"""Bilinear resizing as two matrix products, for training.

Paddle's own kernel and its gradient run on one thread, and take four times as long on one.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

from paddlekit.nn.cpu.fusing import Map

_LONGEST_SIDE = 160  # a product's work for each pixel grows with the side, and the kernel's doesn't


def suits(x: Any, sides: Sequence[int]) -> bool:
    """Whether `resized` is the quicker way for a tensor with these rows and columns."""
    return paddle.is_grad_enabled() and not x.stop_gradient and max(sides) <= _LONGEST_SIDE


@functools.lru_cache(64)
def _shares(old: int, new: int, align_corners: bool) -> np.ndarray:
    """[new, old]: how much each old pixel gives to each new one."""
    if align_corners:
        places = np.linspace(0, old - 1, new)
    else:
        places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    return (1 - np.abs(places[:, None] - np.arange(old))).clip(0).astype(np.float32)


def resized(x: Map, size: Sequence[int], align_corners: bool = False) -> Map:
    """To `size` as rows and columns, in the layout that `x` has."""
    sides = x.nhwc.shape[1:3] if x.is_nhwc else x.nchw.shape[2:]
    down, across = (
        paddle.to_tensor(_shares(old, new, align_corners), place="cpu")
        for old, new in zip(sides, size, strict=True)
    )
    if not x.is_nhwc:
        return Map(paddle.matmul(down, paddle.matmul(x.nchw, across, transpose_y=True)))
    wide = paddle.matmul(across, x.nhwc)
    return Map(nhwc=paddle.matmul(down, wide.flatten(2)).reshape([0, *size, wide.shape[3]]))
