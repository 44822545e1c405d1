"""The `save_dir` of a run: its lock, its checkpoints, and what earlier runs left in it."""

import contextlib
import glob
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import filelock

from paddlekit.engine.checkpoint import Progress, TrainState
from paddlekit.errors import ModelError, UsageError
from paddlekit.io import atomic, pickles
from paddlekit.runtime import logging
from paddlekit.stored import checksums
from paddlekit.stored import folder as files
from paddlekit.weights.state import read_state

METRICS_FILE, CURVES_FILE, VDL_FOLDER = "metrics.csv", "curves.png", "vdl_log"
REPORT_FILE, MISTAKES_FILE = "report.html", "report_mistakes.csv"

_CHECKPOINT_NAME = re.compile(r"(epoch|step)_\d+")
_ARCHIVE, _HIGHEST = "previous_run_", "highest_so_far"
_LOCK_WAIT_SECONDS = 2  # a killed run's ranks take a moment to go


def _progress_in(folder: Path) -> Progress | None:
    """How far the run in `folder` had come, or None unless that is a complete checkpoint."""
    needed = (files.SUCCESS, files.CARD, files.WEIGHTS)
    with contextlib.suppress(ModelError):
        if all((folder / name).is_file() for name in needed) and (state := TrainState.read(folder)):
            return state.progress
    return None


def _copy_checkpoint(source: Path, target: Path) -> None:
    """The copy has all its weights in model.pdparams."""
    with files.writing_model_folder(target, files.open_model_folder(source)[1]) as copy:
        if (source / files.FROZEN_WEIGHTS).is_file():
            pickles.write(copy / files.WEIGHTS, read_state(source / files.WEIGHTS))
        for name in files.CHECKPOINT_FILES - {files.FROZEN_WEIGHTS}:
            if (source / name).is_file() and not (copy / name).exists():
                checksums.copy_verified(source / name, copy / name)


def set_aside_versions(checkpoint: Path) -> list[Path]:
    """The checkpoints that stood at this path until later runs moved them, newest first."""
    found = checkpoint.parent.glob(f"{_ARCHIVE}*/{glob.escape(checkpoint.name)}")
    return sorted(found, key=lambda path: (len(path.parent.name), path.parent.name), reverse=True)


class RunFolder:
    def __init__(self, path: atomic.PathLike) -> None:
        self.path = Path(path)
        self.best_model = self.path / files.BEST_MODEL
        # While a run lasts, this holds its highest-scoring epoch if best_model is a later one.
        self.highest = self.path / _HIGHEST

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock if this process is killed."""
        atomic.check_folder_path(self.path)
        lock = filelock.FileLock(self.path / ".lock", timeout=_LOCK_WAIT_SECONDS)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout as error:
            raise UsageError(
                f"Another run is training into {self.path}. Wait, or choose another save_dir."
            ) from error
        except OSError as error:
            raise UsageError(
                f"Can't write to {self.path}: {error.strerror}. Choose another save_dir."
            ) from error
        try:
            atomic.finish_interrupted_writes(self.path, files.CHECKPOINT_FILES)
            yield
        finally:
            lock.release()

    def _numbered(self) -> list[Path]:
        entries = self.path.iterdir() if self.path.is_dir() else ()
        return [entry for entry in entries if _CHECKPOINT_NAME.fullmatch(entry.name)]

    def checkpoints(self) -> list[tuple[Progress, Path]]:
        """The complete epoch and step checkpoints, oldest first."""
        found = [(progress, f) for f in self._numbered() if (progress := _progress_in(f))]
        return sorted(found, key=lambda pair: pair[0].position)

    def newest(self) -> Path | None:
        if checkpoints := self.checkpoints():
            return checkpoints[-1][1]
        return self.best_model if _progress_in(self.best_model) else None

    def prepare(self, progress: Progress, resumed: Path | None) -> tuple[float | None, int | None]:
        """Make room for this run. Returns the score and epoch that `best_model` holds for it."""

        def of_this_run(folder: Path) -> Progress | None:
            found = _progress_in(folder)
            return found if found and found.run_id == progress.run_id else None

        in_the_way = [
            folder
            for folder in self._numbered()
            if not (found := of_this_run(folder)) or found.position > progress.position
        ]
        in_the_way += [own for own in (self.best_model, self.highest) if not of_this_run(own)]
        if not any(map(of_this_run, (self.best_model, *self._numbered()))):
            names = METRICS_FILE, CURVES_FILE, VDL_FOLDER, REPORT_FILE, MISTAKES_FILE
            in_the_way += [self.path / name for name in names]
        self._set_aside([path for path in in_the_way if path.exists() or path.is_symlink()])

        if resumed:
            earlier = RunFolder(resumed.resolve().parent)
            for name in (files.BEST_MODEL, _HIGHEST):
                if not (self.path / name).exists() and of_this_run(earlier.path / name):
                    _copy_checkpoint(earlier.path / name, self.path / name)
            # best_model is behind if another program held it when the best epoch was saved, or if
            # the run was killed just then.
            held = of_this_run(self.best_model)
            if not held or (
                held.position < progress.position and held.best_epoch != progress.best_epoch
            ):
                for source in (earlier.path / f"epoch_{progress.best_epoch}", self.highest):
                    if (found := of_this_run(source)) and found.epoch == progress.best_epoch:
                        _copy_checkpoint(source, self.best_model)
                        break
        best = of_this_run(self.best_model)
        return (best.best_score, best.best_epoch) if best else (None, None)

    def holds(self, folder: Path) -> bool:
        """Whether a run in this folder may move, replace or delete that checkpoint."""
        is_named_so = folder.name == files.BEST_MODEL or _CHECKPOINT_NAME.fullmatch(folder.name)
        return bool(is_named_so) and folder.parent.resolve() == self.path.resolve()

    def preserve(self, checkpoint: Path) -> None:
        """Put a copy among the earlier results, if this run could replace or delete it."""
        if self.holds(checkpoint) and (checkpoint / files.CARD).is_file():
            _copy_checkpoint(checkpoint, copy := self._new_archive() / checkpoint.name)
            logging.info(f"This run may replace {checkpoint}, so {copy} is a copy of it.")

    def _new_archive(self) -> Path:
        names = (self.path / f"{_ARCHIVE}{number}" for number in itertools.count(1))
        archive = next(name for name in names if not name.exists())
        archive.mkdir()
        return archive

    def _set_aside(self, paths: list[Path]) -> None:
        if not paths:
            return
        archive = self._new_archive()
        for path in paths:
            atomic.rename(path, archive / path.name)
        logging.warning(f"{self.path} held earlier results. They are now in {archive}.")

    def join_weights(self) -> None:
        """Move the checkpoints' frozen weights into model.pdparams, for other programs to read."""
        for folder in (self.best_model, *self._numbered()):
            if (folder / files.FROZEN_WEIGHTS).is_file() and not files.edited_files(folder):
                try:
                    _copy_checkpoint(folder, folder)
                except ModelError as error:
                    logging.warning(f"{error} {folder} keeps its weights in two files.")

    def keep_newest(self, count: int, run_id: str) -> None:
        ours = [folder for progress, folder in self.checkpoints() if progress.run_id == run_id]
        for folder in ours[:-count]:
            if not files.edited_files(folder):
                atomic.remove_folder(folder, files.CHECKPOINT_FILES)
