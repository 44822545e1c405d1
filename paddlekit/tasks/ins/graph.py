"""Checks an instance segmenter's exports, and paints its masks inside an end-to-end one."""

from collections.abc import Sequence

import numpy as np

from paddlekit.inference.decoder import Outputs
from paddlekit.inference.export_graph import score_mismatch
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.structures.standard_fields import MASKS
from paddlekit.tasks.det.graph import BoxGraph, RegionGraph
from paddlekit.tasks.det.graph_looks import Sighting
from paddlekit.tasks.det.graph_nms import Found
from paddlekit.tasks.ins import graph_masks
from paddlekit.tasks.ins.decoder import RUNS, EndToEndMaskedRegions, EndToEndMasks, MaskedRegions
from paddlekit.tasks.ins.dynamic_masks import DECAYED_SHARE, DynamicMasks
from paddlekit.tasks.ins.grid_targets import MASK_STRIDE


class _MaskGraph(BoxGraph):
    """A plane for each object would fill the memory on a large photo, so windows give runs."""

    def end_to_end_names(self) -> Sequence[str]:
        *rows, planes = super().end_to_end_names()
        masks = {"never": [planes], "when_large": [planes, RUNS], "always": [RUNS]}
        return [*rows, *masks[self.tiling]]

    def output_shapes(self) -> dict[str, tuple[int | str, ...]]:
        return {
            **super().output_shapes(),
            MASKS.name: ("count", "rows", "columns"),
            RUNS: ("runs", 4),
        }

    def final(self, seen: Sighting, size: Value, names: Sequence[str]) -> dict[str, Value]:
        found = self.selected(seen)
        runs = graph_masks.runs_of(found, seen, size)
        results = {**found.columns, RUNS: runs.cast(np.int32)}
        if MASKS.name in names:
            results[MASKS.name] = graph_masks.planes_of(runs, found.count, size, RUNS in names)
        return {name: results[name] for name in names}


class MaskedRegionGraph(_MaskGraph, RegionGraph, of=MaskedRegions):
    end_to_end_class = EndToEndMaskedRegions

    def objects(self, outputs: list[Value], picture: GraphPicture, least: Value) -> Sighting:
        (rows, cells), factors = self.suppressed(outputs, picture, least), picture.to_source()
        frames = outputs[0].take(cells) * factors.graph.concat(factors, factors)
        return Sighting.of(rows, *graph_masks.painted(outputs[2].take(cells), frames, picture))


class DynamicMaskGraph(_MaskGraph, of=DynamicMasks):
    decoder: DynamicMasks
    end_to_end_class = EndToEndMasks
    box_leeway = 1.0  # its boxes are whole pixels

    def objects(self, outputs: list[Value], picture: GraphPicture, least: Value) -> Sighting:
        scores, kernels, features = outputs
        (rivals, least_areas), constant = self.decoder.rivals(), scores.graph.constant
        peaks = (scores >= scores.take(rivals).max(0)).where(scores, 0)
        # A cell's score only falls from here, so one below its threshold can't be in the results.
        peaks, settings = self.limits(peaks, least)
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
        found = found._replace(scores=scores).best(settings.keep_topk).above(least, 0)

        rows, columns = features.dim(1), features.dim(2)
        planes = chances.reshape(-1, rows, columns).op("Pad", [0, 1, 1, 0, 1, 1], mode="edge")
        factors = picture.to_source() * MASK_STRIDE
        frame = scores.graph.vector(-1, -1, columns + 1, rows + 1).cast(
            np.float32
        ) * scores.graph.concat(factors, factors)
        frames = (found.scores * 0).unsqueeze(1) + frame
        runs, boxes = graph_masks.painted(
            planes.take(found.rows), frames, picture, finds_boxes=True
        )
        seen = Sighting.of(found.as_rows(boxes, self.outline), runs)
        return seen._replace(rows=seen.rows.only(boxes.take(2, 1) > 0))  # not those in the padding

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        for name, wanted, got in zip(
            self.decoder.output_names[1:], expected[1:], actual[1:], strict=True
        ):
            axes = (0, 1) if name == "kernels" else (0, 2, 3)  # channels have scales of their own
            errors, sizes = np.abs(wanted - got).max(axis=axes), np.abs(wanted).max(axis=axes)
            if not (errors <= 3e-3 * np.maximum(sizes, np.median(sizes)) + 1e-6).all():
                return f"{name} that are off by {errors.max():.2g}"
        return score_mismatch(expected[0], actual[0])
