"""Ends training when the score has stopped improving."""

import math
from typing import Any

from paddlekit.engine.hooks import Hook, Run
from paddlekit.inference.evaluator import main_score
from paddlekit.inference.learning import Details
from paddlekit.runtime import logging


class EarlyStopping(Hook):
    """PaddleX's rule: stop after `patience` evaluations in a row without a gain.

    A gain is a rise of at least `threshold` on the record or on the previous evaluation.
    """

    def __init__(self, patience: int, threshold: float) -> None:
        self.patience, self.threshold = patience, threshold
        self.record: float | None = None
        self.previous: float | None = None
        self.stale = 0

    def observe(self, score: float) -> None:
        def gains_on(earlier: float | None) -> bool:
            if earlier is None or not math.isfinite(earlier):
                return True
            return score > earlier and score - earlier >= self.threshold

        if not math.isfinite(score):
            self.stale += 1
            return

        sets_record = gains_on(self.record)
        self.stale = 0 if sets_record or gains_on(self.previous) else self.stale + 1
        self.record = score if sets_record else self.record
        self.previous = score

    def start_again(self, record: float | None) -> None:
        """Forget the earlier scores, because they came from other val data."""
        self.record, self.previous, self.stale = record, record, 0

    def before_train(self, trainer: Run) -> None:
        self._stop_if_stale(trainer)

    def after_evaluation(self, trainer: Run, metrics: dict[str, float], details: Details) -> None:
        self.observe(main_score(trainer.model.decoder_class, metrics)[1])
        self._stop_if_stale(trainer)

    def _stop_if_stale(self, trainer: Run) -> None:
        if self.stale >= self.patience:
            logging.info(f"Stopping early: no gain in the last {self.stale} evaluations.")
            trainer.request_stop()

    def state_dict(self) -> dict[str, object]:
        return {"record": self.record, "previous": self.previous, "stale": self.stale}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.record, self.previous, self.stale = state["record"], state["previous"], state["stale"]
