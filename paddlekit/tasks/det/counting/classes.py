"""Gives each object one class, unless the training labels gave such objects two."""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.errors import ModelError
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.nms import overlapping_pairs, reaches

# Two predicted boxes with an IoU over the first number are on one object. Labels count as
# overlapping from a lower IoU, because predictions stray from them.
SAME_OBJECT, _LABELS_OVERLAP = 0.7, 0.5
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
            rows = np.stack(overlapping_pairs(objects, _LABELS_OVERLAP, same_class=False))
            overlaps.update(map(tuple, np.sort(objects.classes[rows].T).tolist()))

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
    replaced: Sequence[float] = ()
    """The classes' own thresholds, where one for all is asked for in their place.

    A row under its own takes no object from a row that reaches its own. Otherwise a lower
    threshold would let faint rows in, and so lose what the model finds by itself.
    """

    @classmethod
    def of(cls, card: ModelCard, class_count: int) -> "OneClassRule":
        is_common = card.score_threshold is not None and not card.class_thresholds
        replaced = (card.replaced_thresholds if is_common else None) or ()
        if len(replaced) not in (0, class_count):
            raise ModelError(
                f"model.yml has {len(replaced)} replaced_thresholds for {class_count} classes."
            )
        if (learned := card.learned_from) is None:
            return cls(class_count, [], _BOTH_MEANT, replaced)
        allowed = [min(pair) * class_count + max(pair) for pair in learned.overlapping_classes]
        return cls(class_count, allowed, np.inf, replaced)

    def rivals(self, found: Instances) -> tuple[np.ndarray, np.ndarray]:
        """The better and the worse row of each pair that gives one object two classes."""
        if not _has_several_classes(found):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        better, worse = overlapping_pairs(found, SAME_OBJECT, same_class=False)
        if not len(worse):
            return better, worse
        low, high = np.sort([found.classes[better], found.classes[worse]], axis=0)
        clashes = ~np.isin(low * self.class_count + high, self.allowed)
        clashes &= found.confidence[worse] < self.kept_from
        if self.replaced:
            passes = reaches(found.confidence, found.classes, np.array(self.replaced))
            clashes &= passes[better] | ~passes[worse]
        return better[clashes], worse[clashes]

    def is_second(self, found: Instances) -> np.ndarray:
        """Whether each row only gives a second class to a better one. `found` is best first."""
        is_second = np.zeros(len(found), bool)
        is_second[self.rivals(found)[1]] = True
        return is_second
