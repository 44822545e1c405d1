"""Where a run stands in its schedule, when it is scored, and when it ends."""

import math
import time

from paddlekit.engine.checkpoint import Progress
from paddlekit.engine.group import Group
from paddlekit.engine.timing.cadence import Cadence
from paddlekit.engine.timing.speed import Speed
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import logging

_SCORING_SHARE = 0.1  # of the time, for the evaluations before the last
_MOST_CHECKPOINTS = 20  # since a long limit on few images gives thousands of epochs
_ANNEALED_SHARE = 0.7  # of the schedule, by which a cosine has fallen to a fifth
_CLOSING_SECONDS, _MOST_CLOSING_SHARE = 5.0, 0.15  # for the curves and the report


class Timetable:
    """Times a run by its count of epochs. It reads `progress`, which the trainer advances."""

    def __init__(
        self,
        settings: TrainSettings,
        progress: Progress,
        steps_per_epoch: int,
        speed: Speed,
        cadence: Cadence,
    ) -> None:
        self._settings, self._progress, self._speed = settings, progress, speed
        self._steps_per_epoch, self.cadence = steps_per_epoch, cadence
        self.total_steps = self._scheduled_steps = steps_per_epoch * settings.num_epochs

    @property
    def is_over(self) -> bool:
        """Whether the last epoch has ended, its evaluation included."""
        return self._progress.epoch >= self._settings.num_epochs

    @property
    def is_out_of_time(self) -> bool:
        return False

    @property
    def scheduled_step(self) -> float:
        """The place in the learning rate's schedule."""
        return self._progress.step

    @property
    def scheduled_epoch(self) -> int:
        """The epoch as the transforms and losses see it, some of which change late in a run."""
        return self._progress.epoch

    @property
    def seconds_left(self) -> float:
        evaluations = self.cadence.evaluations_after(self._progress.epoch)
        steps = self.total_steps - self._progress.step
        return self._speed.of_steps(steps) + self._speed.of_evaluations(evaluations)

    def after_step(self) -> None:
        """All ranks must call this together."""

    def is_due_for_scoring(self, epoch: int, is_watched: bool) -> bool:
        """All ranks must call this together."""
        return self.cadence.is_scored(epoch, is_watched)


class TimeLimit(Timetable):
    """Stretches or shrinks the schedule of `num_epochs` to fill `time_limit`.

    After each step it works out how many more there is time for, and spreads the rest of the
    schedule over those. So it ends annealed, even if the machine's speed changes on the way.
    """

    def __init__(
        self,
        settings: TrainSettings,
        progress: Progress,
        steps_per_epoch: int,
        speed: Speed,
        cadence: Cadence,
        group: Group,
        started: float,
        spared_share: float = 0.0,
    ) -> None:
        super().__init__(settings, progress, steps_per_epoch, speed, cadence)
        assert settings.time_limit is not None
        self._limit, self._group = settings.time_limit * (1 - spared_share), group
        self._started = started - progress.seconds
        self._scored_at = progress.share_done

    @property
    def is_over(self) -> bool:
        return self.is_out_of_time and not self._progress.step_in_epoch

    @property
    def is_out_of_time(self) -> bool:
        return self._progress.share_done >= 1

    @property
    def scheduled_step(self) -> float:
        return self._progress.share_done * self._scheduled_steps

    @property
    def scheduled_epoch(self) -> int:
        return int(self._progress.share_done * self._settings.num_epochs)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._limit - self._note_time())

    def _note_time(self) -> float:
        self._progress.seconds = time.monotonic() - self._started
        return self._progress.seconds

    def _seconds_for_steps(self) -> float:
        closing = min(_CLOSING_SECONDS, _MOST_CLOSING_SHARE * self._limit)
        return self.seconds_left - closing - self._speed.of_evaluations(1)

    def _from_main(self, value: float) -> float:
        return self._group.total([value if self._group.is_main else 0])[0]

    def after_step(self) -> None:
        progress, speed = self._progress, self._speed
        steps = speed.steps_within(self._seconds_for_steps())
        # The first steps say little of the others, and must not use up the schedule.
        if (speed.steps_timed == 1 and self.seconds_left) or (
            speed.steps_timed == 2 and steps >= 1
        ):
            steps = max(steps, self._scheduled_steps)
        steps = math.floor(self._from_main(max(0, steps)))
        self.total_steps = progress.step + steps
        reached = progress.share_done
        progress.share_done = 1 - (1 - reached) * steps / (steps + 1)
        if steps or not self._group.is_main:
            return
        if progress.step >= self._steps_per_epoch and reached < _ANNEALED_SHARE:
            logging.warning(
                f"The time ran out {reached:.0%} of the way through the schedule, before the "
                "learning rate had fallen. Resume with a higher time_limit for a better model."
            )
        elif progress.step < self._steps_per_epoch:
            logging.warning(
                f"time_limit={self._settings.time_limit:g} allowed only {progress.step} of an "
                f"epoch's {self._steps_per_epoch} steps, so some images were never seen. Raise it, "
                "or choose a smaller model or image size."
            )

    def is_due_for_scoring(self, epoch: int, is_watched: bool) -> bool:
        speed = self._speed
        is_cheap = speed.spent_on_scoring + speed.evaluation <= _SCORING_SHARE * self._note_time()
        is_early = self._seconds_for_steps() > 2 * speed.evaluation
        share = self._progress.share_done
        is_new = share - self._scored_at >= 1 / _MOST_CHECKPOINTS
        is_wanted = epoch % self.cadence.interval == 0 and is_new
        is_due = self.is_out_of_time or bool(self._from_main(is_wanted and is_cheap and is_early))
        self._scored_at = share if is_due else self._scored_at
        return is_due
