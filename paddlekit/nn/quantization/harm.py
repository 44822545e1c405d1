"""Estimates how far each rounding would move a network's outputs, all in one backward pass.

Some tensors can't be rounded well: one range must serve channels that differ a hundredfold in
size. Where the small ones round to nothing, a short training does not bring them back.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor, nn

from paddlekit.nn.programs import Program
from paddlekit.nn.quantization.activations import (
    NO_LIMITS,
    ElementwiseHook,
    Limits,
    extremes_of,
    grid_for,
    rounded,
)
from paddlekit.nn.quantization.network import OUTPUT, output_limits

Place = tuple[nn.Layer, str]
"""A layer, and INPUT or OUTPUT."""


_REACHES = np.array([1.0, 0.7, 0.5, 0.35])
_NEGLIGIBLE = 1e-5


class Harm(NamedTuple):
    error: float
    """The outputs' square error, as a share of their variance."""
    reach: float
    """The share of its range that this is for. Cutting off a few peaks makes every step finer."""


class _Error(ElementwiseHook):
    """Adds each reach's error times a share of zero, whose gradient is that error's effect."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.shares = [paddle.to_tensor(0.0, stop_gradient=False) for _ in _REACHES]

    def apply(self, layer: nn.Layer, x: Tensor) -> Tensor:
        if 0 in x.shape or not np.isfinite(extremes := extremes_of(exact := x.detach())).all():
            return x
        low, high = np.clip([extremes.min(), extremes.max()], *self._limits).tolist()
        exact = exact.clip(low, high)
        for share, reach in zip(self.shares, _REACHES.tolist(), strict=True):
            x = x + share * (rounded(exact, grid_for(low, high, reach)) - exact)
        return x


def _projected(outputs: object, rng: np.random.Generator) -> Tensor | None:
    """A random mix of the outputs, whose change has their relative error as its deviation."""
    tensors = [own for own in paddle.utils.flatten(outputs) if isinstance(own, Tensor)]
    varying = [own for own in tensors if not own.stop_gradient and own.size > 1]
    parts = []
    for output in varying:
        norm = float(output.numpy().std()) * np.sqrt(output.size * len(varying)) + 1e-12
        direction = rng.standard_normal(output.shape, np.float32) / np.float32(norm)
        parts.append((output * paddle.to_tensor(direction)).sum())
    return paddle.add_n(parts) if parts else None


def harm_of(
    program: Program, places: Sequence[Place], images: Sequence[np.ndarray]
) -> dict[Place, Harm]:
    network, rng = program.layer.network, np.random.default_rng(0)
    limits, errors, squares = output_limits(network), [], np.zeros(len(places) * len(_REACHES))
    with contextlib.ExitStack() as undo, program.active(), paddle.enable_grad():
        for layer, end in places:
            errors.append(_Error(limits.get(layer, NO_LIMITS) if end == OUTPUT else NO_LIMITS))
            is_after = end == OUTPUT
            add = layer.register_forward_post_hook if is_after else layer.register_forward_pre_hook
            undo.callback(add(errors[-1]).remove)
        for image in images:
            if (mix := _projected(network(paddle.to_tensor(image)), rng)) is not None:
                shares = [share for error in errors for share in error.shares]
                found = paddle.grad(mix, shares, allow_unused=True)
                squares += [0.0 if own is None else own.item() ** 2 for own in found]
    means = np.nan_to_num(squares / len(images)).reshape(len(places), -1)
    # A few images show few peaks, so a shorter reach must be clearly better.
    best = ((means + _NEGLIGIBLE) / _REACHES).argmin(axis=1)
    return {
        place: Harm(float(row[number]), float(_REACHES[number]))
        for place, row, number in zip(places, means, best, strict=True)
    }
