"""Where the verdict changes: first from good images alone, and then with any defective ones.

Good images' distances spread by a factor rather than by an amount, so all of this works on their
logarithms. The logit of a score is the logarithm of its distance over the limit.
"""

import math
import statistics

import numpy as np

from paddlekit.tasks.anomaly.memory_bank import LEAST_LIMIT, limit_for

FROM_GOOD_IMAGES = 0.5
"""The score of an image whose distance is the limit."""

_USUAL_SPREAD, _ITS_WEIGHT = 0.2, 4  # of good images' logarithms, and how many images that is worth
_FARTHEST = math.log(2)  # from the median. One odd photo among a few must not set the spread.
_ENOUGH_FOR_RANKS = 19

_CANDIDATES = np.linspace(-4, 4, 1601)
_BLUR = 0.05  # A score that is this near a threshold could as well have been on its other side.
_PULL = 0.1  # images that a candidate must gain for each unit that it lies from the limit
_UNSEEN_DEFECTS, _THEIR_RANGE = 2, (-1, 2)
_LEAST_GOOD, _THEIR_CENTRE, _THEIR_BLUR = 5, -0.4, 0.14  # where training expects good images
_FOLDS = 20


def fewest_images(false_alarms: float) -> int:
    """From this many good images on, their ranks alone give the rate, whatever their spread."""
    return math.ceil(1 / false_alarms - 1 - 1e-9)


def good_limit(distances: np.ndarray, false_alarms: float) -> float:
    """The distance that this share of new good images is expected to exceed.

    The highest of a few distances is often far too low, and sometimes far too high. So with few
    images this is a log-normal prediction bound, whose spread leans on the usual one.
    """
    # An image that is only a copy of others says nothing of how a new one differs.
    own = distances[distances > LEAST_LIMIT]
    if not len(own):
        return LEAST_LIMIT
    if (count := len(own)) >= fewest_images(false_alarms):
        return limit_for(own, false_alarms)
    logs = np.log(own)
    logs = logs.clip(np.median(logs) - _FARTHEST, np.median(logs) + _FARTHEST)
    variance = (_ITS_WEIGHT * _USUAL_SPREAD**2 + count * logs.var()) / (_ITS_WEIGHT + count - 1)
    reach = statistics.NormalDist().inv_cdf(1 - false_alarms) * math.sqrt(
        variance * (1 + 1 / count)
    )
    # Asking for fewer false alarms must not give a lower limit than the ranks already gave.
    return max(math.exp(logs.mean() + reach), float(own.max()) * (count >= _ENOUGH_FOR_RANKS))


def _logits(scores: np.ndarray) -> np.ndarray:
    inside = np.clip(scores, 1e-6, 1 - 1e-6)
    return np.log(inside / (1 - inside))


def _count_above(logits: np.ndarray, blur: float) -> np.ndarray:
    """For each candidate, how many of these are above it. One that is near counts in part."""
    step = _CANDIDATES[1] - _CANDIDATES[0]
    places, counts = np.unique(np.rint(logits / step), return_counts=True)
    return (1 - np.tanh((_CANDIDATES[:, None] - places * step) / (2 * blur))) / 2 @ counts


def balanced_threshold(good: np.ndarray, defective: np.ndarray, false_alarms: float) -> float:
    """The score with the least sum of missed defects and of false alarms, each as a share.

    It leaves 0.5 only for cause: down if defects are missed, and up if more than `false_alarms` of
    the good images are rejected, and only if that gives fewer errors. A few images move it less
    than many do, since some defects are fainter than any of those, and some good parts odder.
    """
    goes_down = (defective <= FROM_GOOD_IMAGES).any()
    goes_up = (good > FROM_GOOD_IMAGES).sum() > false_alarms * len(good)
    if not len(defective) or not (goes_down or goes_up):
        return FROM_GOOD_IMAGES
    lacking = max(0, _LEAST_GOOD - len(good))
    rejected = _count_above(_logits(good), _BLUR)
    rejected += _count_above(np.full(lacking, _THEIR_CENTRE), _THEIR_BLUR)
    missed = len(defective) - _count_above(_logits(defective), _BLUR)
    missed += np.interp(_CANDIDATES, _THEIR_RANGE, (0, _UNSEEN_DEFECTS))
    cost = rejected / (len(good) + lacking) + missed / (len(defective) + _UNSEEN_DEFECTS)
    cost += _PULL * np.abs(_CANDIDATES) / len(defective)
    scores = (1 / (1 + np.exp(-_CANDIDATES))).round(3)
    cost[(scores > FROM_GOOD_IMAGES) & ~goes_up] = np.inf
    cost[(scores < FROM_GOOD_IMAGES) & ~goes_down] = np.inf
    is_faultless = (scores > good.max(initial=0)) & (scores < defective.min())
    if len(good) and is_faultless.any():
        cost[~is_faultless] = np.inf
    best = float(scores[cost.argmin()])
    errors = [
        (good > own).sum() / max(1, len(good)) + (defective <= own).mean()
        for own in (best, FROM_GOOD_IMAGES)
    ]
    return best if errors[0] < errors[1] else FROM_GOOD_IMAGES


def verdicts_as_if_new(scores: np.ndarray, truth: np.ndarray, false_alarms: float) -> np.ndarray:
    """Whether each image is rejected by a threshold that was set without it (cross-validation)."""
    folds = np.argsort(np.argsort(truth, kind="stable")) % _FOLDS
    rejected = np.zeros(len(scores), bool)
    for fold in np.unique(folds):
        is_used = folds != fold
        rest = scores[is_used & ~truth], scores[is_used & truth]
        rejected[~is_used] = scores[~is_used] > balanced_threshold(*rest, false_alarms)
    return rejected
