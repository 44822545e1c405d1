"""The learning rate as a function of the step, so that resuming needs no state."""

import math
from dataclasses import dataclass

from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import logging

_SHRUNK_WARMUP_SHARE = 0.1


@dataclass(frozen=True)
class Schedule:
    settings: TrainSettings
    steps_per_epoch: int
    warmup_steps: int

    @classmethod
    def fitted(cls, settings: TrainSettings, steps_per_epoch: int) -> "Schedule":
        """Shortens a warm-up that would outlast the run or its first decay."""
        warmup, total = settings.warmup_steps, settings.num_epochs * steps_per_epoch
        first_decay = math.inf
        if settings.lr_schedule == "piecewise" and settings.lr_decay_epochs:
            first_decay = settings.lr_decay_epochs[0] * steps_per_epoch
        if warmup >= total or warmup > first_decay:
            warmup = int(min(first_decay, total * _SHRUNK_WARMUP_SHARE))
            limit = f"this run's {total} steps" if total <= first_decay else "the first decay"
            logging.warning(
                f"warmup_steps={settings.warmup_steps} would outlast {limit}; using {warmup}."
            )
        return cls(settings, steps_per_epoch, warmup)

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
