"""Writes the int8 file of a quantization-aware model, with the very ranges that it learned.

Its float export has a Clip wherever training rounded an activation, and weights that are whole
steps already. So nothing is measured or chosen here.
"""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import onnx
from onnx import helper, numpy_helper

from paddlekit.errors import ExportError
from paddlekit.export.quantizer import Quantizer, Scheme
from paddlekit.onnx_builder import all_nodes, needed
from paddlekit.stored.card import LEARNED_GRIDS, ModelCard
from paddlekit.structures.int8 import Grid, weight_scales

_SCHEME = Scheme(averages_ranges=True, is_unsigned=False, is_learned=True)
_DYNAMIC_SCHEME = Scheme(False, False, is_dynamic=True, is_learned=True)
_LARGEST_BIAS = 2.0**30
_OFF_A_STEP = 0.01  # what folding a BatchNorm in float32 may do to a weight, with much to spare


def _output_axis(node: onnx.NodeProto) -> int:
    is_transposed = any(own.name == "transB" and own.i for own in node.attribute)
    return 0 if node.op_type == "Conv" or is_transposed else 1


class _Rewriting:
    def __init__(self, source: Path) -> None:
        self.model = onnx.load(source)
        self._constants = {tensor.name: tensor for tensor in self.model.graph.initializer}
        self._nodes: list[onnx.NodeProto] = []
        self._grids: dict[str, Grid] = {}  # of the tensors that hold only int8's values

    def _array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self._constants[name])

    def has_whole_steps(self, node: onnx.NodeProto) -> bool:
        weight = self._array(node.input[1])
        if node.op_type == "ConvTranspose" or (node.op_type != "Conv" and weight.ndim != 2):
            return False
        steps = weight / weight_scales(weight, _output_axis(node))
        is_tiny = np.abs(weight) < 1e-25  # a dead channel's, whose digits folding has lost
        return bool(((np.abs(steps - np.rint(steps)) < _OFF_A_STEP) | is_tiny).all())

    def _constant(self, name: str, array: np.ndarray) -> str:
        self._constants[name] = numpy_helper.from_array(array, name)
        return name

    def _add(self, kind: str, inputs: Sequence[str], output: str, **attributes: int) -> str:
        self._nodes.append(helper.make_node(kind, inputs, [output], output, **attributes))
        return output

    def _stored(self, name: str, whole: np.ndarray, scales: np.ndarray, axis: int) -> str:
        parts = {"steps": whole, "scale": scales, "zero": np.zeros(scales.shape, whole.dtype)}
        inputs = [self._constant(f"{name}_{part}", array) for part, array in parts.items()]
        return self._add("DequantizeLinear", inputs, name, axis=axis)

    def _round(self, source: str, target: str, grid: Grid) -> None:
        scale = self._constant(f"{target}_scale", np.array(grid.scale, np.float32))
        zero = self._constant(f"{target}_zero", np.array(grid.zero_point, np.uint8))
        whole = self._add("QuantizeLinear", [source, scale, zero], f"{target}_steps")
        self._grids[self._add("DequantizeLinear", [whole, scale, zero], target)] = grid

    def _store_weights(self, node: onnx.NodeProto) -> None:
        weight, axis = self._array(node.input[1]), _output_axis(node)
        scales, grid = weight_scales(weight, axis), self._grids.get(node.input[0])
        if grid and len(node.input) > 2 and node.input[2] in self._constants:
            bias = self._array(node.input[2]).astype(np.float64)
            if bias.shape == (scales.size,):
                # A nearly dead channel's bias would not fit in 32 bits of its own tiny steps.
                least = np.maximum(np.abs(bias) / _LARGEST_BIAS, 1e-20) / grid.scale
                scales = np.maximum(scales, least.reshape(scales.shape).astype(np.float32))
                steps = scales.ravel() * np.float32(grid.scale)
                whole = np.rint(bias / steps).astype(np.int32)
                node.input[2] = self._stored(f"{node.name}_bias", whole, steps, 0)
        whole = np.rint(weight / scales).astype(np.int8)
        node.input[1] = self._stored(f"{node.name}_weight", whole, scales.ravel(), axis)

    def _marked_grid(self, node: onnx.NodeProto, grids: Sequence[Grid]) -> Grid | None:
        if node.op_type != "Clip" or [n in self._constants for n in node.input[1:]] != [True] * 2:
            return None
        low, high = (self._array(name).item() for name in node.input[1:])
        gaps = [abs(own.bounds[0] - low) + abs(own.bounds[1] - high) for own in grids]
        return grids[int(np.argmin(gaps))] if min(gaps) <= 1e-6 * (high - low) else None

    def rewrite(self, layers: Sequence[str], grids: Sequence[Grid]) -> None:
        graph, same = self.model.graph, dict[str, str]()
        for node in graph.node:
            node.input[:] = [same.get(name, name) for name in node.input]
            incoming = self._grids.get(node.input[0]) if node.input else None
            if grid := self._marked_grid(node, grids):
                self._round(node.input[0], node.output[0], grid)
                continue
            if incoming and node.op_type == "Relu" and incoming.zero_point == 0:
                # It does nothing, and would keep the next layer from reading bytes.
                same[node.output[0]] = node.input[0]
            if node.name in layers:
                self._store_weights(node)
            self._nodes.append(node)
            if incoming and node.op_type == "MaxPool":
                target, node.output[0] = node.output[0], f"{node.name}_picked"
                self._round(node.output[0], target, incoming)
        self._keep_what_is_read()

    def _keep_what_is_read(self) -> None:
        graph = self.model.graph
        kept = needed(self._nodes, [output.name for output in graph.output])
        read = {name for node in all_nodes(kept) for name in node.input}
        constants = [tensor for name, tensor in self._constants.items() if name in read]
        graph.CopyFrom(helper.make_graph(kept, graph.name, graph.input, graph.output, constants))


def write_learned(quantizer: Quantizer, card: ModelCard, target: Path) -> tuple[list[str], Scheme]:
    """`card` is the float export's. Returns the layers that are int8, and how."""
    try:
        grids = msgspec.convert(card.quantization.get(LEARNED_GRIDS), list[Grid])
    except msgspec.ValidationError as error:
        raise ExportError(
            "This export has lost the ranges that its model learned. Export from its checkpoint."
        ) from error
    rewriting = _Rewriting(quantizer.folded)
    weighted = [node for node in rewriting.model.graph.node if node.name in quantizer.layers]
    layers = [node.name for node in weighted if rewriting.has_whole_steps(node)]
    if not grids:  # A transformer's inputs each have their own range.
        dense = [name for name in layers if name.startswith("MatMul")]
        quantizer.write(target, dense, [], _DYNAMIC_SCHEME)
        return dense, _DYNAMIC_SCHEME
    rewriting.rewrite(layers, grids)
    target.write_bytes(rewriting.model.SerializeToString())
    return layers, _SCHEME
