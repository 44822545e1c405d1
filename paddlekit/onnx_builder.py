"""Writes ONNX operators as Python expressions, for the steps around an exported network.

Everything stays in float32 and int64, as runtimes for phones and browsers may lack doubles.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto, TensorProto

Operand: TypeAlias = "Value | ArrayLike"  # plain numbers and arrays become constants

OPSET = 17
_BOOLEAN_OPS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"}
_INDEX_OPS = {"Shape", "Size", "NonZero", "ArgMax", "NonMaxSuppression"}


def _operator(kind: str, is_reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def apply(own: "Value", other: Operand) -> "Value":
        other = other if isinstance(other, Value) else own.graph.constant(other, own.dtype)
        return own.graph.op(kind, *((other, own) if is_reflected else (own, other)))

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Dividing whole numbers rounds towards zero."""

    graph: "Graph"
    name: str
    dtype: DTypeLike

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __mod__, __matmul__ = _operator("And"), _operator("Mod"), _operator("MatMul")
    __or__ = _operator("Or")
    equals, maximum, minimum = _operator("Equal"), _operator("Max"), _operator("Min")

    def op(
        self,
        kind: str,
        *others: "Operand | None",
        dtype: DTypeLike | None = None,
        **attributes: object,
    ) -> "Value":
        return self.graph.op(kind, self, *others, dtype=dtype, **attributes)

    def __invert__(self) -> "Value":
        return self.op("Not")

    def cast(self, dtype: DTypeLike) -> "Value":
        if np.dtype(dtype) == self.dtype:
            return self
        return self.op("Cast", to=element_type(dtype), dtype=dtype)

    def dim(self, axis: int) -> "Value":
        return self.op("Shape").take(axis)

    def take(self, positions: Operand, axis: int = 0) -> "Value":
        return self.op("Gather", positions, axis=axis)

    def slice(self, start: Operand, end: Operand, axis: int = 0) -> "Value":
        return self.op("Slice", self.graph.vector(start), self.graph.vector(end), [axis])

    def reshape(self, *sides: Operand) -> "Value":
        return self.op("Reshape", self.graph.vector(*sides), allowzero=int(-1 not in sides))

    def unsqueeze(self, axis: int) -> "Value":
        """Adds an axis of length 1."""
        return self.op("Unsqueeze", [axis])

    def transpose(self, *order: int) -> "Value":
        return self.op("Transpose", perm=order)

    def max(self, axis: int) -> "Value":
        return self.op("ReduceMax", axes=[axis], keepdims=0)

    def min(self, axis: int) -> "Value":
        return self.op("ReduceMin", axes=[axis], keepdims=0)

    def sum(self, axis: int) -> "Value":
        return self.op("ReduceSum", [axis], keepdims=0)

    def any(self, axis: int) -> "Value":
        return self.cast(np.float32).sum(axis) > 0

    def where(self, yes: "Value", no: Operand) -> "Value":
        no = no if isinstance(no, Value) else self.graph.constant(no, yes.dtype)
        return self.op("Where", yes, no, dtype=yes.dtype)

    def nonzero(self) -> "Value":
        """The indices at which a vector is true."""
        return self.op("NonZero").take(0)

    def topk(self, limit: int = -1, axis: int = 0) -> tuple["Value", "Value"]:
        """The highest values and their indices, highest first. The axis must not be empty.

        A negative `limit` sorts the whole axis.
        """
        count = self.dim(axis) if limit < 0 else self.dim(axis).minimum(limit)
        names = self.graph.node("TopK", [self, self.graph.vector(count)], 2, axis=axis)
        return Value(self.graph, names[0], self.dtype), Value(self.graph, names[1], np.int64)


