"""Chooses the epochs after which a run is scored and saved, for `save_interval_epochs='auto'`.

It counts work and never reads the clock, so that a run can be repeated and resumed exactly. The
unit of work is what it takes to learn from one image.
"""

import math
from dataclasses import dataclass

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.loading.loader import TrainLoader
from paddlekit.preprocessing.base import Chain

_SCORING_SHARE = 0.07  # of a run's work. The costs below are rough, and a tenth is the limit.
_SCORING, _ENCODING = 0.5, 4  # for a val image, and for a view whose frozen features are kept
_SAVING, _STARTING = 16, 500
_MOST_EVALUATIONS, _MOST_WHEN_WATCHED = 10, 20
_FIRST_SHARE = 0.25  # of the epochs, which is early enough to help a class that is being missed
_WORK_BETWEEN_SAVES = 4000
_MOST_FOR_AN_EARLY_LOOK = 0.5  # of a run's work


@dataclass(frozen=True)
class Cadence:
    """Scores a run every `interval` epochs, or else after `scored_epochs`, and at its end."""

    epochs: int
    interval: int
    scored_epochs: frozenset[int] | None = None
    saving_interval: int | None = None
    """How often a checkpoint is written without an evaluation, so that a kill costs little."""

    def is_scored(self, epoch: int, is_watched: bool = False) -> bool:
        """`is_watched` says that something acts on the scores now, and needs them regularly."""
        is_regular = epoch % self.interval == 0 or epoch == self.epochs
        if self.scored_epochs is None:
            return is_regular
        return epoch in self.scored_epochs or (is_watched and is_regular)

    def is_saved_unscored(self, epoch: int) -> bool:
        return self.saving_interval is not None and epoch % self.saving_interval == 0

    def evaluations_after(self, epoch: int) -> int:
        if self.scored_epochs is None:
            return math.ceil(self.epochs / self.interval) - epoch // self.interval
        return sum(later > epoch for later in self.scored_epochs)


def in_training_images(
    val_set: Dataset, scoring: Chain, loader: TrainLoader, tile: int | None = None
) -> float:
    """Val's size. Where a run learns from small windows, each whole image counts as several."""
    scored = val_set.in_tiles(tile) if tile else val_set
    whole = scored.load(0, scoring, np.random.default_rng(0)).size
    return len(scored) * max(1.0, math.prod(whole) / math.prod(loader.first_image(0).shape[1:]))


def cadence_for_work(
    epochs: int, train_images: int, val_images: float, kept_views: int, stops_early: bool
) -> Cadence:
    """As many evaluations as the work allows, closer together late, where the best epoch lies."""
    interval = math.ceil(epochs / _MOST_WHEN_WATCHED)
    if stops_early:  # Its patience is counted in evaluations, so they must be evenly spaced.
        return Cadence(epochs, interval)
    work = _STARTING + epochs * train_images + _ENCODING * kept_views
    affordable = int(_SCORING_SHARE * work / (_SCORING * val_images + _SAVING))
    # A run that can still change its course gets one early evaluation, unless val is so large, as
    # with dozens of photos in tiles, that the time is better spent on learning.
    looks_early = epochs > 2 and _SCORING * val_images <= _MOST_FOR_AN_EARLY_LOOK * work
    count = min(max(affordable, 2 if looks_early else 1), _MOST_EVALUATIONS)
    shares = [1 - (1 - _FIRST_SHARE) * (n / max(1, count - 1)) ** 1.5 for n in range(count)]
    scored = range(1, epochs + 1) if count >= epochs else (math.ceil(s * epochs) for s in shares)
    saving_interval = math.ceil(_WORK_BETWEEN_SAVES / train_images)
    return Cadence(epochs, interval, frozenset(scored), saving_interval)
