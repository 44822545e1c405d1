"""From a rotated detector's outputs to its results and metrics."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from paddlekit.inference.decoder import (
    Decoder,
    Metric,
    Outputs,
    Scored,
    Scores,
    score_mismatch,
)
from paddlekit.inference.end_to_end import EndToEnd
from paddlekit.inference.result import Result
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.geometry import to_source
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.obb import graph
from paddlekit.tasks.obb.metrics import score_rotated


class RotatedDetection(Detection):
    """For each cell, the network gives class scores and a shape of six numbers.

    Those are the centre, the two sides, and a vector at twice the first side's angle. A box that is
    turned by half a circle is the same box, and has the same vector.
    """

    model_type, task_name = "rotated_detector", "obb"
    metrics: ClassVar[Sequence[Metric]] = (Metric("obb_map"), Metric("obb_ap50"))
    output_names: ClassVar[Sequence[str]] = ("shapes", "scores")

    def detections(self, outputs: Outputs, sample: Sample) -> Instances:
        self.check_outputs(outputs, outputs[:2][-1])
        rows = np.flatnonzero(outputs[1].max(axis=1) > self.suppress.score_threshold)
        shapes, back = outputs[0][rows].astype(np.float64), to_source(sample)
        axes = rotated.half_axes(shapes[:, 2:4], np.arctan2(shapes[:, 5], shapes[:, 4]) / 2)
        centres, *axes_back = (part @ back[:2, :2].T for part in (shapes[:, :2], *axes))
        corners = rotated.from_axes(centres + back[:2, 2], *axes_back)
        boxes = rotated.extents(corners).clip(0, sample.source_size * 2).astype(np.float32)
        is_seen = (box_ops.sizes(boxes) > 0).all(axis=1)  # not those that lie in the padding
        scores = outputs[1][rows[is_seen]]
        return self.suppress(boxes[is_seen], scores, None, corners[is_seen], self.spared)

    def scored_rows(self, found: Instances, sample: Sample) -> list[Any]:
        return [*super().scored_rows(found, sample), found.corners]

    def summarise(self, dataset: Any, scored: list[Scored], metric: str | None = None) -> Scores:
        truth, results = self.as_coco(dataset, scored)
        corners = (own for _, found in scored for own in found[-1].tolist())
        for record, own in zip(results, corners, strict=True):
            record["corners"] = own
        return score_rotated(truth, results)

    def mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        if difference := score_mismatch(expected[1], actual[1]):
            return difference
        gaps = np.abs(expected[0] - actual[0])
        if not (gaps[..., :4] <= 0.05 + 1e-3 * expected[0][..., 2:4].max(-1, keepdims=True)).all():
            return f"boxes that are off by up to {gaps[..., :4].max():.2g} pixels"
        is_alike = gaps[..., 4:].max() <= 2e-3 * max(1, np.abs(expected[0][..., 4:]).max())
        return None if is_alike else "other angles"

    def finish(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        scores, settings = self.limits_in_graph(outputs[1])
        found, corners, boxes = graph.detections(outputs[0], scores, picture, settings)
        found = found.meant(self.own_thresholds(), self.first_class)
        parts = boxes.take(found.rows), found.scores, found.classes, corners.take(found.rows)
        rows = dict(zip(EndToEndCorners.output_names, parts, strict=True))
        kept = self.first_classes_in_graph(rows, graph.iou)
        return {name: values.take(kept) for name, values in rows.items()}

    def finished(self) -> Decoder:
        return EndToEndCorners(self.card)

    def covers_the_same(self, first: Result, second: Result) -> bool:
        gaps = np.abs(first.corners[0, :, None] - second.corners[0]).max(axis=2)
        return bool(gaps.min(axis=1).max() <= self.box_leeway)


class EndToEndCorners(EndToEnd, RotatedDetection):
    decoding: ClassVar[str | None] = "final_corners"
    output_names: ClassVar[Sequence[str]] = ("boxes", "scores", "class_ids", "corners")

    def detections(self, outputs: Outputs, sample: Sample) -> Instances:
        found = Instances(outputs[0], outputs[2], scores=outputs[1], corners=outputs[3])
        return self.suppress.limited(found, self.spared)
