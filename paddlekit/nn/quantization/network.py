"""Gives a network its roundings, and takes them out for an export.

Each rounding is a buffer of a layer, so a checkpoint's weights say where they all are.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.nn.layers import Conv2D, ConvNorm, Linear, SqueezeExcite
from paddlekit.nn.programs import device_of, on_device
from paddlekit.nn.quantization.activations import (
    NO_LIMITS,
    Clipping,
    DynamicRounding,
    Limits,
    Rounding,
)
from paddlekit.nn.quantization.layers import Rounded, RoundedConv2D, RoundedConvNorm, RoundedLinear
from paddlekit.structures.int8 import Grid

Value = TypeVar("Value")

INPUT, OUTPUT = "int8_input", "int8_output"
"""The ranges of a layer's input and output."""
WEIGHT, DYNAMIC = "int8_weight", "int8_dynamic"
"""These only mark that the weight is rounded, and that each input is, within its own range."""
_KINDS = INPUT, OUTPUT, WEIGHT, DYNAMIC
ROUNDED: dict[type, type[Rounded]] = {Conv2D: RoundedConv2D, Linear: RoundedLinear}

_FIRST_RANGE = [-8.0, 8.0, 1.0]  # for a layer that no image of the calibration comes to
# Below these, an activation gives zero or very nearly so.
_FLOORS: dict[object, float] = {functional.hardswish: -3.0, functional.silu: -8.0}


def is_rounding(name: str) -> bool:
    return name.rpartition(".")[2] in _KINDS


def without_roundings(state: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in state.items() if not is_rounding(name)}


def output_limits(network: nn.Layer) -> dict[nn.Layer, Limits]:
    limits = {}
    for layer in network.sublayers(include_self=True):
        if isinstance(layer, ConvNorm) and layer.activation in _FLOORS:
            limits[layer.norm] = _FLOORS[layer.activation], NO_LIMITS[1]
        elif type(layer) is SqueezeExcite:
            limits[layer.reduce] = 0.0, NO_LIMITS[1]
            limits[layer.expand] = -0.5 / layer.slope, 0.5 / layer.slope
    return limits


def add_roundings(network: nn.Layer, names: Iterable[str]) -> None:
    """Add those that the `names` of a state ask for. The loader reports any that have no place."""
    layers, limits = dict(network.named_sublayers(include_self=True)), output_limits(network)
    for name in filter(is_rounding, names):
        prefix, _, kind = name.rpartition(".")
        if (layer := layers.get(prefix)) is None or kind in layer._buffers:
            continue
        if kind == WEIGHT and type(layer) not in ROUNDED:
            continue
        with on_device(device_of(network)):
            values = _FIRST_RANGE if kind in (INPUT, OUTPUT) else [1.0]
            layer.register_buffer(kind, paddle.to_tensor(values, "float32"))
        if kind == WEIGHT:
            layer.__class__ = ROUNDED[type(layer)]
        elif kind == OUTPUT:
            layer.register_forward_post_hook(Rounding(kind, limits.get(layer, NO_LIMITS)))
        else:
            hook = Rounding(kind, NO_LIMITS) if kind == INPUT else DynamicRounding()
            layer.register_forward_pre_hook(hook)
    for layer in layers.values():
        if type(layer) is ConvNorm and isinstance(layer.conv, Rounded):
            layer.__class__ = RoundedConvNorm


def _hooks(layer: nn.Layer) -> Iterator[tuple[dict[int, object], int, DynamicRounding]]:
    for hooks in (layer._forward_pre_hooks, layer._forward_post_hooks):
        for key, hook in list(hooks.items()):
            if isinstance(hook, DynamicRounding):
                yield hooks, key, hook


def ranged(network: nn.Layer) -> list[tuple[nn.Layer, Rounding]]:
    """Each rounding that has a range, with its layer."""
    layers = network.sublayers(include_self=True)
    return [(own, hook) for own in layers for *_, hook in _hooks(own) if isinstance(hook, Rounding)]


def to_float_form(network: nn.Layer) -> list[Grid]:
    """In place: round the weights for good, and only clip the activations, to the returned grids.

    Unlike rounding, that can be traced, and an export of it can be checked to many digits.
    """
    grids = []
    for layer in network.sublayers(include_self=True):
        for hooks, key, hook in _hooks(layer):
            if isinstance(hook, Rounding):
                grids.append(hook.grid(layer))
                hooks[key] = Clipping(grids[-1])
            else:
                del hooks[key]
        for kind in _KINDS:
            layer._buffers.pop(kind, None)
        if isinstance(layer, Rounded):
            layer.weight.set_value(layer.rounded_weight().numpy())
            layer.__class__ = layer.usual
        elif type(layer) is RoundedConvNorm:
            layer.__class__ = ConvNorm
    return grids
