"""Checks a keypoint model's exports, and finds its points inside an end-to-end one."""

import json
from typing import ClassVar

import numpy as np

from paddlekit.data.labels.keypoints import LEAST_MARGIN, MARGIN
from paddlekit.inference.decoder import Decoder, Outputs
from paddlekit.inference.export_graph import score_mismatch
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.det.graph import BoxGraph
from paddlekit.tasks.det.graph_looks import Sighting
from paddlekit.tasks.det.graph_rows import Rows
from paddlekit.tasks.keypoints.decoder import (
    EndToEndKeypoints,
    EndToEndOnePose,
    KeypointDetection,
    OnePose,
)
from paddlekit.tasks.keypoints.duplicates import rows_without_duplicates
from paddlekit.tasks.keypoints.field import FOUND
from paddlekit.tasks.keypoints.graph_locating import located

_FAR = 1e9
_LOGIT_LEEWAY = 2e-3  # of their range


class KeypointGraph(BoxGraph, of=KeypointDetection):
    decoder: KeypointDetection
    end_to_end_class: ClassVar[type[Decoder] | None] = EndToEndKeypoints

    def metadata(self) -> dict[str, str]:
        field = self.decoder.field
        points = {"keypoint_names": field.names, "skeleton": field.edges}
        return {**super().metadata(), **{key: json.dumps(own) for key, own in points.items()}}

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        reach = 0.05 + 1e-3 * box_ops.sizes(expected[0]).max(axis=-1)
        for name, number in (("boxes", 0), ("keypoints", 2)):
            shifts = (
                np.abs(expected[number] - actual[number]).reshape(*reach.shape, -1).max(axis=-1)
            )
            if not (shifts <= reach).all():
                return f"{name} that are off by up to {shifts.max():.2g} pixels"
        gap = np.abs(expected[3] - actual[3]).max()
        if not gap <= _LOGIT_LEEWAY * np.ptp(expected[3]) + 1e-4:
            return f"heat maps that are off by {gap:.2g}"
        return score_mismatch(expected[1], actual[1])

    def objects(self, outputs: list[Value], picture: GraphPicture, least: Value) -> Sighting:
        (rows, cells), graph = self.suppressed(outputs, picture, least), least.graph
        own = self.decoder.points
        points = located(outputs[3], outputs[0].take(cells), outputs[2].take(cells), len(own.names))
        size = graph.vector(*picture.source).cast(np.float32)
        places = (points.slice(0, 2, 2) * picture.to_source()).maximum(0).minimum(size)
        is_owned = graph.constant(own.owned(self.card.num_classes)).take(rows.classes)
        scores = points.slice(2, 3, 2) * is_owned.unsqueeze(2)
        points = graph.concat(places, scores, axis=2)
        return Sighting.of(self.finished(rows.having(keypoints=points), size))

    def finished(self, found: Rows, size: Value) -> Rows:
        """The decoder's `finished` as operators."""
        return rows_without_duplicates(found, found.columns["keypoints"])


class OnePoseGraph(KeypointGraph, of=OnePose):
    end_to_end_class = EndToEndOnePose
    finds_scale = False

    def finished(self, found: Rows, size: Value) -> Rows:
        graph, points = size.graph, found.columns["keypoints"]
        places, scores = points.slice(0, 2, 2), points.slice(2, 3, 2)
        is_used = scores >= scores.max(1).unsqueeze(1).minimum(FOUND)
        low, high = is_used.where(places, _FAR).min(1), is_used.where(places, -_FAR).max(1)
        margin = (MARGIN * (high - low).max(1)).maximum(LEAST_MARGIN * size.max(0)).unsqueeze(1)
        corners = (low - margin).maximum(0), (high + margin).minimum(size)
        return found.having(boxes=graph.concat(*corners, axis=1))
