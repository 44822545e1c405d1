"""VisualDL records under PaddleX's tags: scalars, hyperparameters and sample predictions."""

import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.engine.frozen_features import FrozenFeatures
from paddlekit.engine.hooks import Hook, Run
from paddlekit.engine.run_folder import VDL_FOLDER
from paddlekit.inference.pipeline import Query
from paddlekit.inference.result import plot_again
from paddlekit.utils import stack
from paddlekit.viz.predictions import THUMBNAIL_SIDE, grid

TRAIN_TAG, EVAL_TAG = "-Metrics/Training(Step): ", "-Metrics/Eval(Epoch): "
SAMPLES_TAG = "Predictions"
_FILE_NAME = "vdlrecords.paddlekit.log"  # one file, as VisualDL shows only a folder's newest
_SAMPLES = 8


class VisualLog(Hook):
    def __init__(self, features: FrozenFeatures | None = None) -> None:
        self._features = features
        self._backdrops: dict[object, np.ndarray | None] = {}
        self._saved_bytes = 0
        self._writer: Any = None
        self._path = Path()

    def before_train(self, trainer: Run) -> None:
        stack.require("visualdl")
        from visualdl import LogWriter

        self._path = trainer.save_dir / VDL_FOLDER / _FILE_NAME
        # What was logged after the checkpoint will be logged again, and may end in half a record.
        if self._path.exists() and self._path.stat().st_size > self._saved_bytes:
            os.truncate(self._path, self._saved_bytes)
        with contextlib.redirect_stdout(None):  # it prints a remark about the existing file
            self._writer = LogWriter(str(self._path.parent), file_name=_FILE_NAME)
        hyperparameters = {
            "model": trainer.model.card.model,
            "num_epochs": trainer.settings.num_epochs,
            **trainer.settings.to_record(),
        }
        self._writer.add_hparams(
            {name: v if type(v) is float else str(v) for name, v in hyperparameters.items()},
            [f"{TRAIN_TAG}loss", f"{EVAL_TAG}loss"],
        )

    def _add_scalars(self, tag: str, values: dict[str, float], step: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(tag + name.replace("%", "percent"), float(value), step)

    def after_step(self, trainer: Run, values: dict[str, float]) -> None:
        if trainer.progress.step % trainer.settings.log_interval_steps == 0:
            self._add_scalars(TRAIN_TAG, values, trainer.progress.step)

    def after_evaluation(
        self, trainer: Run, metrics: dict[str, float], details: dict[str, Any]
    ) -> None:
        epoch, dataset = trainer.progress.epoch, trainer.eval_dataset
        self._add_scalars(
            EVAL_TAG, {**metrics, **details.get("summary", {}), "loss": details["loss"]}, epoch
        )
        if dataset is not None:
            chosen = np.unique(np.linspace(0, len(dataset) - 1, _SAMPLES).astype(int))
            paths = [dataset.image(index) for index in chosen]
            pipeline, features = trainer.model.pipeline(), self._features
            with features.kept(training=False) if features else contextlib.nullcontext():
                results = pipeline.results(paths, Query(tile=None), prepared=dataset.prepared)
                picture = grid([plot_again(r, THUMBNAIL_SIDE, self._backdrops) for r in results])
            self._writer.add_image(SAMPLES_TAG, picture[..., ::-1], epoch)

    def after_train(self, trainer: Run) -> None:
        self._writer.close()
        self._writer, self._saved_bytes = None, self._path.stat().st_size

    def state_dict(self) -> dict[str, Any]:
        if self._writer is not None:
            self._writer.flush()
            self._saved_bytes = self._path.stat().st_size
        return {"bytes": self._saved_bytes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved_bytes = state["bytes"]
