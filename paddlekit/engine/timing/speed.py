"""Measures how long a run's steps and evaluations take, and says what the rest will take."""

import collections
import contextlib
import statistics
import time
from collections.abc import Iterator

from paddlekit.engine.frozen_features import FrozenFeatures

_STEPS_REMEMBERED = 16
# Until they have been measured: scoring an image, as a share of learning from one, and saving.
_SCORING_SHARE, _SAVING_SECONDS = 0.45, 1.0


class Speed:
    """One rank's timings in seconds. Frozen layers are timed apart, since their work is cached."""

    def __init__(self, features: FrozenFeatures, images_in_step: int, val_images: int) -> None:
        self._features, self._images_in_step = features, images_in_step
        self._val_images = val_images
        self._steps: collections.deque[float] = collections.deque(maxlen=_STEPS_REMEMBERED)
        self._scoring: float | None = None
        self.steps_timed = 0
        self.spent_on_scoring = 0.0
        self.restart_lap()

    def restart_lap(self) -> None:
        self._mark = self._own_clock()

    def _own_clock(self) -> float:
        return time.monotonic() - self._features.seconds_spent_once

    def end_step(self) -> None:
        """Record a step's time, which includes the wait for the loader and the hooks."""
        if self.steps_timed == 1:  # the first step also prepared the kernels
            self._steps.clear()
        self._steps.append(self._own_clock() - self._mark)
        self.steps_timed += 1
        self.restart_lap()

    @contextlib.contextmanager
    def scoring_and_saving(self) -> Iterator[None]:
        start = self._own_clock()
        yield
        self._scoring = self._own_clock() - start
        self.spent_on_scoring += self._scoring

    @property
    def step(self) -> float:
        return max(statistics.median_low(self._steps or [0.0]), 1e-6)

    @property
    def _first_sight(self) -> float:
        """What the frozen layers add to a step whose images are all new."""
        return self._images_in_step * self._features.seconds_for_an_image

    def of_steps(self, count: float) -> float:
        return count * self.step + min(count * self._first_sight, self._features.seconds_to_come)

    def steps_within(self, seconds: float) -> float:
        """How many steps fit into that many seconds."""
        with_all_kept = (seconds - self._features.seconds_to_come) / self.step
        return max(with_all_kept, seconds / (self.step + self._first_sight))

    @property
    def evaluation(self) -> float:
        """The seconds for one evaluation and its checkpoint, without the frozen layers' work."""
        if self._scoring is not None:
            return self._scoring
        learning = self._val_images * self.step / self._images_in_step
        return _SCORING_SHARE * learning + _SAVING_SECONDS

    def of_evaluations(self, count: int) -> float:
        unseen = self._val_images if self._scoring is None and count else 0
        return count * self.evaluation + unseen * self._features.seconds_for_an_image
