"""Decides which of a run's scored epochs `best_model` holds.

PaddleX keeps the one with the highest score. On a small val set that is mostly the luckiest one,
so a recipe's run keeps the newest, unless the highest beats it by more than chance.
"""

import contextlib
import math
from typing import NamedTuple

from paddlekit.engine.checkpoint import TrainState
from paddlekit.engine.group import Group
from paddlekit.engine.job import Job
from paddlekit.engine.saving import CheckpointWriter
from paddlekit.errors import DataError, ModelError
from paddlekit.inference.evaluator import Details, Scores, main_score
from paddlekit.inference.learning import is_empty, is_too_small
from paddlekit.inference.stored_details import load_details
from paddlekit.runtime import logging


class Standing(NamedTuple):
    """An epoch's place among the others. A higher one is better."""

    is_useful: bool
    score: float
    epoch: int


class BestEpoch:
    """Keeps the progress's `best_score` and `best_epoch`. All ranks must call it together."""

    def __init__(self, job: Job, group: Group, writer: CheckpointWriter) -> None:
        self._job, self._progress, self._group, self._writer = job, job.progress, group, writer
        self._is_best_useful = True  # A resumed run finds out when it scores best_model again.
        self._spared = self._read_spared() if group.is_main and job.beats else None

    @property
    def _best(self) -> Standing | None:
        score, epoch = self._progress.best_score, self._progress.best_epoch
        return None if score is None else Standing(self._is_best_useful, score, epoch or 0)

    def _is_useful(self, details: Details) -> bool:
        """Where one class is rare, a model that never gives it may have the highest accuracy."""
        if self._job.beats and is_too_small(details):
            return True
        return not (self._job.settings.rebalance and is_empty(details))

    def _read_spared(self) -> Standing | None:
        folder = self._job.folder.highest
        with contextlib.suppress(DataError, ModelError):
            if state := TrainState.read(folder):
                score, epoch = state.progress.best_score, state.progress.best_epoch
                return Standing(self._is_useful(load_details(folder)), score or 0.0, epoch or 0)
        return None

    def _note(self, best: Standing | None) -> None:
        progress = self._progress
        self._is_best_useful, progress.best_score, progress.best_epoch = best or (True, None, None)

    def _standing(self, scores: Scores, epoch: int) -> Standing | None:
        name, score = main_score(self._job.model.decoder_class, scores[0])
        if math.isfinite(score):
            return Standing(self._is_useful(scores[1]), score, epoch)
        if self._group.is_main:
            logging.warning(f"Epoch {epoch} scored {name}={score}, so it can't be the best.")
        return None

    def restate(self, scores: Scores | None, epoch: int) -> None:
        """Take the scores that best_model gets on this run's val data, or None if it is gone."""
        self._note(scores and self._standing(scores, epoch))

    def forget_the_others(self) -> None:
        """The other epochs were scored on other val data, so they compete no more."""
        self._spared, self._progress.evaluations = None, int(self._best is not None)
        if self._group.is_main:
            self._writer.drop_spared()

    def takes_the_lead(self, scores: Scores, epoch: int) -> bool:
        """Whether this epoch is to be saved as best_model. If so, the progress notes it."""
        if (own := self._standing(scores, epoch)) is None:
            return False
        self._progress.evaluations += 1
        if self._job.beats:
            best = self._group.on_main(lambda: list(self._newest_or_highest(own, scores)))
            self._note(Standing._make(best))
            return self._best == own
        if is_highest := self._is_highest(own):
            self._note(own)
        return is_highest

    def _is_highest(self, own: Standing) -> bool:
        # A small val set is soon all right. PaddleX keeps the first such epoch, and a recipe's
        # model the last, which has learned for longer.
        wins_ties, best = bool(self._job.model.card.recipe) and own.is_useful, self._best
        return best is None or own[:2] > best[:2] or (own[:2] == best[:2] and wins_ties)

    def _newest_or_highest(self, own: Standing, scores: Scores) -> Standing:
        """An epoch that gives way to a lower one is spared, since a slow decline adds up."""
        best = self._best
        highest = max(filter(None, (best, self._spared)), default=None)
        if highest is None or own[:2] >= highest[:2]:
            return own
        is_spared = highest != best
        try:
            if highest.is_useful > own.is_useful or self._is_beaten(scores, is_spared):
                if is_spared:
                    self._writer.restore_spared()
                return highest
            if highest != self._spared:
                self._writer.spare_best()
                self._spared = highest
        except (DataError, ModelError) as error:  # Somebody may have moved or edited its folder.
            logging.warning(f"{error} Epoch {highest.epoch} no longer competes for best_model.")
            self._spared = None
        return own

    def _is_beaten(self, scores: Scores, is_spared: bool) -> bool:
        beats, name = self._job.beats, main_score(self._job.model.decoder_class, scores[0])[0]
        assert beats is not None
        folder = self._job.folder.highest
        earlier = load_details(folder) if is_spared else self._writer.details_of_best()
        return beats(earlier, scores[1], name, max(1, self._progress.evaluations - 1))
