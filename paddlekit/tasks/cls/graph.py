"""Checks a classifier's exports, and ranks its classes inside an end-to-end one."""

from typing import ClassVar

import numpy as np

from paddlekit.inference.decoder import Decoder, Outputs
from paddlekit.inference.export_graph import ExportGraph
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.tasks.cls.decoder import Classification, ClassLogits, EndToEndClasses


class ClassGraph(ExportGraph[Classification], of=Classification):
    end_to_end_class: ClassVar[type[Decoder] | None] = EndToEndClasses
    paddlex_export_converts = True

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        # Probabilities near 0, 1 or uniform would hide a wrong network; their logs don't.
        # Paddle's softmax stops at e^-64, and other runtimes go lower.
        wanted, got = (np.log(out[0].astype(np.float64).clip(1e-26)) for out in (expected, actual))
        error, allowed = np.abs(wanted - got).max(), 1e-3 * np.ptp(wanted) + 1e-5
        if error <= allowed:
            return None
        return f"log-probabilities that are off by {error:.2g}, where {allowed:.2g} is allowed"

    def results(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        return dict(zip(EndToEndClasses.output_names, outputs[0].topk(), strict=True))


class LogitGraph(ClassGraph, of=ClassLogits):
    end_to_end_class = None

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        wanted, got = ([self.decoder.class_scores(outputs)] for outputs in (expected, actual))
        return super().output_mismatch(wanted, got)
