"""Checks an instance segmenter's exports, and paints its masks inside an end-to-end one."""

import numpy as np

from paddlekit.inference.decoder import Outputs
from paddlekit.inference.export_graph import score_mismatch
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.structures.fields import Field
from paddlekit.tasks.det.graph import BoxGraph, RegionGraph
from paddlekit.tasks.det.graph_nms import Found, iou
from paddlekit.tasks.ins.decoder import EndToEndMaskedRegions, EndToEndMasks, MaskedRegions
from paddlekit.tasks.ins.dynamic_masks import DECAYED_SHARE, DynamicMasks
from paddlekit.tasks.ins.graph_masks import painted
from paddlekit.tasks.ins.grid_targets import MASK_STRIDE


class MaskedRegionGraph(RegionGraph, of=MaskedRegions):
    end_to_end_class = EndToEndMaskedRegions

    def field_values(
        self, field: Field, values: Value, boxes: Value, picture: GraphPicture
    ) -> Value:
        factors = picture.to_source()
        return painted(values, boxes * factors.graph.concat(factors, factors), picture)[0]


class DynamicMaskGraph(BoxGraph, of=DynamicMasks):
    decoder: DynamicMasks
    end_to_end_class = EndToEndMasks
    box_leeway = 1.0  # its boxes are whole pixels

    def results(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        scores, kernels, features = outputs
        (rivals, least_areas), constant = self.decoder.rivals(), scores.graph.constant
        peaks = (scores >= scores.take(rivals).max(0)).where(scores, 0)
        # A cell's score only falls from here, so one below its threshold can't be in the results.
        peaks, settings = self.limits(peaks)
        found = Found.passing(peaks, settings.score_threshold).best(settings.topk)
        logits = kernels.take(found.rows) @ features.reshape(features.dim(0), -1)
        chances, inside = logits.op("Sigmoid"), (logits > 0).cast(np.float32)
        areas = inside.sum(1)
        scores = found.scores * (chances * inside).sum(1) / areas.maximum(1)
        scores = (areas > constant(least_areas).take(found.rows)).where(scores, 0)
        found = Found(scores.graph.arange(0, scores.dim(0)), found.classes, scores).best()

        inside, areas = inside.take(found.rows), areas.take(found.rows)
        shared = inside @ inside.transpose(1, 0)
        overlaps = shared / (areas.unsqueeze(1) + areas - shared).maximum(1)
        overlaps = (
            found.classes.unsqueeze(1).equals(found.classes).where(overlaps, 0).op("Trilu", 1)
        )
        squares = overlaps * overlaps
        worst = (squares - squares.max(0).unsqueeze(1)).max(0).maximum(0)
        scores = found.scores * (worst / -(settings.sigma or 0.5)).op("Exp")
        scores = (scores >= settings.score_threshold * DECAYED_SHARE).where(scores, 0)
        found = (
            found._replace(scores=scores)
            .best(settings.keep_topk)
            .above(self.decoder.own_thresholds(), 0)
        )

        rows, columns = features.dim(1), features.dim(2)
        planes = chances.reshape(-1, rows, columns).op("Pad", [0, 1, 1, 0, 1, 1], mode="edge")
        factors = picture.to_source() * MASK_STRIDE
        frame = scores.graph.vector(-1, -1, columns + 1, rows + 1).cast(
            np.float32
        ) * scores.graph.concat(factors, factors)
        frames = (found.scores * 0).unsqueeze(1) + frame
        masks, boxes = painted(planes.take(found.rows), frames, picture, finds_boxes=True)
        seen = (boxes.take(2, 1) > 0).nonzero()  # not those that lie in the padding
        results = {"boxes": boxes, "scores": found.scores, "class_ids": found.classes}
        rest = {name: values.take(seen) for name, values in results.items()}
        kept = seen.take(self.first_classes(rest, iou))
        return {name: values.take(kept) for name, values in (results | {"masks": masks}).items()}

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        for name, wanted, got in zip(
            self.decoder.output_names[1:], expected[1:], actual[1:], strict=True
        ):
            axes = (0, 1) if name == "kernels" else (0, 2, 3)  # channels have scales of their own
            errors, sizes = np.abs(wanted - got).max(axis=axes), np.abs(wanted).max(axis=axes)
            if not (errors <= 3e-3 * np.maximum(sizes, np.median(sizes)) + 1e-6).all():
                return f"{name} that are off by {errors.max():.2g}"
        return score_mismatch(expected[0], actual[0])
