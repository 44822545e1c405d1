"""What a share or a rate that was counted on some images will be on as many new ones.

These are 95% prediction intervals. They allow for chance in both sets of images, and so also hold
the value in the long run.
"""

import math

import numpy as np

_TAIL, _Z = 0.025, 1.96
_MOST_TRIALS = 20_000  # More would narrow an interval by under a point, and only cost time.

Interval = tuple[float, float]


def clustering(hits: np.ndarray, images: np.ndarray) -> float:
    """How many objects are worth one independent trial, since an image's tend to go together.

    This is Kish's design effect. `hits` marks the objects that succeeded, and `images` has the
    number of each one's image.
    """
    if not len(hits):
        return 1.0
    groups = np.unique(images, return_inverse=True)[1]
    sizes, share = np.bincount(groups), float(hits.mean())
    count, most = len(sizes), float(sizes @ sizes / sizes.sum())
    if count < 2 or share in (0, 1):  # Nothing shows that an image is more than one trial.
        return most
    spread = np.square(np.bincount(groups, hits) - share * sizes).sum() * count / (count - 1)
    seen = max(1.0, float(spread) / (len(hits) * share * (1 - share)))
    # Few images easily hide a kind of image that fails whole, so the worst case counts as two more.
    return min(most, (count * seen + 2 * most) / (count + 2))


def share_on_new(hits: int, total: int, clustered: float = 1.0) -> Interval:
    """The share of successes among as many new trials, after `hits` of `total` succeeded.

    A threshold just under the k-th best of n scores passes a share of all scores that lies between
    a Beta(k, n - k + 1) and a Beta(k + 1, n - k) variable, whatever their distribution (Wilks,
    1941). Those are also Clopper and Pearson's limits, so this holds for a fixed threshold too.
    """
    if not total:
        return 0.0, 1.0
    trials = min(_MOST_TRIALS, max(1, int(total / clustered)))
    right, wrong = hits * trials / total, (total - hits) * trials / total
    return _least_share(trials, right, wrong + 1), 1 - _least_share(trials, wrong, right + 1)


def _least_share(trials: int, right: float, wrong: float) -> float:
    """The lower limit of a beta-binomial variable, as a share of its trials."""
    if not right:
        return 0.0
    counts = np.arange(trials)
    ratios = (trials - counts) * (counts + right) / ((counts + 1) * (trials - counts - 1 + wrong))
    logs = np.append(0, np.log(ratios).cumsum())
    chances = np.exp(logs - logs.max())
    return int(np.searchsorted(chances.cumsum(), _TAIL * chances.sum())) / trials


def rate_on_new(counts: np.ndarray) -> Interval:
    """The mean count in as many new images, from each image's count."""
    total, images = float(counts.sum()), max(1, len(counts))
    spread = max(1.0, float(counts.var(ddof=1)) * images / total) if total and images > 1 else 1.0
    # A count's root has about the same variance whatever its size, and both sets add theirs.
    reach = (_Z + 2.5 / images) * math.sqrt(spread / 2)
    low, high = math.sqrt(total) - reach, math.sqrt(total + spread) + reach
    return max(0.0, low) ** 2 / images, high**2 / images
