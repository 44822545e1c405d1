"""Progress for a person: a bar on a terminal, and plain lines anywhere else."""

import datetime
import math
import time

from paddlekit.engine.hooks import Hook, Run
from paddlekit.engine.timing.speed import Speed
from paddlekit.engine.timing.timetable import Timetable
from paddlekit.inference.learning import Details
from paddlekit.runtime import clock, logging

_STEPS_TO_FORECAST = 6


def _listed(values: dict[str, float]) -> str:
    return ", ".join(f"{name}={value:.4g}" for name, value in values.items())


class ConsoleLog(Hook):
    def __init__(self, timetable: Timetable, speed: Speed, started: float) -> None:
        self._timetable, self._speed, self._started = timetable, speed, started
        self._has_forecast = False

    def before_train(self, trainer: Run) -> None:
        self._bar = logging.progress_bar(trainer.total_steps, "Training", trainer.progress.step)

    def after_step(self, trainer: Run, values: dict[str, float]) -> None:
        progress, total = trainer.progress, trainer.total_steps
        epochs = math.ceil(total / trainer.steps_per_epoch)
        if not self._has_forecast and (
            self._speed.steps_timed >= _STEPS_TO_FORECAST or progress.step == total
        ):
            self._has_forecast = True
            whole = time.monotonic() - self._started + self._timetable.seconds_left
            logging.info(f"Expected time: about {clock.in_words(whole)}, up to epoch {epochs}.")
        epoch = f"Epoch={progress.epoch + 1}/{epochs}"
        if not self._bar.disable:
            self._bar.total = total
            self._bar.set_description(epoch, refresh=False)
            self._bar.set_postfix_str(f"loss={values['loss']:.4g}", refresh=False)
            self._bar.update(progress.step - self._bar.n)
        elif progress.step % trainer.settings.log_interval_steps == 0:
            left = datetime.timedelta(seconds=round(self._timetable.seconds_left))
            logging.info(
                f"[TRAIN] {epoch}, Step={progress.step_in_epoch}/{trainer.steps_per_epoch}, "
                f"{_listed(values)}, time_each_step={self._speed.of_steps(1):.2f}s, eta={left}"
            )

    def after_evaluation(self, trainer: Run, metrics: dict[str, float], details: Details) -> None:
        values = _listed({**metrics, **details.get("summary", {}), "loss": details["loss"]})
        teacher = trainer.model.card.agreement_with
        meaning = f" (agreement with {teacher})" if teacher else ""
        logging.info(f"[EVAL] Epoch={trainer.progress.epoch}, {values}{meaning}")

    def after_train(self, trainer: Run) -> None:
        self._bar.close()
