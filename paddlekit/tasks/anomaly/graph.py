"""Checks an anomaly detector's exports, and gives its verdict inside an end-to-end one."""

import numpy as np

from paddlekit.inference.decoder import Outputs
from paddlekit.inference.end_to_end import THRESHOLDS
from paddlekit.inference.export_graph import ExportGraph
from paddlekit.inference.result import Result
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.anomaly.decoder import AnomalyScoring, EndToEndHeat
from paddlekit.tasks.anomaly.result import AnomalyResult

_LEEWAY = 2e-3


class AnomalyGraph(ExportGraph[AnomalyScoring], of=AnomalyScoring):
    end_to_end_class = EndToEndHeat
    has_thresholds = True
    needs_exact_last_layer = True

    def output_shapes(self) -> dict[str, tuple[int | str, ...]]:
        return {"heat_map": ("height", "width")}

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        gap = max(np.abs(a - b).max() for a, b in zip(expected, actual, strict=True))
        return None if gap <= _LEEWAY else f"scores that are off by {gap:.2g}"

    def results(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        (score, heat), graph = outputs, picture.pixels.graph
        least = graph.constant(self.decoder.own_thresholds(), np.float32, THRESHOLDS).take([1])
        sizes = graph.vector(1, 1, *picture.source[::-1])
        heat = heat.unsqueeze(0).unsqueeze(0).op("Resize", None, None, sizes, mode="linear")
        parts = score, (score > least).cast(np.int64), heat.take(0).take(0)
        return dict(zip(EndToEndHeat.output_names, parts, strict=True))

    def without_thresholds(self) -> ModelCard:
        return self.card

    def result_mismatch(self, expected: Result, actual: Result) -> str | None:
        assert isinstance(expected, AnomalyResult) and isinstance(actual, AnomalyResult)
        return self.output_mismatch(*([own.scores, own.heat_map] for own in (expected, actual)))
