"""Checks a segmenter's exports, and makes the label map inside an end-to-end one."""

import numpy as np

from paddlekit.inference.decoder import Outputs
from paddlekit.inference.export_graph import ExportGraph, score_mismatch
from paddlekit.inference.result import Result
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.tasks.seg.decoder import EndToEndMap, Segmentation

_MOST_TIED_PIXELS = 0.02


class MapGraph(ExportGraph[Segmentation], of=Segmentation):
    end_to_end_class = EndToEndMap

    def output_shapes(self) -> dict[str, tuple[int | str, ...]]:
        return {"label_map": ("height", "width")}

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        return score_mismatch(expected[-1], actual[-1])

    def results(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        (width, height), graph = picture.content, picture.pixels.graph
        scores = outputs[-1].slice(0, height, 1).slice(0, width, 2).unsqueeze(0)
        sizes = graph.vector(1, self.card.num_classes, *picture.source[::-1])
        scores = scores.op("Resize", None, None, sizes, mode="linear").take(0)
        return {"label_map": scores.op("ArgMax", axis=0, keepdims=0).cast(np.uint8)}

    def result_mismatch(self, expected: Result, actual: Result) -> str | None:
        share = np.mean(expected.label_map != actual.label_map)
        return f"other classes for {share:.0%} of the pixels" if share > _MOST_TIED_PIXELS else None
