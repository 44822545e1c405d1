"""Chooses what to round in any network, by watching which layer hands which tensor to which.

An int8 convolution reads bytes and writes bytes, after its BatchNorm and any ReLU. So both of its
ends are rounded. An input is rounded where it is made, so that a shortcut sees the same bytes.
"""

import collections
import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.nn.functional import relu, relu6

from paddlekit.nn.layers import ConvNorm, Linear, SqueezeExcite
from paddlekit.nn.programs import Program
from paddlekit.nn.quantization.harm import Harm, Place, harm_of
from paddlekit.nn.quantization.network import DYNAMIC, INPUT, OUTPUT, ROUNDED, WEIGHT
from paddlekit.structures.int8 import LEAST_INT8_SHARE, SMALL_LAST_LAYERS

_NORMS = nn.BatchNorm, nn.BatchNorm1D, nn.BatchNorm2D
_TOLERATED_HARM = 0.01  # of the outputs' variance, from all roundings together
_MOST_IN_FLOAT = 0.1  # of the layers, and of the weights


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
    """Places the roundings that have fixed ranges. `users` has the layers that need each."""

    def __init__(
        self, network: nn.Layer, calls: list[_Call], weighted: list[_Call], last: set[nn.Layer]
    ) -> None:
        self._calls = calls
        self.users = collections.defaultdict[Place, set[nn.Layer]](set)
        self._counts = collections.Counter(call.layer for call in calls)
        self._makers = {id(call.output): call for call in reversed(calls)}
        self._rounded_at: dict[int, Place] = {}
        layers = network.sublayers(include_self=True)
        self._blocks = {layer.conv: layer for layer in layers if isinstance(layer, ConvNorm)}
        # One reads the other's output, whose range starts at the zero of the ReLU between them.
        self._gates = {own.expand: own.reduce for own in layers if type(own) is SqueezeExcite}
        for call in weighted:
            if call.layer not in last:
                self.users[self._after(self._end_of(call))].add(call.layer)
        for call in weighted:
            self.users[self._before(call)].add(call.layer)

    def _after(self, layer: nn.Layer) -> Place:
        for call in self._calls:
            if call.layer is layer:
                self._rounded_at[id(call.output)] = layer, OUTPUT
        return layer, OUTPUT

    def _end_of(self, call: _Call) -> nn.Layer:
        """The last of the layers that the export folds into this one."""
        if (block := self._blocks.get(call.layer)) is not None:
            return block if block.activation in (relu, relu6) else block.norm
        for kinds in (_NORMS, (nn.ReLU, nn.ReLU6)):
            readers = (own for own in self._calls if own.input is call.output)
            call = next((own for own in readers if isinstance(own.layer, kinds)), call)
        return call.layer

    def _before(self, call: _Call) -> Place:
        if call.layer in self._gates:
            return self._gates[call.layer], OUTPUT
        if place := self._rounded_at.get(id(call.input)):
            return place
        maker = self._makers.get(id(call.input))
        if maker and type(maker.layer) is nn.MaxPool2D and id(maker.input) in self._rounded_at:
            return self._rounded_at[id(maker.input)]  # It only picks among rounded values.
        if maker and self._counts[maker.layer] == 1:
            return self._after(maker.layer)
        return call.layer, INPUT


def _too_harmful(users: dict[Place, set[nn.Layer]], harm: dict[Place, Harm]) -> set[nn.Layer]:
    """The few layers that stay in float, so that the worst roundings are not needed."""
    layers, floats = set[nn.Layer]().union(*users.values()), set[nn.Layer]()
    most_layers, most_weights = max(2, _MOST_IN_FLOAT * len(layers)), _MOST_IN_FLOAT * _size(layers)
    for place in sorted(harm, key=harm.__getitem__, reverse=True):
        left = sum(own.error for other, own in harm.items() if users[other] - floats)
        more = floats | users[place]
        if left <= _TOLERATED_HARM or len(more) > most_layers or _size(more) > most_weights:
            break
        floats = more
    return floats


def choose_roundings(
    program: Program, images: Sequence[np.ndarray], needs_exact_last_layer: bool
) -> dict[str, float]:
    """The buffers for the network of a test `program`, by their names in a state, with a reach."""
    network, calls = program.layer.network, _calls(program, images[0])
    weighted = [call for call in calls if type(call.layer) in ROUNDED]
    last, total = _last_layers(weighted), _size(call.layer for call in weighted)
    if needs_exact_last_layer or _size(last) < SMALL_LAST_LAYERS * total:
        weighted = [call for call in weighted if call.layer not in last]
    on_tokens = [c.layer for c in weighted if type(c.layer) is Linear and c.input.ndim == 3]
    harm: dict[Place, Harm] = {}
    # As in calibration, a transformer's outliers suit no fixed range.
    if _size(on_tokens) >= LEAST_INT8_SHARE * total or not weighted:
        places = [(layer, kind) for layer in on_tokens for kind in (WEIGHT, DYNAMIC)]
    else:
        users = _Placing(network, calls, weighted, last).users
        floats = _too_harmful(users, harm := harm_of(program, list(users), images))
        weighted = [call for call in weighted if call.layer not in floats]
        users = _Placing(network, calls, weighted, last).users
        places = [*((call.layer, WEIGHT) for call in weighted), *users]
    prefixes = {layer: prefix for prefix, layer in network.named_sublayers()}
    reaches = {place: own.reach for place, own in harm.items()}
    return {f"{prefixes[layer]}.{kind}": reaches.get((layer, kind), 1.0) for layer, kind in places}
