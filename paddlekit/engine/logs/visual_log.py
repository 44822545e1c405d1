"""VisualDL records under PaddleX's tags: scalars, hyperparameters and sample predictions."""

import contextlib
import hashlib
import math
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.engine.frozen_features import FrozenFeatures
from paddlekit.engine.hooks import Hook, Run
from paddlekit.engine.run_folder import VDL_FOLDER
from paddlekit.inference.learning import Details
from paddlekit.inference.pipeline import Query
from paddlekit.inference.result import plot_again
from paddlekit.runtime import logging, stack
from paddlekit.viz.predictions import THUMBNAIL_SIDE, grid

TRAIN_TAG, EVAL_TAG = "-Metrics/Training(Step): ", "-Metrics/Eval(Epoch): "
SAMPLES_TAG = "Predictions"
_FILE_NAME = "vdlrecords.paddlekit.log"  # one file, as VisualDL shows only a folder's newest
_SAMPLES = 8


def _now() -> int:
    """The time in milliseconds, which is how VisualDL counts it."""
    return round(time.time() * 1000)


class VisualLog(Hook):
    def __init__(self, features: FrozenFeatures | None = None) -> None:
        self._features = features
        self._backdrops: dict[object, np.ndarray | None] = {}
        self._saved_bytes = 0
        self._records: Any = None  # the module of VisualDL that makes them
        self._path = Path()

    def before_train(self, trainer: Run) -> None:
        stack.require("visualdl")
        from visualdl.component import base_component

        self._path = trainer.save_dir / VDL_FOLDER / _FILE_NAME
        # What was logged after the checkpoint will be logged again, and may end in half a record.
        if self._path.exists() and self._path.stat().st_size > self._saved_bytes:
            os.truncate(self._path, self._saved_bytes)
        self._records = base_component
        self._append(base_component.meta_data(walltime=_now()))
        hyperparameters = {
            "model": trainer.model.card.model,
            "num_epochs": trainer.settings.num_epochs,
            **trainer.settings.to_record(),
        }
        values = {name: v if type(v) is float else str(v) for name, v in hyperparameters.items()}
        run_name = hashlib.sha256(os.fsencode(self._path)).hexdigest()[:32]
        losses = [f"{TRAIN_TAG}loss", f"{EVAL_TAG}loss"]
        self._append(base_component.hparam(run_name, values, losses, _now()))

    def _append(self, *records: Any) -> None:
        """Append the records to the log, each after its length.

        VisualDL's own writer is not used, since it hangs for ever once the disk has been full.
        """
        contents = [record.SerializeToString() for record in records]
        data = b"".join(len(content).to_bytes(8, "little") + content for content in contents)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(data)
            self._saved_bytes = self._path.stat().st_size
        except OSError as error:
            with contextlib.suppress(OSError):  # half a record would spoil all later ones
                os.truncate(self._path, self._saved_bytes)
            logging.warning_once(f"{self._path} misses some records: {error.strerror}.")

    def _add_scalars(self, tag: str, values: dict[str, float], step: int) -> None:
        named = {tag + name.replace("%", "percent"): float(value) for name, value in values.items()}
        self._append(*(self._records.scalar(*pair, step, _now()) for pair in named.items()))

    def after_step(self, trainer: Run, values: dict[str, float]) -> None:
        if trainer.progress.step % trainer.settings.log_interval_steps == 0:
            self._add_scalars(TRAIN_TAG, values, trainer.progress.step)

    def after_evaluation(self, trainer: Run, metrics: dict[str, float], details: Details) -> None:
        epoch, dataset = trainer.progress.epoch, trainer.eval_dataset
        self._add_scalars(
            EVAL_TAG, {**metrics, **details.get("summary", {}), "loss": details["loss"]}, epoch
        )
        tile, count = trainer.model.card.recipe.get("tile"), _SAMPLES
        if dataset is not None and tile:  # Each tile takes as long as another model's image.
            count //= math.prod(-(-side // tile) for side in dataset.size_of(0))
        if dataset is not None and count:
            chosen = np.unique(np.linspace(0, len(dataset) - 1, count).astype(int))
            paths = [dataset.image(index) for index in chosen]
            pipeline, features = trainer.model.pipeline(), self._features
            with features.kept(training=False) if features else contextlib.nullcontext():
                results = pipeline.results(paths, Query(tile=tile), prepared=dataset.prepared)
                picture = grid([plot_again(r, THUMBNAIL_SIDE, self._backdrops) for r in results])
            self._append(self._records.image(SAMPLES_TAG, picture[..., ::-1], epoch, _now()))

    def state_dict(self) -> dict[str, object]:
        return {"bytes": self._saved_bytes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved_bytes = state["bytes"]
