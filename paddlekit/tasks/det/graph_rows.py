"""The objects of an image inside an exported graph, and the pairs of them that overlap."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from paddlekit.onnx_builder import Value

Measure = Callable[[Value, Value], Value]

TINY = 1e-9
_NEIGHBOURS_AT_ONCE = 128


def corners_of(boxes: Value) -> tuple[Value, Value]:
    return boxes.slice(0, 2, -1), boxes.slice(2, 4, -1)


def sizes(boxes: Value) -> Value:
    low, high = corners_of(boxes)
    return high - low


def _product(sides: Value) -> Value:
    return sides.take(0, -1) * sides.take(1, -1)


def areas(boxes: Value) -> Value:
    return _product(sizes(boxes))


def intersections(first: Value, second: Value) -> Value:
    low, high = first.maximum(second).slice(0, 2, -1), first.minimum(second).slice(2, 4, -1)
    return _product((high - low).maximum(0))


def iou(first: Value, second: Value) -> Value:
    shared = intersections(first, second)
    return shared / (areas(first) + areas(second) - shared).maximum(TINY)


class Outline(NamedTuple):
    """The column that gives objects their shape, and the functions that measure it."""

    name: str
    iou: Measure
    intersections: Measure
    areas: Callable[[Value], Value]


UPRIGHT = Outline("boxes", iou, intersections, areas)


@dataclass(frozen=True)
class Rows:
    """`Instances` as columns: `boxes`, `scores`, the model's `class_ids`, and any others."""

    columns: dict[str, Value]
    outline: Outline

    @property
    def boxes(self) -> Value:
        return self.columns["boxes"]

    @property
    def scores(self) -> Value:
        return self.columns["scores"]

    @property
    def classes(self) -> Value:
        return self.columns["class_ids"]

    @property
    def shapes(self) -> Value:
        return self.columns[self.outline.name]

    @property
    def count(self) -> Value:
        return self.scores.dim(0)

    @property
    def values(self) -> list[Value]:
        return list(self.columns.values())

    def like(self, values: Iterable[Value]) -> "Rows":
        """Rows with these columns' names. It takes no more of the `values` than it needs."""
        return replace(self, columns=dict(zip(self.columns, values, strict=False)))

    def having(self, **columns: Value) -> "Rows":
        return replace(self, columns=self.columns | columns)

    def take(self, positions: Value) -> "Rows":
        return self.like(column.take(positions) for column in self.values)

    def only(self, is_kept: Value) -> "Rows":
        return self.take(is_kept.nonzero())

    def without(self, positions: Value) -> "Rows":
        return self.only(~marked(self.count, positions))

    def joined(self, *others: "Rows") -> "Rows":
        parts = ([rows.columns[name] for rows in (self, *others)] for name in self.columns)
        return self.like(self.scores.graph.concat(*own) for own in parts)

    def best_first(self) -> "Rows":
        return self.take(self.scores.topk()[1])


def marked(count: Value, positions: Value) -> Value:
    """Whether each number under `count` is among the `positions`."""
    zeros = count.graph.arange(0, count + 1) * 0
    return zeros.op("ScatterElements", positions, positions * 0 + 1).slice(0, count) > 0


def among(is_wanted: Value, *positions: Value) -> list[Value]:
    kept = is_wanted.nonzero()
    return [own.take(kept) for own in positions]


def meeting_pairs(first: Value, second: Value) -> list[Value]:
    """The rows in each of all pairs of boxes that share some area.

    A block of neighbours is compared only with the boxes that reach it, since a matrix of all
    pairs would outgrow the memory on a crowded photo.
    """
    graph, order = first.graph, first.take(0, 1).topk()[1]

    def one_block(number: Value, own: Value, other: Value) -> list[Value]:
        block = order.slice(number * _NEIGHBOURS_AT_ONCE, (number + 1) * _NEIGHBOURS_AT_ONCE)
        boxes = first.take(block)
        hull = graph.concat(boxes.min(0).slice(0, 2), boxes.max(0).slice(2, 4))
        near = (intersections(hull, second) > 0).nonzero()
        pairs = (intersections(boxes.unsqueeze(1), second.take(near)) > 0).op("NonZero")
        found = block.take(pairs.take(0)), near.take(pairs.take(1))
        return [graph.concat(own, found[0]), graph.concat(other, found[1])]

    blocks = (first.dim(0) + (_NEIGHBOURS_AT_ONCE - 1)) / _NEIGHBOURS_AT_ONCE
    none = graph.constant(np.zeros(0, np.int64))
    return graph.loop(blocks, one_block, none, none)


def overlapping_pairs(found: Rows, least_iou: float, *, same_class: bool) -> list[Value]:
    """The earlier and the later row of each pair with over `least_iou`."""
    first, second = meeting_pairs(found.boxes, found.boxes)
    is_alike = found.classes.take(first).equals(found.classes.take(second))
    first, second = among((first < second) & (is_alike if same_class else ~is_alike), first, second)
    overlaps = found.outline.iou(found.shapes.take(first), found.shapes.take(second))
    return among(overlaps > least_iou, first, second)


def merged(found: Rows, iou_threshold: float) -> Rows:
    """`nms.merged`. Each round settles one more link of every chain of overlaps, so few are run."""
    found = found.best_first()
    better, worse = overlapping_pairs(found, iou_threshold, same_class=True)

    def settle(_: Value, is_dropped: Value) -> list[Value]:
        now = marked(found.count, *among(~is_dropped.take(better), worse))
        return [(~now.equals(is_dropped)).any(0), now]

    (is_dropped,) = found.scores.graph.loop(better.dim(0), settle, found.scores < 0, may_end=True)
    return found.only(~is_dropped)
