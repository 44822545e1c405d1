"""Writes a run's checkpoints, and goes on while another program holds an earlier one open."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.frozen_file import FrozenFile
from paddlekit.engine.run_folder import RunFolder
from paddlekit.errors import FileInUseError, ModelError, TrainingError
from paddlekit.inference.evaluator import Details
from paddlekit.inference.stored_details import load_details
from paddlekit.io import atomic
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import logging
from paddlekit.stored.folder import CHECKPOINT_FILES


def _with_details(folder: Path) -> Checkpoint:
    return dataclasses.replace(Checkpoint.read(folder), eval_details=load_details(folder))


class CheckpointWriter:
    def __init__(self, folder: RunFolder, settings: TrainSettings) -> None:
        self._folder, self._keep = folder, settings.keep_checkpoints
        self._unsaved_best: tuple[str, Checkpoint] | None = None
        # Checkpoints that are kept for good are written whole, since `finish` would join them all.
        self._frozen = FrozenFile(settings.freeze) if self._keep == 1 else None

    def write(
        self,
        checkpoint: Checkpoint,
        name: str,
        is_best: bool,
        tick: Callable[[], None],
        is_last: bool,
    ) -> None:
        """Save under `name`. `tick` is called after each folder, which may be slow to write."""
        if is_last:
            self._frozen = None
        if is_best:
            self._unsaved_best = name, checkpoint
        # A whole best_model goes first: after a kill between the two, the epoch is done again and
        # finds it. One without the optimizer's state goes second, so that no run resumes from it.
        if not self._keep:
            self._update_best()
            tick()
        checkpoint.write(self._folder.path / name, self._frozen)
        tick()
        if self._keep:
            self._update_best()
            tick()
        logging.info(
            f"Saved {self._folder.path / name}{', which is now best_model' if is_best else ''}."
        )
        if self._keep and checkpoint.state and not self._unsaved_best:
            try:
                self._folder.keep_newest(self._keep, checkpoint.state.progress.run_id)
            except FileInUseError as error:
                logging.warning(f"{error} It is kept for now.")

    def replace_best(self, checkpoint: Checkpoint) -> None:
        self._unsaved_best = f"epoch_{checkpoint.card.completed_epochs}", checkpoint
        self._update_best()

    def details_of_best(self) -> Details:
        unsaved = self._unsaved_best and self._unsaved_best[1].eval_details
        return unsaved or load_details(self._folder.best_model)

    def spare_best(self) -> None:
        """Keep a copy of best_model, which a later epoch with a lower score is about to replace."""
        unsaved = self._unsaved_best and self._unsaved_best[1]
        (unsaved or _with_details(self._folder.best_model)).write(
            self._folder.highest, self._frozen
        )

    def restore_spared(self) -> None:
        """Make that copy best_model again, along with the next checkpoint or at the end."""
        self._unsaved_best = self._folder.highest.name, _with_details(self._folder.highest)

    def drop_spared(self) -> None:
        with contextlib.suppress(FileNotFoundError, FileInUseError):
            atomic.remove_folder(self._folder.highest, CHECKPOINT_FILES)

    def _update_best(self) -> None:
        if obstacle := self._write_best():
            logging.warning(f"{obstacle} It is out of date until the next checkpoint.")

    def finish(self, is_over: bool) -> None:
        """Join the weights. Raise if best_model is out of date, or it would pass for the best."""
        self._frozen = None
        obstacle = self._write_best()
        self._folder.join_weights()
        if obstacle and self._unsaved_best:
            raise TrainingError(
                f"{obstacle} Training has ended, but that folder is out of date: the best model "
                f"is {self._folder.path / self._unsaved_best[0]}. Resuming puts it there."
            ) from obstacle
        if is_over:
            self.drop_spared()

    def _write_best(self) -> FileInUseError | None:
        if self._unsaved_best:
            best = self._unsaved_best[1]
            if self._keep:  # AdamW's state is twice as large as the weights
                best = dataclasses.replace(best, optimizer=None)
            try:
                best.write(self._folder.best_model, self._frozen)
            except ModelError as error:
                if isinstance(error.__cause__, FileInUseError):
                    return error.__cause__
                raise
            self._unsaved_best = None
        return None
