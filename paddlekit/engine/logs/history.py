"""metrics.csv and curves.png: one row for each epoch."""

import contextlib
import csv
import io
import time
from pathlib import Path
from typing import Any

from paddlekit.engine.hooks import Hook, Run
from paddlekit.engine.run_folder import CURVES_FILE, METRICS_FILE
from paddlekit.inference.learning import Details
from paddlekit.io import atomic
from paddlekit.io.storage import receipts
from paddlekit.viz.curves import draw_curves

_SECONDS_BETWEEN_PICTURES = 60


def _update(path: Path, content: bytes) -> None:
    """Replace the file, but keep the old one aside if somebody has edited it."""
    with contextlib.suppress(PermissionError):  # a file that can't be read can't be replaced either
        if path.is_file() and receipts.matches(path) is False:
            atomic.keep_edited(path)
    atomic.write_unless_held(path, content)


class History(Hook):
    """The rows are part of its state, so a resumed run neither repeats nor loses one."""

    def __init__(self) -> None:
        self._rows: list[dict[str, float]] = []
        self._sums: dict[str, float] = {}
        self._steps = 0
        self._rate = 0.0
        self._scores: dict[str, float] = {}
        self._drawn_at = time.monotonic()

    def after_step(self, trainer: Run, values: dict[str, float]) -> None:
        self._steps, self._rate = self._steps + 1, values["lr"]
        for name, value in values.items():
            if name != "lr":
                self._sums[name] = self._sums.get(name, 0.0) + value

    def after_evaluation(self, trainer: Run, metrics: dict[str, float], details: Details) -> None:
        self._scores = {"loss": details["loss"], **metrics, **details.get("summary", {})}

    def after_epoch(self, trainer: Run) -> None:
        self._rows.append(
            {
                "epoch": trainer.progress.epoch,
                "step": trainer.progress.step,
                "lr": self._rate,
                **{f"train_{name}": total / self._steps for name, total in self._sums.items()},
                **{f"val_{name}": score for name, score in self._scores.items()},
            }
        )
        self._sums, self._steps, self._scores = {}, 0, {}
        self._write(trainer, draw=time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_PICTURES)

    def after_train(self, trainer: Run) -> None:
        if self._rows:
            self._write(trainer, draw=True)

    def _write(self, trainer: Run, draw: bool) -> None:
        table = io.StringIO()
        writer = csv.DictWriter(
            table, list(dict.fromkeys(key for row in self._rows for key in row))
        )
        writer.writeheader()
        writer.writerows(self._rows)
        _update(trainer.save_dir / METRICS_FILE, table.getvalue().encode())
        if draw:
            _update(trainer.save_dir / CURVES_FILE, draw_curves(self._rows))
            self._drawn_at = time.monotonic()

    def state_dict(self) -> dict[str, object]:
        return {"rows": self._rows, "sums": self._sums, "steps": self._steps, "rate": self._rate}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rows, self._sums = list(state["rows"]), dict(state["sums"])
        self._steps, self._rate = state["steps"], state["rate"]
