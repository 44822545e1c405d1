"""Counts a network's work and size."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

from paddle import nn

from paddlekit.nn.layers import DeformableConv


def multiply_adds(network: nn.Layer, run: Callable[[], object]) -> dict[str, int]:
    """For each convolution or linear layer's weight, by name, its multiply-adds during `run`."""
    counts: dict[str, int] = {}

    def counter(name: str) -> Callable[..., None]:
        def count(layer: Any, inputs: Any, output: Any) -> None:
            each = inputs[0] if isinstance(layer, nn.Conv2DTranspose) else output
            places = math.prod(each.shape) // each.shape[-1 if isinstance(layer, nn.Linear) else 1]
            counts[name] = counts.get(name, 0) + places * math.prod(layer.weight.shape)

        return count

    with contextlib.ExitStack() as hooks:
        for name, layer in network.named_sublayers():
            if isinstance(layer, nn.Conv2D | nn.Conv2DTranspose | nn.Linear | DeformableConv):
                hooks.callback(layer.register_forward_post_hook(counter(f"{name}.weight")).remove)
        run()
    return counts


def parameter_count(network: nn.Layer) -> int:
    """Without BatchNorm's statistics."""
    learned = (p for n, p in network.named_parameters() if not n.endswith(("._mean", "._variance")))
    return sum(math.prod(parameter.shape) for parameter in learned)
