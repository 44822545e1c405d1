"""How far a score could be from what other images of the same kind would give."""

import math

import numpy as np

_Z = 1.96  # for 95%
_ANGLES = np.linspace(0, np.pi / 2, 20_001)


def student_quantile(tail: float, freedom: int) -> float:
    """The value that Student's t with that many degrees of freedom exceeds with chance `tail`."""
    # With t = sqrt(freedom) * tan(angle), the density over the angle is a power of its cosine.
    density = np.cos((_ANGLES[1:] + _ANGLES[:-1]) / 2) ** (freedom - 1)
    within = np.append(0, density.cumsum()) / density.sum()
    return math.sqrt(freedom) * math.tan(np.interp(1 - 2 * tail, within, _ANGLES))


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