def element_type(dtype: DTypeLike) -> int:
    import onnx

    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self.weights: list[TensorProto] = []
        """Those of a network whose nodes are in `nodes`."""
        self._numbers = itertools.count()
        self._constant_names: dict[tuple[np.dtype, tuple[int, ...], bytes], str] = {}

    def _new_name(self) -> str:
        return f"paddlekit/{next(self._numbers)}"

    def constant(
        self, values: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None
    ) -> Value:
        array = np.asarray(values)
        array = array.astype(
            dtype or {"f": np.float32, "i": np.int64}.get(array.dtype.kind, array.dtype)
        )
        # A loop is handed each constant that it reads on every step, so equal ones are shared.
        content = array.dtype, array.shape, array.tobytes()
        name = name or self._constant_names.setdefault(content, self._new_name())
        self.constants[name] = array
        return Value(self, name, array.dtype)

    def _value(self, given: Operand) -> Value:
        return given if isinstance(given, Value) else self.constant(given)

    def node(
        self, kind: str, inputs: Sequence["Operand | None"], count: int, **attributes: object
    ) -> list[str]:
        """Adds a node with `count` outputs and gives their names. None skips an optional input."""
        import onnx

        names = ["" if given is None else self._value(given).name for given in inputs]
        outputs = [self._new_name() for _ in range(count)]
        self.nodes.append(onnx.helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs

    def op(
        self,
        kind: str,
        first: Operand,
        *rest: "Operand | None",
        dtype: DTypeLike | None = None,
        **attributes: object,
    ) -> Value:
        """Adds a node with one output.

        Without a `dtype`, the output has that of the first input, unless the operator compares or
        counts.
        """
        first = self._value(first)
        usual = bool if kind in _BOOLEAN_OPS else np.int64 if kind in _INDEX_OPS else first.dtype
        (name,) = self.node(kind, [first, *rest], 1, **attributes)
        return Value(self, name, np.dtype(dtype or usual))

    def concat(self, *parts: Operand, axis: int = 0) -> Value:
        return self.op("Concat", *parts, axis=axis)

    def vector(self, *items: Operand) -> Value:
        """Joins scalars into a vector."""
        if not any(isinstance(item, Value) for item in items):
            return self.constant(np.array(items))
        return self.concat(*(self._value(item).unsqueeze(0) for item in items))

    def arange(self, start: Operand, end: Operand) -> Value:
        return self.op("Range", start, end, 1)

    def inline(self, network: "GraphProto", given: Value) -> list[Value]:
        """Runs a network of float32 outputs here. Its names allow that only once in a graph.

        The weights go into the same loop as the nodes, since ONNX Runtime picks its fast kernels
        only for weights that lie there.
        """
        from onnx import helper

        self.nodes.append(helper.make_node("Identity", [given.name], [network.input[0].name]))
        self.nodes += network.node
        self.weights += network.initializer
        return [Value(self, output.name, np.dtype(np.float32)) for output in network.output]

    def loop(
        self,
        count: Value,
        body: Callable[..., Sequence[Value]],
        *carried: Value,
        may_end: bool = False,
    ) -> list[Value]:
        """Runs `body(step, *carried)` that many times, and gives what it returned.

        The body returns the next values of `carried`, and then any values to stack over the steps.
        If the loop `may_end` early, the body returns before all those whether to go on.
        """
        kinds = np.int64, bool, *(value.dtype for value in carried)
        step, is_running, *state = inputs = [Value(self, self._new_name(), kind) for kind in kinds]

        def one_step() -> list[Value]:
            returned = body(step, *state)
            return list(returned) if may_end else [is_running, *returned]

        inner, outputs = self._subgraph(inputs, one_step)
        names = self.node("Loop", [count, True, *carried], len(outputs) - 1, body=inner)
        return [Value(self, n, value.dtype) for n, value in zip(names, outputs[1:], strict=True)]

    def branch(
        self,
        condition: Value,
        yes: Callable[[], Sequence[Value]],
        no: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        """Gives what one of the two gives. Unlike `where`, it spends no work on the other."""
        (first, outputs), (second, _) = self._subgraph([], yes), self._subgraph([], no)
        names = self.node("If", [condition], len(outputs), then_branch=first, else_branch=second)
        return [Value(self, n, value.dtype) for n, value in zip(names, outputs, strict=True)]

    def _subgraph(
        self, inputs: Sequence[Value], write: Callable[[], Sequence[Value]]
    ) -> tuple["GraphProto", list[Value]]:
        """Only a loop has `inputs`. Its first two, and its first output, are scalars."""
        from onnx import helper

        outer, self.nodes, self.weights = (self.nodes, self.weights), [], []
        outputs = [value.op("Identity") for value in write()]
        ends = (
            [
                helper.make_tensor_value_info(
                    v.name, element_type(v.dtype), [] if inputs and n < scalars else None
                )
                for n, v in enumerate(values)
            ]
            for values, scalars in ((inputs, 2), (outputs, 1))
        )
        inner = helper.make_graph(
            needed(self.nodes, (v.name for v in outputs)), self._new_name(), *ends, self.weights
        )
        self.nodes, self.weights = outer
        return inner, outputs


def all_nodes(nodes: "Iterable[NodeProto]") -> "Iterator[NodeProto]":
    """Yields the nodes, and also those inside their loops and branches."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def needed(nodes: "Sequence[NodeProto]", outputs: Iterable[str]) -> "list[NodeProto]":
    """Leaves out the nodes on which no output depends, which a runtime would still run."""
    read, kept = set(outputs), []
    for node in reversed(nodes):
        if read.intersection(node.output):
            kept.append(node)
            read.update(name for inner in all_nodes([node]) for name in inner.input)
    return kept[::-1]
