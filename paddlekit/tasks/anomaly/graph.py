"""Checks an anomaly detector's exports, and gives its verdict inside an end-to-end one."""

import numpy as np

from paddlekit.inference.decoder import Outputs
from paddlekit.inference.end_to_end import THRESHOLDS
from paddlekit.inference.export_graph import ExportGraph
from paddlekit.inference.graph_windows import (
    Look,
    Spans,
    frame_of,
    grid,
    is_tiling_on,
    over_windows,
    own_spans,
    size_of,
)
from paddlekit.inference.result import Result
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.anomaly.decoder import AnomalyScoring, EndToEndHeat
from paddlekit.tasks.anomaly.memory_bank import TOP_SHARE
from paddlekit.tasks.anomaly.result import AnomalyResult

_LEEWAY = 2e-3


def _resized(plane: Value, size: Value) -> Value:
    sizes = plane.graph.concat([1, 1], size.take([1, 0]))
    planes = plane.unsqueeze(0).unsqueeze(0).op("Resize", None, None, sizes, mode="linear")
    return planes.take(0).take(0)


def _sources(spans: Spans, cells: Value) -> tuple[Value, Value]:
    """`windows._sources` as operators."""
    extent, length = spans.ends.take(0), spans.ends.take(-1)
    count = (2 * length * cells + extent) / (2 * extent)
    doubled = (2 * cells.graph.arange(0, count) + 1) * length / count
    gaps = (doubled.unsqueeze(1) - (spans.starts + spans.ends)).cast(np.float32).op("Abs")
    owners = (gaps * -1).op("ArgMax", axis=1, keepdims=0)
    inner = (doubled - 2 * spans.starts.take(owners)) * cells / (2 * extent)
    return owners, inner.maximum(0).minimum(cells - 1)


def _stitched(maps: Value, across: Spans, down: Spans) -> Value:
    """`windows.stitched` as operators."""
    height, width = maps.dim(1), maps.dim(2)
    (x_owners, columns), (y_owners, rows) = _sources(across, width), _sources(down, height)
    offsets = (x_owners * down.starts.dim(0) * height * width + columns).unsqueeze(0)
    return maps.reshape(-1).take(offsets + ((y_owners * height + rows) * width).unsqueeze(1))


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
        """A window's heat map keeps one value for each patch, as stitching needs it."""
        score, heat = outputs
        size = heat.graph.vector(*picture.source)
        return self._verdict(score, heat if self.card.windows else _resized(heat, size))

    def photo_results(self, photo: Value, look: Look) -> dict[str, Value]:
        """`AnomalyScoring.result_of_tiles` as operators."""
        if (windows := self.card.windows) is None:
            return super().photo_results(photo, look)
        graph, is_on, spans = photo.graph, is_tiling_on(photo), own_spans(photo, windows)
        boxes = grid(*spans)
        count = boxes.dim(0) + (is_on.cast(np.int64) if windows.overview else 0)
        boxes = graph.concat(boxes, frame_of(photo).unsqueeze(0)).slice(0, count)
        scores, maps = over_windows(photo, boxes, lambda pixels, _: look(pixels)[0])
        heat = _stitched(maps, *spans)
        distances = (heat / (1 - heat).maximum(1e-6)).reshape(-1)
        top = (maps.dim(1) * maps.dim(2) / round(1 / TOP_SHARE)).maximum(self.decoder.least_top)
        worst = distances.topk()[0].slice(0, top).op("ReduceMean")
        score = worst / (worst + 1)
        if (
            windows.overview
        ):  # With tiling off, the one window stands in for it and changes nothing.
            limit = is_on.where(graph.constant(self.decoder.overview_limit), 1.0)
            own, coarse = (s / (s + (1 - s) * limit) for s in (scores.take(-1), maps.take(-1)))
            score, heat = score.maximum(own), heat.maximum(_resized(coarse, size_of(heat)))
        return self._verdict(score, _resized(heat, is_on.where(size_of(photo), size_of(heat))))

    def _verdict(self, score: Value, heat: Value) -> dict[str, Value]:
        least = score.graph.constant(self.decoder.own_thresholds(), np.float32, THRESHOLDS)
        parts = score, (score > least.take([1])).cast(np.int64), heat
        return dict(zip(EndToEndHeat.output_names, parts, strict=True))

    def without_thresholds(self) -> ModelCard:
        return self.card

    def result_mismatch(self, expected: Result, actual: Result) -> str | None:
        assert isinstance(expected, AnomalyResult) and isinstance(actual, AnomalyResult)
        return self.output_mismatch(*([own.scores, own.heat_map] for own in (expected, actual)))
