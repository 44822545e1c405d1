"""How far a score could be from what other images of the same kind would give."""

import math
import statistics
from collections.abc import Callable

import numpy as np

TAIL = 0.025  # on each side of a 95% interval
_MOST_BLOCKS = 40
_ANGLES = np.linspace(0, np.pi / 2, 20_001)


def student_quantile(tail: float, freedom: int) -> float:
    """The value that Student's t with that many degrees of freedom exceeds with chance `tail`."""
    # With t = sqrt(freedom) * tan(angle), the density over the angle is a power of its cosine.
    density = np.cos((_ANGLES[1:] + _ANGLES[:-1]) / 2) ** (freedom - 1)
    within = np.append(0, density.cumsum()) / density.sum()
    return math.sqrt(freedom) * math.tan(np.interp(1 - 2 * tail, within, _ANGLES))


def jackknife(score: Callable[[np.ndarray], float], groups: np.ndarray) -> tuple[float, int]:
    """A score's variance and its degrees of freedom, from leaving out each block of groups in turn.

    `score` takes how often each image counts, and `groups` numbers each one's look-alikes from 0.
    """
    blocks = groups % _MOST_BLOCKS
    if not (freedom := int(blocks.max())):
        return math.inf, 1
    scores = [score((blocks != block).astype(int)) for block in range(freedom + 1)]
    return freedom * float(np.var(scores)), freedom


def wilson_interval(share: float, trials: float, rivals: int = 1) -> tuple[float, float]:
    """The best of several `rivals` is likely to have been lucky, so its interval reaches lower."""

    def end(z: float) -> float:
        reach = z * math.sqrt(share * (1 - share) / trials + z**2 / (4 * trials**2))
        return (share + z**2 / (2 * trials) + reach) / (1 + z**2 / trials)

    low, high = map(statistics.NormalDist().inv_cdf, (TAIL / rivals, 1 - TAIL))
    return max(0.0, end(low)), min(1.0, end(high))


def trials_worth(share: float, variance: float, freedom: int) -> float:
    """How many independent trials would measure a share as well (Korn and Graubard, 1998).

    A variance from few images is itself unsure, which costs some more.
    """
    doubt = student_quantile(TAIL, freedom) / statistics.NormalDist().inv_cdf(1 - TAIL)
    return share * (1 - share) / variance / doubt**2


def share_interval(right: np.ndarray, totals: np.ndarray, rivals: int = 1) -> tuple[float, float]:
    """Wilson's 95% interval for `right.sum() / totals.sum()`, from each image's counts.

    Objects or pixels of one image tend to be right or wrong together. They count only as much as
    the spread between the images allows.
    """
    total, images = float(totals.sum()), int(np.count_nonzero(totals))
    if not total:
        return 0.0, 1.0
    share, trials = float(right.sum()) / total, float(images)
    variance = float(np.square(right - share * totals).sum()) / total**2
    if total > images and variance > 1e-12:
        trials = min(total, trials_worth(share, variance * images / (images - 1), images - 1))
    return wilson_interval(share, trials, rivals)
