"""Puts float16 into an ONNX graph, where that is safe."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from paddlekit.errors import ExportError
from paddlekit.export.quantizer import Quantizer
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.probes import probe_batch, usual_size
from paddlekit.inference.runners import OnnxRunner, RunnerOptions
from paddlekit.onnx_builder import all_nodes

# Between two layers in float16, these lose nothing by it. Normalising and decoding would.
_ROBUST = ["Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Add", "Mul"]
_ROBUST += ["MaxPool", "Concat", "GlobalAveragePool"]
_HALF = onnx.TensorProto.FLOAT16
_LARGEST = 65504 / 8  # real photos may give more than the generated ones
_MOST_ERROR = 0.03  # as a share of the outputs' spread


def _overflowing(
    model: onnx.ModelProto, names: set[str], images: np.ndarray, scratch: Path
) -> set[str]:
    """Finds the named nodes that read or give values too large for float16.

    A CPU would not show the harm, as it computes most float16 operators in float32.
    """
    probe, nodes = onnx.ModelProto(), [node for node in model.graph.node if node.name in names]
    probe.CopyFrom(model)
    del probe.graph.output[:]
    watched = sorted({name for node in nodes for name in (node.input[0], node.output[0])})
    for name in watched:
        probe.graph.node.append(helper.make_node("Abs", [name], [f"{name}/size"]))
        probe.graph.node.append(helper.make_node("ReduceMax", [f"{name}/size"], [f"{name}/most"]))
        probe.graph.output.add().name = f"{name}/most"
    (path := scratch / "probe.onnx").write_bytes(probe.SerializeToString())
    peaks = OnnxRunner(path, RunnerOptions())(images)
    large = {name for name, peak in zip(watched, peaks, strict=True) if peak.max() > _LARGEST}
    large |= {
        t.name
        for t in model.graph.initializer
        if np.abs(numpy_helper.to_array(t)).max(initial=0) > _LARGEST
    }
    return {node.name for node in nodes if large & {*node.input, *node.output}}


def _convert(graph: onnx.GraphProto, chosen: set[str]) -> None:
    """Gives the `chosen` nodes float16 inputs. Other readers of their outputs still get float32."""
    constants, nodes = {tensor.name: tensor for tensor in graph.initializer}, []
    in_half: set[str] = set()
    for node in graph.node:
        if node.name not in chosen:
            nodes.append(node)
            continue
        for name in set(filter(None, node.input)) - in_half:
            if name in constants:
                values = numpy_helper.to_array(constants[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(values, f"{name}/half"))
            else:
                nodes.append(helper.make_node("Cast", [name], [f"{name}/half"], to=_HALF))
        (output,) = node.output
        in_half.update(node.input, [output])
        node.input[:], node.output[0] = [n and f"{n}/half" for n in node.input], f"{output}/half"
        nodes += [node, helper.make_node("Cast", node.output, [output], to=onnx.TensorProto.FLOAT)]
    read = {name for node in all_nodes(nodes) for name in node.input}
    read |= {output.name for output in graph.output}
    used = [node for node in nodes if read.intersection(node.output)]
    tensors = [tensor for tensor in graph.initializer if tensor.name in read]
    graph.CopyFrom(helper.make_graph(used, graph.name, graph.input, graph.output, tensors))


def write_half(source: Path, target: Path, floating: Pipeline) -> None:
    """Inputs and outputs stay float32, as do the last layers and all that follows them."""
    graph = Quantizer(source, source.parent)
    model = onnx.load(graph.folded)
    images = probe_batch(1, usual_size(floating), floating.card.input_channel)
    chosen = set(graph.with_those_between(graph.layers.keys() - graph.last_layers, _ROBUST))
    if not chosen:
        raise ExportError("This network has no inner layer to put in float16. Leave half out.")
    _convert(model.graph, chosen - _overflowing(model, chosen, images, source.parent))
    target.write_bytes(model.SerializeToString())
    outputs = floating.runner(images), OnnxRunner(target, RunnerOptions())(images)
    for wanted, got in zip(*graph_for(floating.decoder).comparable(*outputs), strict=True):
        error = float(np.sqrt(np.square(wanted - got).mean()) / (wanted.std() + 1e-3))
        if not error <= _MOST_ERROR:
            raise ExportError(
                f"In float16 the outputs are off by {error:.0%} of their spread, so nothing was "
                "written. Leave half out."
            )
