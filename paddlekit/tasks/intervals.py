"""How far a score could be from what other images of the same kind would give."""

import math

import numpy as np

_Z = 1.96  # for 95%


def share_interval(right: np.ndarray, totals: np.ndarray) -> tuple[float, float]:
    """Wilson's 95% interval for `right.sum() / totals.sum()`, from each image's counts.

    Objects or pixels of one image tend to be right or wrong together. They count only as much as
    the spread between the images allows.
    """
    total, images = float(totals.sum()), int(np.count_nonzero(totals))
    if not total:
        return 0.0, 1.0
    share = float(right.sum()) / total
    variance = float(np.square(right - share * totals).sum()) / total**2
    count = min(total, share * (1 - share) / variance) if variance > 1e-12 else images
    centre = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    reach /= 1 + _Z**2 / count
    return max(0.0, centre - reach), min(1.0, centre + reach)
