"""Checks a rotated detector's exports, and repeats `structures/rotated.py` as ONNX operators."""

import numpy as np

from paddlekit.inference.decoder import Outputs
from paddlekit.inference.export_graph import score_mismatch
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.structures.rotated import SIGNS
from paddlekit.structures.standard_fields import CORNERS
from paddlekit.tasks.det.graph import BoxGraph
from paddlekit.tasks.det.graph_looks import Sighting
from paddlekit.tasks.det.graph_nms import Found, best_of_each_class, likely_rows, one_by_one
from paddlekit.tasks.det.graph_rows import Outline, Rows
from paddlekit.tasks.obb.decoder import EndToEndCorners, RotatedDetection

_TINY, _SHRINK = 1e-12, 1e-4  # float32 needs a wider gap between edges that would coincide


def _cross(first: Value, second: Value) -> Value:
    return first.take(0, -1) * second.take(1, -1) - first.take(1, -1) * second.take(0, -1)


def _edges(corners: Value) -> Value:
    return corners.take([1, 2, 3, 0], -2) - corners


def _across(vectors: Value) -> Value:
    return vectors.take([1, 0], 1) * [-1, 1]


def _squared(vectors: Value) -> Value:
    return (vectors * vectors).sum(1).unsqueeze(1)


def _direction(doubled: Value) -> Value:
    """The unit vector at half of each one's angle. Each formula fails on the other's side."""
    graph, cos, sin = doubled.graph, doubled.slice(0, 1, 1), doubled.slice(1, 2, 1)
    length = _squared(doubled).op("Sqrt") + 1e-9
    halved = (cos >= 0).where(
        graph.concat(length + cos, sin, axis=1), graph.concat(sin, length - cos, axis=1)
    )
    return halved / _squared(halved).op("Sqrt")


def _corners(shapes: Value, factors: Value) -> Value:
    unit = _direction(shapes.slice(4, 6, 1))
    first = unit * shapes.slice(2, 3, 1) * factors / 2
    second = _across(unit) * shapes.slice(3, 4, 1) * factors / 2
    along = (_squared(first) >= _squared(second)).where(first, second)
    along = (along.slice(0, 1, 1) > 0).where(along, along * -1)
    ratio = _cross(first, second).op("Abs").unsqueeze(1) / _squared(along).maximum(_TINY)
    axes = shapes.graph.concat(along.unsqueeze(1), (_across(along) * ratio).unsqueeze(1), axis=1)
    signs = shapes.graph.constant(SIGNS, np.float32)
    return (shapes.slice(0, 2, 1) * factors).unsqueeze(1) + signs @ axes


def _swept_inside(own: Value, other: Value) -> Value:
    """The area between the origin and the parts of `own`'s edges that lie within `other`."""
    walls = _edges(other).unsqueeze(1)
    depth = _cross(walls, own.unsqueeze(2) - other.unsqueeze(1))
    change = _cross(walls, _edges(own).unsqueeze(2))
    crossing = depth / (change.op("Abs") > 0).where(change, _TINY) * -1
    start = (change >= 0).where(crossing, 0).max(2).maximum(0).minimum(1)
    end = (change < 0).where(crossing, 1).min(2).maximum(start).minimum(1)
    return (_cross(own, _edges(own)) * (end - start)).sum(1) / 2


def _areas(corners: Value) -> Value:
    return _cross(_edges(corners).take(0, 1), _edges(corners).take(1, 1))


def _intersections(one: Value, others: Value) -> Value:
    origin = (one.sum(1) / 4).unsqueeze(1)
    one, others = (one - origin) * (1 - _SHRINK), others - origin
    return (_swept_inside(one, others) + _swept_inside(others, one)).maximum(0)


def iou(one: Value, others: Value) -> Value:
    shared = _intersections(one, others)
    return shared / (_areas(one) + _areas(others) - shared).maximum(_TINY)


def _least_rectangle(points: Value) -> Value:
    """[1, 4, 2] around 8 points. One of its sides runs through two of them."""
    first, second = np.triu_indices(8, 1)
    along = points.take(second) - points.take(first)
    lengths = _squared(along).op("Sqrt")
    along = (lengths > _SHRINK).where(along / lengths.maximum(_SHRINK), [1, 0])
    axes = points.graph.concat(along.unsqueeze(1), _across(along).unsqueeze(1), axis=1)
    origin = points.slice(0, 1)
    places = axes @ (points - origin).transpose(1, 0)
    low, high = places.min(2), places.max(2)
    best = ((high - low).take(0, 1) * (high - low).take(1, 1)).op("ArgMin", dtype=np.int64)
    centre = ((low + high) / 2).take(best) @ axes.take(best.take(0)) + origin
    x, y = (along.take(best).slice(n, n + 1, 1) for n in (0, 1))
    parts = centre, (high - low).take(best), x * x - y * y, 2 * x * y
    return _corners(points.graph.concat(*parts, axis=1), points.graph.constant([1.0, 1.0]))


class RotatedGraph(BoxGraph, of=RotatedDetection):
    end_to_end_class = EndToEndCorners
    outline = Outline(CORNERS.name, iou, _intersections, _areas)

    def output_mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        if difference := score_mismatch(expected[1], actual[1]):
            return difference
        gaps = np.abs(expected[0] - actual[0])
        if not (gaps[..., :4] <= 0.05 + 1e-3 * expected[0][..., 2:4].max(-1, keepdims=True)).all():
            return f"boxes that are off by up to {gaps[..., :4].max():.2g} pixels"
        is_alike = gaps[..., 4:].max() <= 2e-3 * max(1, np.abs(expected[0][..., 4:]).max())
        return None if is_alike else "other angles"

    def merged_fields(self, first: Rows, second: Rows) -> dict[str, Value]:
        both = first.shapes.graph.concat(first.shapes, second.shapes)
        return {CORNERS.name: _least_rectangle(both.reshape(8, 2))}

    def objects(self, outputs: list[Value], picture: GraphPicture, least: Value) -> Sighting:
        scores, settings = self.limits(outputs[1], least)
        graph, (likely, scores) = scores.graph, likely_rows(scores, settings)
        corners = _corners(outputs[0].take(likely), picture.to_source())
        extent = graph.vector(*picture.source).cast(np.float32)
        low, high = (side.maximum(0).minimum(extent) for side in (corners.min(1), corners.max(1)))
        is_seen = (high - low).min(1) > 0  # not those that lie in the padding
        scores = best_of_each_class(is_seen.unsqueeze(1).where(scores, 0), settings)
        found = one_by_one(Found.passing(scores, settings.score_threshold), corners, settings, iou)
        found = found.above(least, self.decoder.first_class)
        rows = found.as_rows(graph.concat(low, high, axis=1).take(found.rows), self.outline)
        return Sighting.of(rows.having(corners=corners.take(found.rows)))
