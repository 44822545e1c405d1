"""Progress for a person: a bar on a terminal, and plain lines anywhere else."""

import datetime
import time
from typing import Any

from paddlekit.engine.hooks import Hook, Run
from paddlekit.utils import logging


def _listed(values: dict[str, float]) -> str:
    return ", ".join(f"{name}={value:.4g}" for name, value in values.items())


class ConsoleLog(Hook):
    def before_train(self, trainer: Run) -> None:
        self._marks = [(time.monotonic(), trainer.progress.step)]  # the start, and epochs' ends
        self._bar = logging.progress_bar(trainer.total_steps, "Training", trainer.progress.step)

    def after_step(self, trainer: Run, values: dict[str, float]) -> None:
        progress = trainer.progress
        epoch = f"Epoch={progress.epoch + 1}/{trainer.settings.num_epochs}"
        if not self._bar.disable:
            self._bar.set_description(epoch, refresh=False)
            self._bar.set_postfix_str(f"loss={values['loss']:.4g}", refresh=False)
            self._bar.update(progress.step - self._bar.n)
        elif progress.step % trainer.settings.log_interval_steps == 0:
            # Only recent steps count, since the first epoch may be far slower than the others.
            since, step = self._marks[-2 if len(self._marks) > 2 else -1]
            each = (time.monotonic() - since) / (progress.step - step)
            left = datetime.timedelta(seconds=round(each * (trainer.total_steps - progress.step)))
            logging.info(
                f"[TRAIN] {epoch}, Step={progress.step_in_epoch}/{trainer.steps_per_epoch}, "
                f"{_listed(values)}, time_each_step={each:.2f}s, eta={left}"
            )

    def after_evaluation(
        self, trainer: Run, metrics: dict[str, float], details: dict[str, Any]
    ) -> None:
        values = _listed({**metrics, **details.get("summary", {}), "loss": details["loss"]})
        logging.info(f"[EVAL] Epoch={trainer.progress.epoch}, {values}")

    def after_epoch(self, trainer: Run) -> None:
        self._marks.append((time.monotonic(), trainer.progress.step))

    def after_train(self, trainer: Run) -> None:
        self._bar.close()
