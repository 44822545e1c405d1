"""The softmax over a map's channels, which in NumPy takes a seventh of Paddle's time on a CPU."""

import numpy as np
import paddle
from paddle import Tensor
from paddle.autograd import PyLayerContext

from paddlekit.nn.cpu import fusing, onednn


def _planes(tensor: Tensor) -> np.ndarray:
    return onednn.view(tensor).reshape([*tensor.shape[:2], -1])


class _Softmax(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: PyLayerContext, logits: Tensor) -> Tensor:
        logits, output = onednn.dense(logits), onednn.empty_like(logits)
        given, chances = _planes(logits), _planes(output)
        with np.errstate(invalid="ignore"):  # The trainer deals with logits that are not finite.
            np.exp(np.subtract(given, given.max(axis=1, keepdims=True), out=chances), out=chances)
        chances /= chances.sum(axis=1, keepdims=True)
        # Detached, or the output and its node in the graph would keep each other alive.
        ctx.save_for_backward(output.detach())
        return output

    @staticmethod
    def backward(ctx: PyLayerContext, gradient: Tensor) -> Tensor:
        (output,), gradient = ctx.saved_tensor(), onednn.dense(gradient)
        for_logits = onednn.empty_like(output)
        chances, given, found = map(_planes, (output, gradient, for_logits))
        np.subtract(given, np.einsum("ncp,ncp->np", given, chances)[:, None], out=found)
        found *= chances
        return for_logits


def over_channels(logits: Tensor) -> Tensor:
    """Takes an NCHW tensor on any device, also while a program is traced."""
    if paddle.in_dynamic_mode() and fusing.applies(logits):
        return _Softmax.apply(logits)
    return paddle.nn.functional.softmax(logits, axis=1)
