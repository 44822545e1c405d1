"""Files and folders that appear whole or not at all, without losing anything of the user's."""

import contextlib
import ctypes
import errno
import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from paddlekit.errors import FileInUseError, UsageError
from paddlekit.utils import logging

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")

_LEFTOVER = re.compile(r"\.(?P<target>.+)\.(?P<kind>tmp|old)-[0-9a-f]{12}")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_RETRY_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.0)  # in seconds; a virus scan ends within them
_held: set[Path] = set()  # files that stayed open through a whole wait, which is not repeated


def _patiently(action: Callable[[], Result], path: Path) -> Result:
    """Windows can't rename or delete a file that any program has open, nor the folder around it."""
    pauses = iter(() if path.absolute() in _held else _RETRY_PAUSES)
    while True:
        try:
            return action()
        except OSError as error:
            if not isinstance(error, PermissionError) and error.errno != errno.EBUSY:
                raise
            if (pause := next(pauses, None)) is None:
                raise FileInUseError(
                    f"{path} is open in another program, or is read-only. Close it there."
                ) from error
        time.sleep(pause)


def rename(source: Path, target: Path) -> Path:
    """Move a file or folder. A file at `target` is replaced."""
    return _patiently(lambda: source.replace(target), target if target.is_file() else source)


def _delete(file: Path) -> None:
    _patiently(lambda: file.unlink(missing_ok=True), file)


def _hidden_name(target: Path, kind: str = "tmp") -> str:
    return f".{target.name}.{kind}-{uuid.uuid4().hex[:12]}"


def check_folder_path(path: Path) -> None:
    """Refuse a path at which, or above which, a file stands."""
    for part in (path, *path.parents):
        if os.path.lexists(part) and not part.is_dir():
            raise UsageError(f"{part} is a file, so {path} can't be a folder. Choose another path.")


def _flush(path: Path) -> None:
    is_folder = path.is_dir()
    if is_folder and os.name == "nt":
        return  # Windows can't open a folder
    descriptor = _patiently(lambda: os.open(path, os.O_RDONLY if is_folder else os.O_RDWR), path)
    try:
        os.fsync(descriptor)
    except OSError:
        if not is_folder:  # some network file systems can't flush folders
            raise
    finally:
        os.close(descriptor)


def write_file(path: Path, content: bytes) -> None:
    with staged_file(path) as temporary:
        temporary.write_bytes(content)


def write_unless_held(path: Path, content: bytes) -> bool:
    """For pictures, tables and pages, which a person may have open. That must not end the work."""
    try:
        write_file(path, content)
        _held.discard(path.absolute())
    except FileInUseError as error:
        _held.add(path.absolute())
        logging.warning(f"{error} It was not updated.")
        return False
    return True


