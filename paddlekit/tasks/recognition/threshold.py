"""Finds the similarity under which a photo is unknown, from the gallery alone.

Each fold leaves out a quarter of the classes, which stand for unknown things. It also leaves out a
photo of each other class, which stands for a new photo of a known thing. The half of the class
that is nearest to that photo goes too, since a gallery's photos are often shots of one scene.
"""

import math
import statistics
from typing import NamedTuple

import numpy as np

from paddlekit.tasks.recognition.whitening import Whitening, group_means, similarities

_FOLDS = 4
_PHOTOS_FOR_A_QUERY = 8  # A class with more has several of them scored in each fold.
# What a few scores lean on: the usual similarity of a known photo, to which a small gallery adds,
# the usual deviation of its logarithm, and how many scores those two are worth.
_USUAL, _WITH_ONE_CLASS, _USUAL_SPREAD, _WEIGHT = 0.22, 0.2, 0.45, 8
_OVER_UNKNOWN, _LEAST_SHARE = 1.3, 0.75
_FEWEST_UNKNOWN, _HIGH_UNKNOWN = 10, 0.95
_LEAST = 0.02
_FARTHEST = 1.0  # from the median logarithm. A stray photo among a few must not set the spread.


class LeftOut(NamedTuple):
    """The best similarity of each photo that was left out, alone or with its whole class."""

    known: np.ndarray
    unknown: np.ndarray


def left_out(
    rows: np.ndarray, groups: np.ndarray, classes: int, parts: np.ndarray, between: float
) -> LeftOut:
    """The first `classes` groups are classes. Each later one is a photo of an unknown thing."""
    known, unknown = [np.zeros(0, np.float32)], [np.zeros(0, np.float32)]
    members = [np.flatnonzero(groups == number) for number in range(classes)]
    for fold in range(_FOLDS):
        is_out = (groups < classes) & (groups % _FOLDS == fold) & (classes > 1)
        is_kept, asked = ~is_out, list[int]()
        for own in members:
            if len(own) > 1 and not is_out[own[0]]:
                first = fold * len(own) // _FOLDS if len(own) >= _FOLDS else fold % len(own)
                nearest = own[np.argsort(-(rows[own] @ rows[own[first]]), kind="stable")]
                is_kept[nearest[: (len(own) + 1) // 2]] = False
                asked += nearest[: max(1, len(own) // _PHOTOS_FOR_A_QUERY)].tolist()
        if is_kept.all():
            continue
        present, kept_groups = np.unique(groups[is_kept], return_inverse=True)
        whitening = Whitening.of(rows[is_kept], kept_groups, parts, between)
        keys = whitening.keys(group_means(rows[is_kept], kept_groups)[present < classes])
        for scores, queries in ((known, rows[asked]), (unknown, rows[is_out])):
            scores.append(similarities(whitening.queries(queries), keys).max(axis=1))
    return LeftOut(np.concatenate(known), np.concatenate(unknown))


def limit_for(scores: LeftOut, classes: int, false_rejections: float) -> float:
    """The similarity that this share of new photos of known things is expected to miss.

    It is a log-normal quantile, which leans on usual values while the scores are few.
    """
    known, unknown = scores
    usual = _USUAL + _WITH_ONE_CLASS / classes
    if len(unknown):  # Known things score a little above what is left out, whatever the data.
        usual = float(np.clip(_OVER_UNKNOWN * np.median(unknown), _LEAST_SHARE * usual, usual))
    logs, count = np.log(known.clip(_LEAST), dtype=float), len(known)
    middle = float(np.median(logs)) if count else 0.0
    centre = (count * middle + _WEIGHT * math.log(usual)) / (count + _WEIGHT)
    gaps = (logs - middle).clip(-_FARTHEST, _FARTHEST)
    variance = (np.square(gaps).sum() + _WEIGHT * _USUAL_SPREAD**2) / (count + _WEIGHT)
    limit = math.exp(statistics.NormalDist(centre, math.sqrt(variance)).inv_cdf(false_rejections))
    if (count + 1) * false_rejections >= 1:
        # A few stray photos in the gallery must not make it accept everything.
        ranked = float(np.quantile(known, false_rejections))
        limit = float(np.clip(ranked, _LEAST_SHARE * limit, limit))
    if len(unknown) >= _FEWEST_UNKNOWN:
        # Where even the best of the left-out classes lies lower, half of that gap is free.
        high = max(0.0, float(np.quantile(unknown, _HIGH_UNKNOWN)))
        limit = min(limit, (limit + high) / 2)
    return limit
