"""Files and folders that appear whole or not at all, without losing anything of the user's."""

import contextlib
import ctypes
import os
import re
import shutil
import sys
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

from paddlekit.errors import UsageError

PathLike = str | os.PathLike[str]

_LEFTOVER = re.compile(r"\.(?P<target>.+)\.(?P<kind>tmp|old)-[0-9a-f]{12}")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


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
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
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
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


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
    if file_by_file:
        _move_files_in(staging, target, replaceable)
    elif target.exists():
        _dissolve(_swap(staging, target), target, replaceable)
    else:
        staging.rename(target)
    _flush(staging.parent)


def _move_files_in(staging: Path, target: Path, replaceable: Collection[str]) -> None:
    # Hidden files are the markers of completeness: they go first and come back last.
    for name in sorted(replaceable, key=lambda name: not name.startswith(".")):
        (target / name).unlink(missing_ok=True)
    for file in sorted(staging.iterdir(), key=lambda file: file.name.startswith(".")):
        file.replace(target / file.name)
    staging.rmdir()


def _exchange(first: Path, second: Path) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = (_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second))
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0


def _swap(staging: Path, target: Path) -> Path:
    """Put `staging` in `target`'s place, and return where the old folder now is."""
    if _exchange(staging, target):
        return staging
    old = target.rename(target.with_name(_hidden_name(target, "old")))
    staging.rename(target)
    return old


def _dissolve(folder: Path, heir: Path, ours: Collection[str]) -> None:
    """Delete our files in `folder` and hand the others to `heir`."""
    for entry in list(folder.iterdir()):
        if entry.name in ours:
            entry.unlink()
        elif not os.path.lexists(heir / entry.name):
            heir.mkdir(exist_ok=True)
            entry.rename(heir / entry.name)
    with contextlib.suppress(OSError):
        folder.rmdir()


def remove_folder(folder: Path, ours: Collection[str]) -> None:
    """Remove our files from `folder` in one step, and the folder if nothing else is in it."""
    _dissolve(folder.rename(folder.with_name(_hidden_name(folder))), folder, ours)


def finish_interrupted_writes(parent: Path, ours: Collection[str]) -> None:
    """Tidy what a killed process left in `parent`. No other writer may be at work there."""
    matches = filter(None, (_LEFTOVER.fullmatch(entry.name) for entry in parent.iterdir()))
    for match in sorted(matches, key=lambda match: match["kind"]):
        leftover, target = parent / match[0], parent / match["target"]
        if not leftover.is_dir():
            leftover.unlink()
        elif match["kind"] == "old" and not target.exists():
            leftover.rename(target)
        else:
            _dissolve(leftover, target, ours)
