"""Files and folders that appear whole or not at all, without losing anything of the user's."""

import contextlib
import ctypes
import errno
import filecmp
import functools
import itertools
import os
import shutil
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from paddlekit.errors import FileInUseError, UsageError
from paddlekit.io import workspaces
from paddlekit.io.storage import receipts
from paddlekit.runtime import checks, logging, names

PathLike = names.PathLike
Result = TypeVar("Result")

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_RETRY_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.0)  # in seconds; a virus scan ends within them
_held: set[Path] = set()  # files that stayed open through a whole wait, which is not repeated


def _retrying(action: Callable[[], Result], path: Path) -> Result:
    """Retry `action` for a while, since Windows can't rename or delete a file that is open."""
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
    return _retrying(lambda: source.replace(target), target if target.is_file() else source)


def keep_edited(path: Path) -> None:
    """Copy an output that someone has edited to a new name, before it is replaced."""
    starts = itertools.chain(["edited"], (f"edited_{number}" for number in itertools.count(2)))
    places = (path.with_name(f"{start}_{path.name}") for start in starts)
    for kept in places:
        if not os.path.lexists(kept):
            break
        if kept.is_file() and filecmp.cmp(path, kept, shallow=False):
            return  # it was copied earlier, and could not be replaced then
    with staged_file(kept) as temporary:
        shutil.copyfile(path, temporary)
    logging.info(f"{path} was changed after paddlekit wrote it, so it is kept as {kept.name}.")


def _check_no_file_above(path: Path) -> None:
    for part in (path, *path.parents):
        if os.path.lexists(part) and not part.is_dir():
            raise UsageError(f"{part} is a file, so {path} can't be a folder. Choose another path.")


def check_folder_path(path: Path) -> None:
    """Refuse a path that can't be a folder to write into. Commands call this before their work.

    Only trying is reliable, since permission bits do not show access lists or a server's rules.
    """
    _check_no_file_above(path)
    nearest = next(part for part in (path, *path.absolute().parents) if part.is_dir())
    trial = nearest / workspaces.new_name(Path("trial"))
    try:
        trial.mkdir()
        trial.rmdir()
    except OSError as error:
        if isinstance(error, PermissionError) or error.errno == errno.EROFS:
            raise UsageError(
                f"Can't write to {path}: {error.strerror}. Choose another folder."
            ) from error


def _flush(path: Path) -> None:
    is_folder = path.is_dir()
    if is_folder and os.name == "nt":
        return  # Windows can't open a folder
    descriptor = _retrying(lambda: os.open(path, os.O_RDONLY if is_folder else os.O_RDWR), path)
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
    """Write a file that a person may have open. If they do, only warn, and return False."""
    try:
        write_file(path, content)
        _held.discard(path.absolute())
    except FileInUseError as error:
        _held.add(path.absolute())
        logging.warning(f"{error} It was not updated.")
        return False
    return True


