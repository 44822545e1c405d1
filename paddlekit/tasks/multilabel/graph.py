"""Checks a multi-label classifier's exports, and applies its thresholds in an end-to-end one."""

import numpy as np

from paddlekit.inference.decoder import Outputs
from paddlekit.inference.end_to_end import THRESHOLDS
from paddlekit.inference.export_graph import ExportGraph, score_mismatch
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.tasks.multilabel.decoder import EndToEndTags, Tagging


class TagGraph(ExportGraph[Tagging], of=Tagging):
    end_to_end_class = EndToEndTags
    has_thresholds = True

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        # Scores near 1 hide a wrong network as those near 0 do, so both ends are compared.
        return score_mismatch(expected[0], actual[0]) or score_mismatch(
            1 - expected[0], 1 - actual[0]
        )

    def results(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        scores, ids = outputs[0].topk()
        least = ids.graph.constant(self.decoder.own_thresholds(), np.float32, THRESHOLDS).take(ids)
        kept = (scores >= least).nonzero()
        return {"scores": scores.take(kept), "class_ids": ids.take(kept)}
