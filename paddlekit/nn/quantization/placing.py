"""Chooses what to round in any network, by watching which layer hands which tensor to which.

An int8 convolution reads bytes and writes bytes, after its BatchNorm and any ReLU. So both of its
ends are rounded. An input is rounded where it is made, so that a shortcut sees the same bytes.
"""

import collections
import contextlib
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.nn.functional import relu, relu6

from paddlekit.nn.layers import ConvNorm, Linear, SqueezeExcite
from paddlekit.nn.programs import Program
from paddlekit.nn.quantization.network import DYNAMIC, INPUT, OUTPUT, ROUNDED, WEIGHT
from paddlekit.structures.int8 import LEAST_INT8_SHARE, SMALL_LAST_LAYERS

_Place = tuple[nn.Layer, str]
_NORMS = nn.BatchNorm, nn.BatchNorm1D, nn.BatchNorm2D


class _Call(NamedTuple):
    layer: nn.Layer
    input: Tensor
    output: Tensor


def _calls(program: Program, image: np.ndarray) -> list[_Call]:
    """Each call that makes a tensor from a tensor, an inner layer's before its parent's."""
    calls = []

    def note(layer: nn.Layer, inputs: tuple[object, ...], output: object) -> None:
        if inputs and isinstance(inputs[0], Tensor) and isinstance(output, Tensor):
            calls.append(_Call(layer, inputs[0], output))

    with contextlib.ExitStack() as undo, program.active(), paddle.enable_grad():
        for layer in program.layer.network.sublayers():
            undo.callback(layer.register_forward_post_hook(note).remove)
        program.layer(paddle.to_tensor(image))
    return [call for call in calls if call.output is not call.input]


def _last_layers(weighted: list[_Call]) -> set[nn.Layer]:
    """Those that no other layer reads, which shows in that no gradient comes back to them."""
    known = [call for call in weighted if not call.output.stop_gradient]
    with paddle.enable_grad():
        inputs = [call.input.sum() for call in weighted if not call.input.stop_gradient]
        if not inputs:
            return {call.layer for call in known}
        weights = list({call.layer: call.layer.weight for call in known}.items())
        learning = [(layer, weight) for layer, weight in weights if not weight.stop_gradient]
        found = paddle.grad(paddle.add_n(inputs), [w for _, w in learning], allow_unused=True)
    return {layer for (layer, _), gradient in zip(learning, found, strict=True) if gradient is None}


def _size(layers: Iterable[nn.Layer]) -> int:
    return sum(math.prod(layer.weight.shape) for layer in set(layers))


class _Placing:
    """Places the roundings of activations that have fixed ranges."""

    def __init__(self, network: nn.Layer, calls: list[_Call]) -> None:
        self._calls, self.places = calls, list[_Place]()
        self._counts = collections.Counter(call.layer for call in calls)
        self._makers = {id(call.output): call for call in reversed(calls)}
        self._rounded = set[int]()
        layers = network.sublayers(include_self=True)
        self._blocks = {layer.conv: layer for layer in layers if isinstance(layer, ConvNorm)}
        # Their input is the other layer's output, whose range starts at ReLU's zero.
        self._gates = {layer.expand for layer in layers if type(layer) is SqueezeExcite}

    def _round_after(self, layer: nn.Layer) -> None:
        self.places.append((layer, OUTPUT))
        self._rounded.update(id(call.output) for call in self._calls if call.layer is layer)

    def round_output(self, call: _Call) -> None:
        if block := self._blocks.get(call.layer):
            self._round_after(block if block.activation in (relu, relu6) else block.norm)
            return
        for kinds in (_NORMS, (nn.ReLU, nn.ReLU6)):
            for reader in self._calls:
                if reader.input is call.output and isinstance(reader.layer, kinds):
                    call = reader
                    break
        self._round_after(call.layer)

    def round_input(self, call: _Call) -> None:
        if id(call.input) in self._rounded or call.layer in self._gates:
            return
        maker = self._makers.get(id(call.input))
        if maker and type(maker.layer) is nn.MaxPool2D and id(maker.input) in self._rounded:
            return  # It only picks among rounded values.
        if maker and self._counts[maker.layer] == 1:
            self._round_after(maker.layer)
        else:
            self.places.append((call.layer, INPUT))


def rounding_names(program: Program, image: np.ndarray, needs_exact_last_layer: bool) -> list[str]:
    """The buffers that the network of a test `program` is to get, as its state would name them."""
    network, calls = program.layer.network, _calls(program, image)
    weighted = [call for call in calls if type(call.layer) in ROUNDED]
    last, total = _last_layers(weighted), _size(call.layer for call in weighted)
    if needs_exact_last_layer or _size(last) < SMALL_LAST_LAYERS * total:
        weighted = [call for call in weighted if call.layer not in last]
    on_tokens = [c.layer for c in weighted if type(c.layer) is Linear and c.input.ndim == 3]
    # As in calibration, a transformer's outliers suit no fixed range.
    if _size(on_tokens) >= LEAST_INT8_SHARE * total:
        places = [(layer, kind) for layer in on_tokens for kind in (WEIGHT, DYNAMIC)]
    else:
        placing = _Placing(network, calls)
        for call in weighted:
            if call.layer not in last:
                placing.round_output(call)
        for call in weighted:
            placing.round_input(call)
        places = [*((call.layer, WEIGHT) for call in weighted), *placing.places]
    prefixes = {layer: prefix for prefix, layer in network.named_sublayers()}
    return list(dict.fromkeys(f"{prefixes[layer]}.{kind}" for layer, kind in places))
