"""Workspaces: hidden folders in which a new file or folder is prepared.

A workspace is removed when its work ends, or by the next writer if its process was killed. A live
one is locked, and the system frees that lock with the process. Other machines can't see the lock,
so the folder's name also says which machine made it.
"""

import contextlib
import errno
import functools
import hashlib
import os
import platform
import re
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from paddlekit.errors import DataError, DiskFullError, UsageError

if sys.platform != "win32":
    import fcntl

WORKSPACE = "pdx.tmp"  # holds only paddlekit's own unfinished files, so it may be deleted
REPLACED, REMOVED = "old", "gone"  # a model folder on its way out, which may hold a user's files

_SCRATCH = "paddlekit-scratch"
_NAME = re.compile(
    rf"(\.(?P<target>.+)|{_SCRATCH})\.(?P<kind>{re.escape(WORKSPACE)}|{REPLACED}|{REMOVED})"
    r"-(?P<tag>[0-9a-f]{12})",
    re.DOTALL,
)
_LONGEST_LABEL = 200  # bytes, of the 255 that a name may have
_QUIET_SECONDS = 24 * 3600
_NO_ROOM = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_PROBE_BYTES = 1 << 20


def shortened(name: str, most_bytes: int) -> str:
    """Cut a name to `most_bytes`. File systems count bytes, and a Chinese character has three."""
    while len(os.fsencode(name)) > most_bytes:
        name = name[:-1]
    return name


def label_of(target: Path) -> str:
    return shortened(target.name, _LONGEST_LABEL) or "root"


@functools.cache
def _machine() -> str:
    """Identify this kernel by its boot id. Containers share its locks, but not its host name."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        identity = platform.node().encode(errors="replace")
    return hashlib.sha256(identity).hexdigest()[:4]


def new_name(target: Path | None, kind: str = WORKSPACE) -> str:
    start = _SCRATCH if target is None else f".{label_of(target)}"
    return f"{start}.{kind}-{_machine()}{uuid.uuid4().hex[:8]}"


@contextlib.contextmanager
def locking(folder: Path) -> Iterator[bool | None]:
    """Yield whether the lock was free, or None where folders can't be locked. It never waits."""
    with contextlib.ExitStack() as stack:
        is_ours = None
        if sys.platform != "win32":
            try:
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork may share it
                is_ours = True
            except OSError as error:
                is_ours = False if isinstance(error, BlockingIOError) else None
        yield is_ours


def files_in(path: Path) -> list[os.stat_result]:
    found = []
    for entry in (path, *path.rglob("*")):
        with contextlib.suppress(OSError):
            found.append(entry.lstat())
    return found


def _is_quiet(path: Path) -> bool:
    return all(time.time() - entry.st_mtime > _QUIET_SECONDS for entry in files_in(path))


def leftovers(parent: Path) -> list[re.Match[str]]:
    """Find the folders in `parent` that `new_name` named, as matches of their names."""
    try:
        names = os.listdir(parent)  # noqa: PTH208 - the temporary folder may be huge
    except OSError:
        return []
    matches = filter(None, map(_NAME.fullmatch, sorted(names)))
    return [m for m in matches if (parent / m[0]).is_dir() and not (parent / m[0]).is_symlink()]


def clear_abandoned(parent: Path, target: Path | None = None) -> None:
    """Delete the workspaces in `parent` whose writers were killed.

    If the writer can't be seen from this machine, its workspace is deleted after a day without
    change, or at once if it is for `target`, which is about to be written anew.
    """
    for match in leftovers(parent):
        path, is_local = parent / match[0], match["tag"].startswith(_machine())
        is_superseded = target is not None and match["target"] == label_of(target)
        with contextlib.suppress(OSError), locking(path) as is_free:
            if is_free is False or match["kind"] != WORKSPACE:
                continue
            if is_superseded or (is_free and is_local) or _is_quiet(path):
                # Renamed first, so that a writer that is alive after all never keeps a part of it.
                shutil.rmtree(path.rename(path.with_name(new_name(path))))


def check_room(folder: Path) -> None:
    """Raise the system's error if the files in `folder` could not have grown.

    Native libraries cut a file short without a word, and it fails only when it is read.
    """
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.seek(max((entry.st_size for entry in files_in(folder)), default=0))
            probe.write(os.urandom(_PROBE_BYTES))
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        if is_disk_full(error):
            raise


@contextlib.contextmanager
def _locked_new_folder(parent: Path, target: Path | None) -> Iterator[Path]:
    while True:
        folder = parent / new_name(target)
        folder.mkdir(0o777 if target else 0o700, parents=True)
        with locking(folder) as is_ours:
            if is_ours is False or not folder.exists():  # cleared away before it was locked
                continue
            try:
                yield folder
            finally:
                # A virus scanner may still hold a file, which must not fail the work.
                shutil.rmtree(folder, ignore_errors=True)
            return


@contextlib.contextmanager
def workspace(parent: Path, target: Path | None = None) -> Iterator[Path]:
    """Yield a new folder in `parent`, in which to prepare `target`, or else for scratch files.

    A failure that comes from a full disk is raised as DiskFullError.
    """
    with naming_full_disk(target, parent), _locked_new_folder(parent, target) as folder:
        try:
            yield folder
        except (UsageError, DataError):
            raise
        except Exception as error:
            # NumPy reports a short write as an OSError without a number.
            if not isinstance(error, OSError) or (type(error) is OSError and not error.errno):
                check_room(folder)
            raise


@contextlib.contextmanager
def naming_full_disk(target: Path | None, temporary: Path | None = None) -> Iterator[None]:
    """Turn a full disk into a DiskFullError that names `target`, or else the `temporary` folder."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error) or isinstance(error, DiskFullError):
            raise
        named = DiskFullError(
            f"Can't write {target}: {error.strerror}. Free some space or choose another folder."
            if target
            else f"Can't write to the temporary folder {temporary}: {error.strerror}. Free some "
            "space, or set the variable TMPDIR to another folder."
        )
        named.errno = error.errno
        raise named from error


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_ROOM


def _temporary_folder() -> Path:
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError as error:  # Python has tried to write to each of the usual ones
        raise DiskFullError(
            f"{error.strerror}. Free some space, or set the variable TMPDIR to another folder."
        ) from error


def check_temporary_room() -> None:
    """After another library has failed, raise DiskFullError if the temporary folder is full."""
    with scratch() as folder:
        check_room(folder)


@contextlib.contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """Open a temporary file. If the disk fills up, the error names its folder and TMPDIR."""
    with scratch() as folder, tempfile.TemporaryFile(dir=folder) as file:
        yield file


def scratch(parent: Path | None = None) -> contextlib.AbstractContextManager[Path]:
    """Make a temporary folder. Unlike `tempfile`'s, it is cleared away later if we are killed."""
    parent = parent or _temporary_folder()
    clear_abandoned(parent)
    return workspace(parent)
