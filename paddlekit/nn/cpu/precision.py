"""Chooses the number type of the activations that the CPU kernels pass from layer to layer.

Only the kernels in this package use bfloat16, and they hand float32 to all other code. Weights,
their gradients, BatchNorm's statistics, losses and box arithmetic therefore stay in float32.
Bfloat16 has the range of float32, so the loss needs no scaling.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import paddle

from paddlekit.nn.cpu import onednn
from paddlekit.runtime import cpu

_activations = contextvars.ContextVar("activations", default=paddle.float32)


def activations() -> paddle.dtype:
    return _activations.get()


@contextlib.contextmanager
def mixed(enabled: bool = True) -> Iterator[None]:
    """Run the layers that are called inside in bfloat16. Their backward passes follow suit."""
    token = _activations.set(paddle.bfloat16 if enabled else paddle.float32)
    try:
        yield
    finally:
        _activations.reset(token)


def _has(instructions: int) -> bool:
    return cpu.tuning_enabled() and onednn.has(instructions)


def is_possible() -> bool:
    """Whether oneDNN can compute in bfloat16 here, if only by a slow emulation."""
    return _has(onednn.AVX512)


def is_native() -> bool:
    """Whether this CPU has bfloat16 instructions, with which mixed precision is the faster."""
    return _has(onednn.AVX512_WITH_BFLOAT16)
