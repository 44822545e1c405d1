"""The learning rate as a function of the step, so that resuming needs no state."""

import math
from dataclasses import dataclass

from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import logging

_SHRUNK_WARMUP_SHARE = 0.1


def _first_decay(settings: TrainSettings, steps_per_epoch: int) -> float:
    if settings.lr_schedule == "piecewise" and settings.lr_decay_epochs:
        return settings.lr_decay_epochs[0] * steps_per_epoch
    return math.inf


@dataclass(frozen=True)
class Schedule:
    settings: TrainSettings
    steps_per_epoch: int
    warmup_steps: int

    @classmethod
    def fitted(cls, settings: TrainSettings, samples: int) -> "Schedule":
        """The schedule for a training set of that many samples.

        A warm-up that would outlast the run or its first decay is shortened.
        """
        steps_per_epoch = math.ceil(
            samples // settings.train_batch_size / settings.accumulate_steps
        )
        warmup, total = settings.warmup_steps, settings.num_epochs * steps_per_epoch
        first_decay = _first_decay(settings, steps_per_epoch)
        if warmup >= total or warmup > first_decay:
            warmup = int(min(first_decay, total * _SHRUNK_WARMUP_SHARE))
        return cls(settings, steps_per_epoch, warmup)

    def warn_if_shortened(self) -> None:
        settings, total = self.settings, self.settings.num_epochs * self.steps_per_epoch
        if self.warmup_steps != settings.warmup_steps:
            ends_first = total <= _first_decay(settings, self.steps_per_epoch)
            limit = f"this run's {total} steps" if ends_first else "the first decay"
            logging.warning(
                f"warmup_steps={settings.warmup_steps} would outlast {limit}; "
                f"using {self.warmup_steps}."
            )

    def rate(self, step: float) -> float:
        """The rate of the update that follows `step` earlier ones."""
        settings, warmup = self.settings, self.warmup_steps
        peak, start = settings.learning_rate, settings.warmup_start_lr
        if step < warmup:
            return (
                start if settings.warmup == "constant" else start + (peak - start) * step / warmup
            )
        done = (step - warmup) / (settings.num_epochs * self.steps_per_epoch - warmup)
        decays = sum(step >= epoch * self.steps_per_epoch for epoch in settings.lr_decay_epochs)
        factors = {
            "piecewise": settings.lr_decay_gamma**decays,
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "polynomial": (1 - done) ** settings.lr_decay_power,
            "exponential": settings.lr_decay_gamma**done,
            "constant": 1.0,
        }
        return peak * factors[settings.lr_schedule]
