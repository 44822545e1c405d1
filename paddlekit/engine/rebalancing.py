"""Changes a run's course when its model keeps missing a class that it has examples of."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine.hooks import Hook, Run
from paddlekit.engine.training_sets import classes_in
from paddlekit.inference.learning import LEAST_F1, Details, unfound_classes
from paddlekit.runtime import checks, logging

# Before the first share of the steps a class may only be slow, and after the second it is too late.
_FIRST_SHARE, _LAST_SHARE = 0.2, 0.8
_MOST_ADDED = 0.5  # of an epoch's samples
_FIRST_FACTOR, _MOST_FACTOR = 4, 32  # for a class's weight, which doubles while it stays missed
# Training batches are judged together, over that share of a run's steps, and at least that many.
_TALLIED_SHARE, _LEAST_TALLIED = 0.05, 10
_LEAST_LABELS = 10


@runtime_checkable
class WeighsClasses(Protocol):
    """A model whose loss can weigh classes. A segmenter's class may fill little of any image."""

    def weigh_classes(self, factors: Mapping[int, float]) -> None:
        """Multiply those classes' weights in the loss. The others get their usual weight back."""

    def last_tally(self) -> np.ndarray:
        """Three rows that count each class's hits, labels and answers in the last step's batch."""


class Rebalancing(Hook):
    """Gives the images of a class that the model keeps missing a larger share of later epochs.

    An epoch keeps its length, so the schedule stays as it was. The samples that make room are
    drawn anew for each epoch from the seed, so all images are still seen and resuming is exact.
    """

    every_rank = True

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._entries = dataset, dataset.file_list
        self._holders: dict[int, list[int]] | None = None
        self._factors: dict[int, int] = {}  # for each class that has been missed
        self._tally: np.ndarray | None = None
        self._steps_tallied = 0

    def _samples_with(self, number: int) -> list[int]:
        """The indices of the samples with that class. The first call reads every label."""
        if self._holders is None:
            self._dataset.file_list, self._holders = self._entries, collections.defaultdict(list)
            known: dict[object, frozenset[int]] = {}  # An image comes once for each window or tile.
            for index, (image, *_) in enumerate(self._entries):
                if image not in known:
                    known[image] = classes_in(self._dataset, index)
                for own in known[image]:
                    self._holders[own].append(index)
        return self._holders[number]

    def before_train(self, trainer: Run) -> None:
        self._steer(trainer)

    def _watches_training(self, trainer: Run) -> bool:
        """Whether it needs no val set. Several ranks would each count batches of their own."""
        return isinstance(trainer.model, WeighsClasses) and trainer.world_size == 1

    def after_step(self, trainer: Run, values: dict[str, float]) -> None:
        if isinstance(model := trainer.model, WeighsClasses) and self._watches_training(trainer):
            self._tally = model.last_tally() + (0 if self._tally is None else self._tally)
            self._steps_tallied += 1

    def after_epoch(self, trainer: Run) -> None:
        if self._tally is not None and self._steps_tallied >= max(
            _LEAST_TALLIED, _TALLIED_SHARE * trainer.total_steps
        ):
            hits, labels, answers = self._tally
            is_missed = (labels >= _LEAST_LABELS) & (2 * hits < LEAST_F1 * (labels + answers))
            self._help(trainer, np.flatnonzero(is_missed).tolist())
            self._tally, self._steps_tallied = None, 0
        self._steer(trainer)

    def after_evaluation(self, trainer: Run, metrics: dict[str, float], details: Details) -> None:
        if not self._watches_training(trainer):
            self._help(trainer, unfound_classes(details))

    def _help(self, trainer: Run, unfound: list[int]) -> None:
        if not _FIRST_SHARE <= trainer.progress.step / trainer.total_steps <= _LAST_SHARE:
            return
        missed = [n for n in unfound if self._can_help(trainer, n)]
        new = [number for number in missed if number not in self._factors]
        for number in missed:
            doubled = 2 * self._factors.get(number, 0)
            self._factors[number] = min(max(_FIRST_FACTOR, doubled), _MOST_FACTOR)
        if new and trainer.rank == 0:
            names = checks.first_few([self._dataset.labels[number] for number in new], 5)
            logging.info(f"The model has not found {names} yet, so from now on that counts more.")

    def needs_scores(self, trainer: Run) -> bool:
        """Whether it has begun to help a class, and further scores could still change how much."""
        is_early = trainer.progress.step / trainer.total_steps <= _LAST_SHARE
        return bool(self._factors) and is_early and not self._watches_training(trainer)

    def _is_scarce(self, number: int) -> bool:
        """More of a class that is as common as the others would only crowd those out."""
        return 0 < len(self._samples_with(number)) < self._commonest_count() / 2

    def _commonest_count(self) -> int:
        return max(len(self._samples_with(number)) for number in range(len(self._dataset.labels)))

    def _can_help(self, trainer: Run, number: int) -> bool:
        # A large photo holds most classes, so it is helped by where its windows fall.
        if isinstance(trainer.model, WeighsClasses) or self._dataset.sampler:
            return bool(self._samples_with(number))
        return self._is_scarce(number)

    def _steer(self, trainer: Run) -> None:
        if isinstance(trainer.model, WeighsClasses):
            trainer.model.weigh_classes(dict(self._factors))
        if self._dataset.sampler:
            self._dataset.sampler.factors = dict(self._factors)
        if holders := [self._samples_with(n) for n in self._factors if self._is_scarce(n)]:
            rng = np.random.default_rng([trainer.settings.seed or 0, trainer.progress.epoch])
            self._dataset.file_list = [self._entries[index] for index in self._drawn(holders, rng)]

    def _drawn(self, holders: list[list[int]], rng: np.random.Generator) -> Sequence[int]:
        """Each class is filled up to the commonest one's count, or to half of all samples."""
        total, counts = len(self._entries), np.array([len(own) for own in holders])
        wanted = min(self._commonest_count(), total / 2) - counts
        others = rng.permutation(np.setdiff1d(np.arange(total), np.concatenate(holders)))
        # Half of the other samples stay, or their classes would be the next to be missed.
        added = (wanted * min(1, _MOST_ADDED * len(others) / wanted.sum())).astype(int)
        repeats = [
            np.resize(rng.permutation(own), n) for own, n in zip(holders, added, strict=True)
        ]
        indices = np.arange(total)
        indices[others[: added.sum()]] = np.concatenate(repeats)
        return indices.tolist()

    def after_train(self, trainer: Run) -> None:
        self._dataset.file_list = self._entries
        if self._dataset.sampler:
            self._dataset.sampler.factors = {}
        if isinstance(trainer.model, WeighsClasses):
            trainer.model.weigh_classes({})

    def state_dict(self) -> dict[str, object]:
        return {
            "factors": list(self._factors.items()),
            "tally": None if self._tally is None else self._tally.tolist(),
            "steps_tallied": self._steps_tallied,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._factors = dict(state["factors"])
        self._tally = np.array(state["tally"]) if state.get("tally") else None
        self._steps_tallied = state.get("steps_tallied", 0)
