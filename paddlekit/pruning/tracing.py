"""Follows each channel through a traced program, to find those that must be removed together.

A channel that meets an operator which this file does not know can't be removed.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from paddle.pir import Operation, Program, Value

FIXED = 0  # the identity of every channel that must stay

Slot = tuple[str, int]  # a tensor's name, and one of its axes

_ELEMENTWISE = {
    "relu",
    "relu6",
    "leaky_relu",
    "hardswish",
    "hardsigmoid",
    "sigmoid",
    "silu",
    "swish",
}
_ELEMENTWISE |= {
    "gelu",
    "tanh",
    "softplus",
    "mish",
    "elu",
    "dropout",
    "scale",
    "cast",
    "assign",
    "clip",
}
_SPATIAL = {"pool2d", "max_pool2d_with_index", "bilinear_interp", "nearest_interp", "roi_align"}
_PAIRWISE = {"add", "subtract", "multiply", "divide", "maximum", "minimum"}
_BLIND = {"shape", "shape64", "combine"}  # a list's members are judged where it is used


class _Channels(NamedTuple):
    axis: int
    ids: list[int]


def _kind(operator: Operation) -> str:
    return operator.name().partition(".")[2].rstrip("_")


def _members(value: Value) -> list[Value]:
    source = value.get_defining_op()
    return source.operands_source() if source and _kind(source) == "combine" else [value]


def _constant(value: Value) -> float | None:
    source = value.get_defining_op()
    return source.attrs().get("value") if source and _kind(source).startswith("full") else None


class ChannelTracer:
    """Gives coupled channels one identity, by following a program's operators.

    `slots` has an identity for each position along a tensor's axis. `inputs` are the slots through
    which a layer reads channels, and `outputs` those through which it produces them.
    """

    def __init__(self, names: dict[str, str]) -> None:
        """`names` maps Paddle's generated parameter names to those of the state dict."""
        self._names, self._parents = names, [FIXED]
        self._slots: dict[Slot, list[int]] = {}
        self._flow: dict[int, _Channels] = {}
        self._pinned: set[str] = set()
        self.inputs: set[Slot] = set()
        self.outputs: list[Slot] = []
        self.seen: set[str | None] = set()

    def follow(self, program: Program, results: Iterable[Value]) -> None:
        self._flow = {}
        for operator in program.global_block().ops:
            if _kind(operator) == "parameter":
                self.seen.add(self._name(operator.result(0)))
            elif _kind(operator) not in _BLIND and not self._pass_through(operator):
                self._fix_inputs(operator)
        for value in results:
            self._fix(value)

    def slots(self) -> dict[Slot, np.ndarray]:
        for (name, _), ids in self._slots.items():
            if name in self._pinned:
                self._join(ids, [FIXED] * len(ids))
        return {slot: np.array([self._root(n) for n in ids]) for slot, ids in self._slots.items()}

    # Identities, as a union-find.

    def _root(self, identity: int) -> int:
        while self._parents[identity] != identity:
            self._parents[identity] = self._parents[self._parents[identity]]
            identity = self._parents[identity]
        return identity

    def _join(self, first: Sequence[int], second: Sequence[int]) -> None:
        for pair in zip(first, second, strict=True):
            low, high = sorted(map(self._root, pair))
            self._parents[high] = low

    def _bind(self, slot: Slot, ids: list[int]) -> None:
        self._join(self._slots.setdefault(slot, ids), ids)

    def _fix(self, value: Value) -> None:
        if not value.initialized():
            return
        for member in _members(value):
            if found := self._flow.get(member.id):
                self._join(found.ids, [FIXED] * len(found.ids))
            if name := self._name(member):
                self._pinned.add(name)

    def _fix_inputs(self, operator: Operation) -> None:
        for value in operator.operands_source():
            self._fix(value)
        for block in operator.blocks():  # a branch or a loop
            for inner in block.ops:
                self._fix_inputs(inner)

    def _name(self, value: Value) -> str | None:
        source = value.get_defining_op()
        is_parameter = source and source.name() == "builtin.parameter"
        return self._names.get(source.attrs()["parameter_name"]) if is_parameter else None

    def _vector(self, value: Value) -> str | None:
        """Name the 1-D parameter that `value` is, or that it was reshaped from to broadcast."""
        source = value.get_defining_op()
        value = source.operand_source(0) if source and _kind(source) == "reshape" else value
        return self._name(value) if len(value.shape) == 1 else None

    def _ids(self, value: Value, axis: int, count: int) -> list[int]:
        found = self._flow.get(value.id)
        if found and found.axis == axis and len(found.ids) == count:
            return found.ids
        self._fix(value)
        return [FIXED] * count

    # Operators. Each of these gives False if it can't vouch for this use.

    def _pass_through(self, operator: Operation) -> bool:
        kind, inputs = _kind(operator), operator.operands_source()
        if not inputs or not operator.num_results():
            return False
        if kind in ("conv2d", "depthwise_conv2d", "conv2d_transpose"):
            found = self._convolution(kind, operator.attrs(), *inputs[:2])
        elif kind in ("matmul", "linear_v2"):
            found = self._product(operator.attrs(), *inputs)
        elif kind == "batch_norm":
            found = self._normalisation(*inputs[:5])
        elif kind in _PAIRWISE:
            found = self._pairwise(operator.result(0), *inputs[:2])
        elif kind == "concat":
            found = self._concatenation(*inputs)
        elif kind == "reshape" and self._vector(operator.result(0)):
            return all(_kind(user) in _PAIRWISE for user in operator.result(0).all_used_ops())
        elif kind == "slice":  # taken for its other axes' sizes alone
            users = {_kind(user) for user in operator.result(0).all_used_ops()}
            return users == {"full_like"} and operator.result(0).shape[1:2] == [1]
        else:
            found = self._rearranged(kind, operator.attrs(), inputs)
        if found is not None:
            self._flow[operator.result(0).id] = found
        return found is not None

    def _layer(self, x: Value, axis: int, name: str, shape: Sequence[int], reads: int) -> _Channels:
        """Record a layer whose weight reads x's channels on axis `reads`, and makes new ones."""
        self._bind((name, reads), self._ids(x, axis, shape[reads]))
        self.inputs.add((name, reads))
        made, start = (name, 1 - reads), len(self._parents)
        if made not in self._slots:
            self._parents += range(start, start + shape[1 - reads])
            self._slots[made] = list(range(start, len(self._parents)))
            self.outputs.append(made)
        return _Channels(axis, self._slots[made])

    def _convolution(
        self, kind: str, attributes: Mapping[str, Any], x: Value, weight: Value
    ) -> _Channels | None:
        name, groups, shape = self._name(weight), attributes["groups"], weight.shape
        if name is None or attributes["data_format"] != "NCHW":
            return None
        if groups == 1:
            return self._layer(x, 1, name, shape, 0 if kind == "conv2d_transpose" else 1)
        if kind == "conv2d_transpose" or list(shape[:2]) != [groups, 1]:
            return None
        self._bind((name, 0), ids := self._ids(x, 1, groups))
        return _Channels(1, ids)

    def _product(
        self, attributes: Mapping[str, Any], x: Value, weight: Value, bias: Value | None = None
    ) -> _Channels | None:
        last, found = len(x.shape) - 1, self._flow.get(x.id)
        if len(weight.shape) != 2 or any(v for k, v in attributes.items() if "transpose" in k):
            return None
        if name := self._name(weight):
            made = self._layer(x, last, name, weight.shape, 0)
            if bias is not None and not self._per_channel(bias, made.ids):
                return None
            return made
        self._fix(weight)
        return found if found and found.axis < last and bias is None else None

    def _per_channel(self, value: Value, ids: list[int]) -> bool:
        name = self._vector(value)
        if name is None or np.prod(value.shape) != len(ids):
            return False
        self._bind((name, 0), ids)
        return True

    def _normalisation(self, x: Value, *vectors: Value) -> _Channels | None:
        ids = self._ids(x, 1, vectors[0].shape[0])
        known = [self._per_channel(vector, ids) for vector in vectors if vector.initialized()]
        return _Channels(1, ids) if all(known) else None

    def _pairwise(self, result: Value, *operands: Value) -> _Channels | None:
        rank = len(result.shape)
        tracked = [
            _Channels(found.axis + rank - len(value.shape), found.ids)
            for value in operands
            if (found := self._flow.get(value.id))
        ]
        if not tracked:
            return None
        axis, ids = max(tracked, key=lambda found: len(found.ids))
        for value in operands:
            own_axis = axis - rank + len(value.shape)
            if own_axis < 0 or value.shape[own_axis] == 1:  # the same for every channel
                self._fix(value)
            elif not self._per_channel(value, ids):
                self._join(ids, self._ids(value, own_axis, len(ids)))
        return _Channels(axis, ids)

    def _concatenation(self, listed: Value, axis_value: Value) -> _Channels | None:
        parts, axis = _members(listed), _constant(axis_value)
        tracked = [found for part in parts if (found := self._flow.get(part.id))]
        if axis is None or not tracked:
            return None
        own, ids = tracked[0]
        if int(axis) % len(parts[0].shape) != own:
            for part in parts:
                self._join(ids, self._ids(part, own, len(ids)))
            return tracked[0]
        counts = [
            len(f.ids) if (f := self._flow.get(p.id)) and f.axis == own else p.shape[own]
            for p in parts
        ]
        if min(counts) < 1:
            return None
        return _Channels(
            own,
            [n for p, count in zip(parts, counts, strict=True) for n in self._ids(p, own, count)],
        )

    def _rearranged(
        self, kind: str, attributes: Mapping[str, Any], inputs: list[Value]
    ) -> _Channels | None:
        found = self._flow.get(inputs[0].id) if inputs[0].initialized() else None
        if found is None:
            return None
        for other in inputs[1:]:
            self._fix(other)
        shape = inputs[0].shape
        if kind in _ELEMENTWISE or (kind in _SPATIAL and found.axis == 1):
            return found
        if kind == "gather" and _constant(inputs[2]) == 0 and len(inputs[1].shape) == 1:
            return found if found.axis else None
        if kind == "transpose":
            return _Channels(list(attributes["perm"]).index(found.axis), found.ids)
        if kind == "flatten" and attributes["start_axis"] == found.axis:
            merged = shape[found.axis + 1 : attributes["stop_axis"] % len(shape) + 1]
            if min(merged, default=1) > 0:
                return _Channels(
                    found.axis, np.repeat(found.ids, np.prod(merged, dtype=int)).tolist()
                )
        return None
