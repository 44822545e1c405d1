"""Puts int8 into an ONNX graph, with ONNX Runtime's quantization."""

import contextlib
import io
import logging
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import onnx

from paddlekit.errors import ExportError
from paddlekit.export.room import blaming_a_full_disk
from paddlekit.inference.runners import feeds_for
from paddlekit.runtime import stack

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Between two int8 layers, these are faster in int8 than a round trip through float.
_BETWEEN = ("Relu", "Clip", "Add", "MaxPool", "Concat", "GlobalAveragePool")


class Scheme(NamedTuple):
    """Signed weights take 7 bits, as 8 would overflow AVX2's sums. Unsigned ones are slower."""

    averages_ranges: bool
    is_unsigned: bool
    is_dynamic: bool = False
    is_learned: bool = False  # by quantization-aware training

    def __str__(self) -> str:
        ranges = "averaged" if self.averages_ranges else "min-max"
        ranges = "each input's own" if self.is_dynamic else ranges
        weights = "8-bit unsigned" if self.is_unsigned else "7-bit signed"
        training = "quantization-aware training, " if self.is_learned else ""
        return f"{training}{ranges} ranges, {weights} weights"


SCHEMES = [Scheme(averages, unsigned) for unsigned in (False, True) for averages in (False, True)]
# For transformers, whose activations have outliers that no fixed range suits.
DYNAMIC_SCHEMES = [Scheme(False, unsigned, is_dynamic=True) for unsigned in (False, True)]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Keeps ONNX Runtime's quantizer from printing, and from configuring the root logger."""
    handlers, disabled = list(logging.root.handlers), logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
        logging.root.handlers[:] = handlers


class Quantizer:
    """`layers` has the number of weights in each node that can be quantized, in running order."""

    def __init__(self, source: Path, scratch: Path) -> None:
        runtime, self.folded = stack.import_onnxruntime(), scratch / "folded.onnx"
        options = runtime.SessionOptions()
        # This level folds constants and BatchNorm, and keeps to the standard operators.
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(self.folded), 3
        runtime.InferenceSession(str(source), options, providers=["CPUExecutionProvider"])
        model = onnx.load(self.folded)
        for number, node in enumerate(model.graph.node):
            node.name = f"{node.op_type}_{number}"
        standard = [entry for entry in model.opset_import if not entry.domain]
        del model.opset_import[:]
        model.opset_import.extend(standard[:1])
        onnx.save(model, self.folded)
        self._nodes, self._inputs = list(model.graph.node), [own.name for own in model.graph.input]
        sizes = {tensor.name: int(np.prod(tensor.dims)) for tensor in model.graph.initializer}
        self.layers = {
            node.name: sizes[node.input[1]]
            for node in self._nodes
            if node.op_type in _WEIGHTED and node.input[1] in sizes
        }
        # A last layer's output is rounded too, which costs more accuracy than its few weights save.
        self.last_layers = self._without_later_layer()

    def share_of(self, layers: Collection[str]) -> float:
        return sum(self.layers[name] for name in layers) / sum(self.layers.values())

    def transformer_layers(self) -> list[str]:
        """The dense layers of a network with attention, which multiplies two computed matrices."""
        products = [node.name for node in self._nodes if node.op_type == "MatMul"]
        dense = [name for name in products if name in self.layers]
        return dense if len(dense) < len(products) else []

    def _without_later_layer(self) -> set[str]:
        feeding, last = set[str](), set()
        for node in reversed(self._nodes):
            feeds_a_layer = bool(feeding.intersection(node.output))
            if node.name in self.layers and not feeds_a_layer:
                last.add(node.name)
            if node.name in self.layers or (
                feeds_a_layer and node.op_type not in ("Shape", "TopK")
            ):
                feeding.update(node.input)
        return last

    def with_those_between(
        self, layers: Collection[str], kinds: Collection[str] = _BETWEEN
    ) -> list[str]:
        """Nothing else is quantized, so decoding stays in float."""
        from_layers, candidates = set[str](), []
        for node in self._nodes:
            inputs = node.input[:1] if node.op_type == "Clip" else node.input
            if node.name in layers or (node.op_type in kinds and from_layers.issuperset(inputs)):
                from_layers.update(node.output)
                candidates.append(node)
        wanted, chosen = set[str](), []
        for node in reversed(candidates):
            if node.name in layers or node.op_type in ("Relu", "Clip") or node.output[0] in wanted:
                wanted.update(node.input)
                chosen.append(node.name)
        return chosen

    def write(
        self, target: Path, layers: Collection[str], images: Sequence[np.ndarray], scheme: Scheme
    ) -> None:
        from onnxruntime import quantization

        kinds, feeds = (
            quantization.QuantType,
            (feeds_for(self._inputs, image, {}) for image in images),
        )
        weights: dict[str, object] = {
            "per_channel": True,
            "reduce_range": not scheme.is_unsigned,
            "weight_type": kinds.QUInt8 if scheme.is_unsigned else kinds.QInt8,
        }
        try:
            with _quietly(), blaming_a_full_disk(self.folded.parent, self.folded):
                if scheme.is_dynamic:
                    quantization.quantize_dynamic(
                        self.folded, target, ["MatMul"], nodes_to_quantize=list(layers), **weights
                    )
                    return
                quantization.quantize_static(
                    self.folded,
                    target,
                    SimpleNamespace(get_next=lambda: next(feeds, None)),
                    quant_format=quantization.QuantFormat.QDQ,
                    op_types_to_quantize=[*_WEIGHTED, *_BETWEEN],
                    nodes_to_quantize=self.with_those_between(layers),
                    activation_type=kinds.QUInt8,
                    extra_options={"CalibMovingAverage": scheme.averages_ranges},
                    **weights,
                )
        except OSError:  # the scratch folder names a full disk
            raise
        except Exception as error:  # its exceptions share no narrower base
            reason = " ".join(str(error).split())[-300:]
            raise ExportError(f"ONNX Runtime can't quantize this network: {reason}") from error
