"""Gives each object one class, unless the training labels gave such objects two."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from paddlekit.onnx_builder import Value
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.graph import Overlap
from paddlekit.tasks.det.nms import overlapping_pairs

# Two predicted boxes with an IoU over the first number are on one object. Labels count as
# overlapping from a lower IoU, because predictions stray from them.
_SAME_OBJECT, _LABELS_OVERLAP = 0.7, 0.5
# Fewer overlaps than this, or than this share of the rarer class, are slips of the labelling.
_LEAST_OVERLAPS, _LEAST_OVERLAPPING_SHARE = 2, 0.02
# A model that can't decide between two classes divides its confidence among them. One that gives
# the weaker of the two this score has learned that both apply.
_BOTH_MEANT = 0.6


def _has_several_classes(objects: Instances) -> bool:
    return bool((objects.classes != objects.classes[:1]).any())


def overlapping_classes(images: Iterable[Instances]) -> list[list[int]]:
    """The pairs of classes that the labels of these images put on one place."""
    overlaps, totals = collections.Counter[tuple[int, int]](), collections.Counter[int]()
    for objects in images:
        totals.update(objects.classes.tolist())
        if _has_several_classes(objects):
            pairs = objects.classes[np.stack(overlapping_pairs(objects, _LABELS_OVERLAP))]
            overlaps.update((low, high) for low, high in np.sort(pairs.T).tolist() if low < high)

    def is_usual(pair: tuple[int, int]) -> bool:
        rarer = min(totals[number] for number in pair)
        return overlaps[pair] >= min(rarer, max(_LEAST_OVERLAPS, _LEAST_OVERLAPPING_SHARE * rarer))

    return [list(pair) for pair in sorted(overlaps) if is_usual(pair)]


class OneClassRule(NamedTuple):
    """Finds the rows that only give a second class to a better row's object.

    Class ids count from 0, without a background.
    """

    class_count: int
    allowed: list[int]
    """The pairs of classes that may share an object, each as `low * class_count + high`."""
    kept_from: float
    """A second class with this score is kept too. It matters where the labels are unknown."""

    @classmethod
    def of(cls, card: ModelCard, class_count: int) -> "OneClassRule":
        if (learned := card.learned_from) is None:
            return cls(class_count, [], _BOTH_MEANT)
        pairs = learned.overlapping_classes
        return cls(class_count, [min(pair) * class_count + max(pair) for pair in pairs], np.inf)

    def is_second(self, found: Instances) -> np.ndarray:
        """For each row of `found`, which comes best first."""
        is_second = np.zeros(len(found), bool)
        if _has_several_classes(found):
            better, worse = overlapping_pairs(found, _SAME_OBJECT)
            low, high = np.sort([found.classes[better], found.classes[worse]], axis=0)
            clashes = (low < high) & ~np.isin(low * self.class_count + high, self.allowed)
            is_second[worse[clashes]] = True
        return is_second & (found.confidence < self.kept_from)

    def kept_in_graph(
        self, rows: dict[str, Value], classes: Value, has_threshold: Value, overlap: Overlap
    ) -> Value:
        """The positions of the `rows` that `is_second` would leave, as ONNX operators.

        Only those with a threshold compete, since a threshold of 0 asks for all rows. Runtimes
        differ on empty tensors, so a blank row goes before the others, and a blank pair too.
        """
        graph, count = classes.graph, classes.side(0)

        def with_blank(values: Value, *shape: int) -> Value:
            return graph.concat(graph.constant(np.zeros((1, *shape)), values.dtype), values)

        competing = with_blank(has_threshold.positions() + 1)
        boxes, ids = (
            with_blank(rows["boxes"], 4).take(competing),
            with_blank(classes).take(competing),
        )
        shapes = with_blank(rows["corners"], 4, 2).take(competing) if "corners" in rows else boxes
        low, high = boxes.part(0, 2, 1), boxes.part(2, 4, 1)
        meets = (high.expand(1).at_most(high) - low.expand(1).at_least(low)).min(2) > 0
        is_candidate = meets & ids.expand(1).equals(ids).op("Not")
        is_candidate = is_candidate & (competing.expand(1) < competing)
        pairs = with_blank(is_candidate.reshape(-1).positions())
        better, worse = pairs / competing.side(0), pairs % competing.side(0)
        first, second = ids.take(better), ids.take(worse)
        codes = first.at_most(second) * self.class_count + first.at_least(second)
        is_allowed = codes.expand(1).equals([-1, *self.allowed]).real.max(1) > 0
        clashes = (overlap(shapes.take(better), shapes.take(worse)) > _SAME_OBJECT) & is_allowed.op(
            "Not"
        )
        scores, losers = with_blank(rows["scores"]), clashes.where(competing.take(worse), 0)
        is_second = (scores * 0).op("ScatterElements", losers, losers.real * 0 + 1) > 0
        is_second = is_second & (scores < min(self.kept_from, 2.0))
        return is_second.op("Not").part(1, count + 1).positions()
