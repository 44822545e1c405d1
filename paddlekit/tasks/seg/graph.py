"""Checks a segmenter's exports, and makes the label map inside an end-to-end one."""

from typing import ClassVar

import numpy as np

from paddlekit.inference.decoder import Decoder, Outputs
from paddlekit.inference.export_graph import ExportGraph, score_mismatch
from paddlekit.inference.graph_windows import Look
from paddlekit.inference.logits import softmax
from paddlekit.inference.result import Result
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.tasks.seg import graph_tiling
from paddlekit.tasks.seg.decoder import EndToEndMap, Segmentation
from paddlekit.tasks.seg.foreign import MapIds, MapIdsAndScores, MapLogits

_MOST_TIED_PIXELS, _MOST_TIED_IDS = 0.02, 0.001


class MapGraph(ExportGraph[Segmentation], of=Segmentation):
    end_to_end_class: ClassVar[type[Decoder] | None] = EndToEndMap
    finds_scale = True

    def output_shapes(self) -> dict[str, tuple[int | str, ...]]:
        return {"label_map": ("height", "width")}

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        return score_mismatch(expected[-1], actual[-1])

    def results(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        return {"label_map": graph_tiling.labels(outputs, picture)}

    def photo_results(self, photo: Value, look: Look) -> dict[str, Value]:
        if self.tiling == "always":
            return {"label_map": graph_tiling.in_tiles(photo, look, self.card.recipe["tile"])}
        if self.tiling == "when_large":
            return {"label_map": graph_tiling.at_own_scale(photo, look, self.card)}
        return super().photo_results(photo, look)

    def result_mismatch(self, expected: Result, actual: Result) -> str | None:
        share = np.mean(expected.label_map != actual.label_map)
        return f"other classes for {share:.0%} of the pixels" if share > _MOST_TIED_PIXELS else None


class LogitGraph(MapGraph, of=MapLogits):
    end_to_end_class = None

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        return score_mismatch(softmax(expected[-1], axis=1), softmax(actual[-1], axis=1))


class IdGraph(MapGraph, of=MapIds):
    end_to_end_class = None

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        if isinstance(self.decoder, MapIdsAndScores):
            return super().output_mismatch(expected, actual)
        share = np.mean(expected[0] != actual[0])
        return f"other classes for {share:.1%} of the pixels" if share > _MOST_TIED_IDS else None
