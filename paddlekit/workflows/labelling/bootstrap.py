"""Whether two models' scores on the same images differ by more than the choice of images would."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.runtime import logging
from paddlekit.tasks.review import Scorer

_DRAWS, _LEVEL = 1000, 0.05
LEAST_IMAGES = 10  # resampling fewer gives intervals that are too narrow


class Resampled(NamedTuple):
    """A model's scorer, and for each sample the number of its image, which may have many tiles."""

    scorer: Scorer
    images: np.ndarray


def paired_intervals(models: Sequence[Resampled], count: int) -> list[tuple[float, float]]:
    """Bootstrap each later model's lead over the first, as simultaneous 95% intervals."""
    rng, scores = np.random.default_rng(0), np.empty((_DRAWS, len(models)))
    for row in logging.with_progress(scores, "Resampling"):
        times = np.bincount(rng.integers(count, size=count), minlength=count)
        row[:] = [model.scorer(times[model.images])[0] for model in models]
    tail = _LEVEL / 2 / (len(models) - 1)
    low, high = np.nanquantile(scores[:, 1:] - scores[:, :1], [tail, 1 - tail], axis=0)
    return list(zip(low.tolist(), high.tolist(), strict=True))
