"""Finds the threshold that gives one class a recall, and says what any threshold does to it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.structures.margins import Interval, clustering, rate_on_new, share_on_new

NEVER = -1.0
"""The score of a true object that no threshold would find."""

_LEEWAY, _LEAST_LEEWAY = 2e-3, 2e-6  # of a score's logit, and of the score; runtimes differ by less


class ClassScores(NamedTuple):
    """One class's scores on a set of images, which are numbered from 0.

    `positives` has a score for each true object, or defective image, and `negatives` one for each
    prediction that would be a false alarm.
    """

    positives: np.ndarray
    positive_images: np.ndarray
    negatives: np.ndarray
    negative_images: np.ndarray
    images: int
    floor: float = 0.0
    """No threshold is put under this, since the model gives nothing there."""
    kinds: Sequence[str] = ()
    """Each positive's kind, such as its defect. A recall must hold for every kind."""
    outscored: int = 0
    """How many more objects would be found, if another class did not score higher on them."""

    def by_kind(self) -> dict[str, "ClassScores"]:
        kinds = np.array(self.kinds, object)
        return {
            name: self._replace(
                positives=self.positives[kinds == name],
                positive_images=self.positive_images[kinds == name],
                kinds=(),
            )
            for name in sorted(set(self.kinds))
        }


class OperatingPoint(NamedTuple):
    """What a threshold does on the scored images. The intervals are for as many new images."""

    threshold: float
    found: int
    support: int
    recall_interval: Interval
    false_alarms: int
    images: int
    false_alarm_interval: Interval
    """For the false alarms in an image."""

    @property
    def recall(self) -> float:
        return self.found / max(1, self.support)


def fewest_to_show(recall: float) -> float:
    """The number of objects from which a threshold that finds them all can promise `recall`."""
    return math.inf if recall >= 1 else math.ceil(recall / (1 - recall) - 1e-9)


def hits_needed(support: int, recall: float) -> int:
    """How many of these objects a threshold must find, for that recall of new ones.

    A new object is as likely to take any rank among n known ones, so the k best stand for a recall
    of k / (n + 1), and not k / n.
    """
    return min(support, max(1, math.ceil(recall * (support + 1) - 1e-9)))


def threshold_for(scores: ClassScores, recall: float) -> float | None:
    """The threshold at which new images are expected to have this recall, or as near as can be.

    It is None if no threshold finds anything.
    """
    if len(scores.kinds):
        each = (threshold_for(own, recall) for own in scores.by_kind().values())
        return min((own for own in each if own is not None), default=None)
    findable = np.sort(scores.positives[scores.positives > NEVER].astype(np.float64))[::-1]
    if not len(findable):
        return None
    last = float(findable[min(hits_needed(len(scores.positives), recall), len(findable)) - 1])
    # Down to the next false alarm, a lower threshold costs nothing here and finds more.
    below = float(scores.negatives[scores.negatives < last].max(initial=min(scores.floor, last)))
    last = float(findable[findable > below].min(initial=last))
    leeway = _LEEWAY * last * (1 - last) + _LEAST_LEEWAY
    highest = min((last + below) / 2, last - leeway)
    return _short_decimal(highest, max(highest - below, leeway) / 2)


def _short_decimal(value: float, room: float) -> float:
    """The shortest number of two places or more that is up to `room` under `value`."""
    lowered = (math.floor(value * 10**places) / 10**places for places in range(2, 9))
    # It stays above 0, which would ask a detector for every row, second classes too.
    return next((own for own in lowered if own > 0 and value - own <= room), 1e-8)


def point_at(scores: ClassScores, threshold: float) -> OperatingPoint:
    """Count what reaches `threshold`. The intervals hold even if these scores chose it."""
    positives, hits = scores.positives, scores.positives >= threshold
    # A few misses say little of how they cluster, so the weakest fifth of the scores is asked too.
    weak = positives > np.quantile(positives, 0.2) if len(positives) else hits
    splits = [own for own in (hits, weak) if own.any() and not own.all()] or [hits]
    clustered = max(clustering(own, scores.positive_images) for own in splits)
    alarms = scores.negative_images[scores.negatives >= threshold].astype(np.int64)
    return OperatingPoint(
        threshold,
        int(hits.sum()),
        len(hits),
        share_on_new(int(hits.sum()), len(hits), clustered),
        len(alarms),
        scores.images,
        rate_on_new(np.bincount(alarms, minlength=scores.images)),
    )