def write_together(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Replace all of these files or none, for those that only make sense as a set."""
    check_folder_path(folder)
    for name in contents:
        if (folder / name).is_dir():
            raise UsageError(f"{folder / name} is a folder. Move it away.")
    staging = folder / _hidden_name(folder.absolute())
    staging.mkdir(parents=True)
    try:
        for name, content in contents.items():
            (staging / name).write_bytes(content)
            _flush(staging / name)
        _dissolve(_move_files_in(staging, folder, contents), folder, contents)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextlib.contextmanager
def staged_file(path: Path, suffix: str = "") -> Iterator[Path]:
    """Yield a name to write to. The file appears at `path` when the block ends without an error."""
    check_folder_path(path.parent)
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(_hidden_name(path) + suffix)
    try:
        yield temporary
        _flush(temporary)
        rename(temporary, path)
    finally:
        with contextlib.suppress(FileInUseError):
            _delete(temporary)


@contextlib.contextmanager
def staged_folder(target: Path, replaceable: Collection[str]) -> Iterator[Path]:
    """Yield an empty folder whose files become `target`'s when the block ends without an error.

    `replaceable` names the files in `target` that we wrote earlier. Everything else there stays.
    """
    check_folder_path(target)
    target = target.resolve()
    # The user's own folder, the working directory and a mount point must stay where they are.
    file_by_file = target.is_dir() and (
        not replaceable or os.path.ismount(target) or Path.cwd().is_relative_to(target)
    )
    staging = (target if file_by_file else target.parent) / _hidden_name(target)
    new_parents = [parent for parent in staging.parents if not parent.exists()]
    staging.mkdir(parents=True)
    try:
        yield staging
        for file in staging.iterdir():
            if os.path.lexists(target / file.name) and file.name not in replaceable:
                raise UsageError(
                    f"{target / file.name} exists and is not part of a saved model. "
                    "Move it, or choose another folder."
                )
            _flush(file)
        _flush(staging)
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        with contextlib.suppress(OSError):
            for parent in new_parents:
                parent.rmdir()
        raise
    try:
        old = (
            _move_files_in(staging, target, replaceable) if file_by_file else _swap(staging, target)
        )
    except FileInUseError:
        shutil.rmtree(staging, ignore_errors=True)
        raise
    if old is not None:
        _dissolve(old, target, replaceable)
    _flush(staging.parent)


def _move_files_in(staging: Path, target: Path, replaceable: Collection[str]) -> Path:
    """Returns the folder that now holds the old files. If one can't move, all are put back."""
    old = target / _hidden_name(target)
    old.mkdir()
    # Hidden files are the markers of completeness: they go first and come back last.
    leaving = sorted(replaceable, key=lambda name: not name.startswith("."))
    arriving = sorted(staging.iterdir(), key=lambda file: file.name.startswith("."))
    moves = [(target / name, old / name) for name in leaving if os.path.lexists(target / name)]
    with contextlib.ExitStack() as undo:
        undo.callback(old.rmdir)
        for source, place in [*moves, *((file, target / file.name) for file in arriving)]:
            rename(source, place)
            undo.callback(rename, place, source)
        undo.pop_all()
    staging.rmdir()
    return old


def _exchange(first: Path, second: Path) -> bool:
    call = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = (_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second))
    return call is not None and call(*paths, _RENAME_EXCHANGE) == 0


def _swap(staging: Path, target: Path) -> Path | None:
    """Put `staging` in `target`'s place, and return where the old folder, if any, now is."""
    if not target.exists():
        rename(staging, target)
        return None
    if _exchange(staging, target):
        return staging
    old = rename(target, target.with_name(_hidden_name(target, "old")))
    try:
        rename(staging, target)
    except OSError:
        rename(old, target)
        raise
    return old


def _dissolve(folder: Path, heir: Path, ours: Collection[str]) -> None:
    """Delete our files in `folder` and hand the others to `heir`."""
    for entry in list(folder.iterdir()):
        try:
            if entry.name in ours:
                _delete(entry)
            elif not os.path.lexists(heir / entry.name):
                heir.mkdir(exist_ok=True)
                rename(entry, heir / entry.name)
        except FileInUseError as error:
            logging.warning(f"{error} It stays where it is.")
    with contextlib.suppress(OSError):
        folder.rmdir()


def remove_folder(folder: Path, ours: Collection[str]) -> None:
    """Remove our files from `folder` in one step, and the folder if nothing else is in it."""
    _dissolve(rename(folder, folder.with_name(_hidden_name(folder))), folder, ours)


def finish_interrupted_writes(parent: Path, ours: Collection[str]) -> None:
    """Tidy what a killed process left in `parent`. No other writer may be at work there."""
    matches = filter(None, (_LEFTOVER.fullmatch(entry.name) for entry in parent.iterdir()))
    for match in sorted(matches, key=lambda match: match["kind"]):
        leftover, target = parent / match[0], parent / match["target"]
        if not leftover.is_dir():
            _delete(leftover)
        elif match["kind"] == "old" and not target.exists():
            rename(leftover, target)
        else:
            _dissolve(leftover, target, ours)
