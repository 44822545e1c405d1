"""Whether an earlier epoch beats a later one on the same val images by more than chance."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.data.splits.look_alikes import group_numbers
from paddlekit.inference.evaluator import Details
from paddlekit.tasks.intervals import jackknife, student_quantile
from paddlekit.tasks.review import Review, Scorer

_LEVEL = 0.05  # the chance that luck makes any of the earlier epochs seem better


def is_clear_lead(
    first: Scorer, second: Scorer, groups: np.ndarray, units: int, rivals: int
) -> bool:
    """Whether the `first`, as the best of so many `rivals`, leads by more than luck would give.

    `groups` numbers each image's look-alikes from 0, and `units` counts the true images, objects or
    pixels.
    """

    def lead(weights: np.ndarray) -> float:
        return first(weights)[0] - second(weights)[0]

    if (whole := lead(np.ones(len(groups), int))) <= 0:
        return False
    spread, freedom = jackknife(lead, groups)
    # A few images may agree by chance, and then show no spread. Yet a lead needs that share of the
    # units to have changed, and each of those could have gone either way.
    error = math.sqrt(max(spread, whole / max(1, units)))
    return whole > student_quantile(_LEVEL / rivals, freedom) * error


@dataclass(frozen=True)
class PairedTest:
    """The engine's `Beats` for a task's review and a run's val images."""

    review: type[Review]
    images: Sequence[ImageFiles]

    @functools.cached_property
    def _groups(self) -> np.ndarray:
        return group_numbers(self.images)

    def __call__(self, earlier: Details, later: Details, metric: str, rivals: int) -> bool:
        if earlier.get("files") != later["files"]:  # `evaluate` may have written over the details.
            return False
        scorers = (self.review(details).scorers() for details in (earlier, later))
        first, second = (own.get(metric, next(iter(own.values())))() for own in scorers)
        return is_clear_lead(first, second, self._groups, sum(later["support"]), rivals)