def write_together(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Replace all of these files or none of them, since they only make sense as a set."""
    check_folder_path(folder)
    for name in contents:
        if (folder / name).is_dir():
            raise UsageError(f"{folder / name} is a folder. Move it away.")
    workspaces.clear_abandoned(folder)
    with workspaces.workspace(folder, folder.absolute()) as staging:
        for name, content in contents.items():
            (staging / name).write_bytes(content)
            _flush(staging / name)
            receipts.add(folder / name, staging / name)
        _move_files_in(staging, folder, contents)


@functools.lru_cache(1024)
def _clear_once(folder: Path) -> None:
    """Listing a folder for each of its thousands of pictures would take quadratic time."""
    workspaces.clear_abandoned(folder)


@contextlib.contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yield a name to write to. The file appears at `path` when the block ends without an error."""
    _check_no_file_above(path.parent)
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give the name of a file.")
    _clear_once(path.parent.absolute())
    with workspaces.workspace(path.parent, path) as staging:
        yield (temporary := staging / f"new{path.suffix}")
        _flush(temporary)
        receipts.add(path, temporary)
        rename(temporary, path)


@contextlib.contextmanager
def _removing_new_parents(folder: Path) -> Iterator[None]:
    """If the block fails, remove `folder` and those above it, as far as they are new and empty."""
    new = [part for part in (folder, *folder.parents) if not part.exists()]
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            for part in new:
                part.rmdir()
        raise


@contextlib.contextmanager
def staged_folder(target: Path, replaceable: Collection[str], index: str = "") -> Iterator[Path]:
    """Yield an empty folder whose files become `target`'s when the block ends without an error.

    `replaceable` names the files in `target` that we wrote earlier. Everything else there stays.
    `index` is the file that tells which those are.
    """
    check_folder_path(target)
    target = target.resolve()
    # The user's own folder, the working directory and a mount point must stay where they are.
    file_by_file = target.is_dir() and (
        not replaceable or os.path.ismount(target) or Path.cwd().is_relative_to(target)
    )
    parent = target if file_by_file else target.parent
    for place in (target, target.parent):
        workspaces.clear_abandoned(place, target)
    with _removing_new_parents(parent), workspaces.workspace(parent, target) as staging:
        yield staging
        for file in staging.iterdir():
            if os.path.lexists(target / file.name) and file.name not in replaceable:
                raise UsageError(
                    f"{target / file.name} exists and is not part of a saved model. "
                    "Move it, or choose another folder."
                )
            _flush(file)
        _flush(staging)
        if file_by_file:
            _move_files_in(staging, target, replaceable, index)
        else:
            with workspaces.locking(target):
                if old := _swap(staging, target):
                    _delete_ours(old, target, replaceable)
    _flush(parent)


def check_new_folder(target: Path) -> None:
    """Raise unless `target` is absent or empty, once a killed writer's files are cleared away."""
    check_folder_path(target)
    for place in (target, target.parent):
        workspaces.clear_abandoned(place, target)
    if target.exists() and (held := sorted(entry.name for entry in target.iterdir())):
        raise UsageError(
            f"{target} is not empty, and nothing is overwritten: it holds "
            f"{checks.first_few(held, 3)}. Choose a new folder."
        )


@contextlib.contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Like `staged_folder`, but for a whole tree, whose `target` must be absent or empty."""
    check_new_folder(target)
    # The user's own folder must stay where it is. A new one can arrive in one step.
    parent = target if target.exists() else target.parent
    target.mkdir(parents=True, exist_ok=True)
    with workspaces.workspace(parent, target) as staging:
        (witness := staging / ".unfinished").touch()
        yield staging
        if not witness.exists():  # a writer of the same target took this one for killed
            raise UsageError(f"Another run is writing {target}. Choose a new folder.")
        witness.unlink()
        if parent != target:
            target.rmdir()
            rename(staging, target)
            return
        for entry in sorted(staging.iterdir(), key=Path.is_file):
            rename(entry, target / entry.name)


def _move_files_in(
    staging: Path, target: Path, replaceable: Collection[str], index: str = ""
) -> None:
    """Replace `target`'s files one by one with `staging`'s. If one can't move, all go back."""

    def order(name: str) -> tuple[bool, bool]:
        # Hidden files mark completeness, so they come last. No file is ever without its index.
        return name.startswith("."), name != index

    leaving = sorted(replaceable, key=order, reverse=True)
    arriving = sorted(staging.iterdir(), key=lambda file: order(file.name))
    with workspaces.workspace(target, target.absolute()) as old, contextlib.ExitStack() as undo:
        moves = [(target / name, old / name) for name in leaving if os.path.lexists(target / name)]
        for source, place in [*moves, *((file, target / file.name) for file in arriving)]:
            rename(source, place)
            undo.callback(rename, place, source)
        undo.pop_all()


def _exchange(first: Path, second: Path) -> bool:
    call = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = (_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second))
    return call is not None and call(*paths, _RENAME_EXCHANGE) == 0


def _swap(staging: Path, target: Path) -> Path | None:
    """Put `staging` in `target`'s place, and return where the old folder, if any, now is."""
    if not target.exists():
        rename(staging, target)
        return None
    old = target.with_name(workspaces.new_name(target, workspaces.REPLACED))
    if sys.platform == "linux":
        # The user's files must never stand under a workspace's name, which may be cleared away.
        if _exchange(rename(staging, old), target):
            return old
        rename(old, staging)
    rename(target, old)
    try:
        rename(staging, target)
    except OSError:
        rename(old, target)
        raise
    return old


def _delete_ours(folder: Path, successor: Path, ours: Collection[str]) -> None:
    """Delete the files that `ours` names from `folder`, and move the rest to `successor`."""
    for entry in list(folder.iterdir()):
        try:
            if entry.name in ours:
                _retrying(functools.partial(entry.unlink, missing_ok=True), entry)
            elif not os.path.lexists(successor / entry.name):
                successor.mkdir(exist_ok=True)
                rename(entry, successor / entry.name)
        except FileInUseError as error:
            logging.warning(f"{error} It stays where it is.")
    with contextlib.suppress(OSError):
        folder.rmdir()


def remove_folder(folder: Path, ours: Collection[str]) -> None:
    """Remove our files from `folder` in one step, and the folder if nothing else is in it."""
    hidden = folder.with_name(workspaces.new_name(folder, workspaces.REMOVED))
    _delete_ours(rename(folder, hidden), folder, ours)


def finish_interrupted_swap(target: Path, ours: Collection[str]) -> None:
    """If a process was killed as it replaced or removed `target`, bring back what is the user's."""
    for match in workspaces.leftovers(target.parent):
        leftover = target.with_name(match[0])
        if match["target"] != workspaces.label_of(target) or match["kind"] == workspaces.WORKSPACE:
            continue
        with workspaces.locking(leftover) as is_free:
            if is_free is False:
                continue
            if match["kind"] == workspaces.REPLACED and not target.exists():
                rename(leftover, target)
            else:
                _delete_ours(leftover, target, ours)


def finish_interrupted_writes(parent: Path, ours: Collection[str]) -> None:
    """Tidy what a killed process left in `parent`. No other writer may be at work there."""
    for name in {match["target"] for match in workspaces.leftovers(parent)} - {None, ".", ".."}:
        finish_interrupted_swap(parent / name, ours)
        workspaces.clear_abandoned(parent, parent / name)
