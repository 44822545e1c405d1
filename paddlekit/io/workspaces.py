"""Folders for unfinished work, which go when it ends, or with the next writer if it was killed.

A live one is locked, and the system frees that lock with its process. Other machines can't see
the lock, so the folder's name also says which machine made it.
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

FOLDER, FILE = "tmp", "part"  # the kinds of workspace: for a new folder, and for a new file
REPLACED, REMOVED = "old", "gone"  # folders on their way out have such names too

_SCRATCH = "paddlekit-scratch"
_NAME = re.compile(
    rf"(\.(?P<target>.+)|{_SCRATCH})?\.(?P<kind>{FOLDER}|{FILE}|{REPLACED}|{REMOVED})"
    r"-(?P<tag>[0-9a-f]{12})(\.mp4)?",
    re.DOTALL,
)
_LONGEST_LABEL = 200  # bytes, of the 255 that a name may have
_QUIET_SECONDS = 24 * 3600
_NO_ROOM = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_PROBE_BYTES = 1 << 20


def shortened(name: str, most_bytes: int) -> str:
    """File systems count a name's bytes, and a Chinese character has three."""
    while len(os.fsencode(name)) > most_bytes:
        name = name[:-1]
    return name


def label_of(target: Path) -> str:
    return shortened(target.name, _LONGEST_LABEL) or "root"


@functools.cache
def _machine() -> str:
    """Containers on one kernel share its locks and its boot id, but not a host name."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        identity = platform.node().encode(errors="replace")
    return hashlib.sha256(identity).hexdigest()[:4]


def new_name(target: Path | None, kind: str = FOLDER) -> str:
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
    try:
        names = os.listdir(parent)  # noqa: PTH208 - the temporary folder may be huge
    except OSError:
        return []
    return [match for name in sorted(names) if (match := _NAME.fullmatch(name))]


def is_shared(leftover: Path) -> bool:
    """Whether it was a model's folder once, and so may hold files of the user's."""
    match = _NAME.fullmatch(leftover.name)
    if not match or not leftover.is_dir() or leftover.is_symlink():
        return False
    # The first release gave such a folder a workspace's name.
    is_foreign_model = not match["tag"].startswith(_machine()) and (leftover / ".success").exists()
    return match["kind"] in (REPLACED, REMOVED) or is_foreign_model


def clear_abandoned(parent: Path, target: Path | None = None) -> None:
    """Delete the workspaces in `parent` whose writers were killed.

    One whose writer can't be seen from here goes after a day without change, or if it is for
    `target`, which is about to be written anew.
    """
    for match in leftovers(parent):
        path, is_local = parent / match[0], match["tag"].startswith(_machine())
        if match[0].startswith(f".{FOLDER}-") and not match["target"]:
            is_superseded, may_expire = parent == target, False  # the first release's, of convert
        else:
            is_superseded = target is not None and match["target"] == label_of(target)
            may_expire = not match["tag"].isdecimal()  # else it may be a user's date and time
        with contextlib.suppress(OSError), locking(path) as is_free:
            if is_free is False or match["kind"] not in (FOLDER, FILE) or is_shared(path):
                continue
            if is_superseded or (is_free and is_local) or (may_expire and _is_quiet(path)):
                _delete(path)


def _delete(leftover: Path) -> None:
    if leftover.is_dir() and not leftover.is_symlink():
        # Renamed first, so that a writer that is alive after all never keeps a part of it.
        shutil.rmtree(leftover.rename(leftover.with_name(new_name(leftover))))
    else:
        leftover.unlink()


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


def _disk_full(reason: OSError, parent: Path, target: Path | None) -> DiskFullError:
    error = DiskFullError(
        f"Can't write {target}: {reason.strerror}. Free some space or choose another folder."
        if target
        else f"Can't write to the temporary folder {parent}: {reason.strerror}. Free some space, "
        "or set the variable TMPDIR to another folder."
    )
    error.errno = reason.errno
    return error


@contextlib.contextmanager
def _locked_new_folder(parent: Path, target: Path | None, kind: str) -> Iterator[Path]:
    while True:
        folder = parent / new_name(target, kind)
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
def workspace(parent: Path, target: Path | None = None, kind: str = FOLDER) -> Iterator[Path]:
    """Yield a new folder in `parent`, in which to prepare `target`, or else for scratch files.

    A failure that comes from a full disk is raised as DiskFullError.
    """
    try:
        with _locked_new_folder(parent, target, kind) as folder:
            try:
                yield folder
            except (UsageError, DataError):
                raise
            except Exception as error:
                # NumPy reports a short write as an OSError without a number.
                if not isinstance(error, OSError) or (type(error) is OSError and not error.errno):
                    check_room(folder)
                raise
    except OSError as error:
        if not is_disk_full(error) or isinstance(error, DiskFullError):
            raise
        raise _disk_full(error, parent, target) from error


@contextlib.contextmanager
def naming_full_disk(target: Path) -> Iterator[None]:
    """For a writer that needs no workspace."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error) or isinstance(error, DiskFullError):
            raise
        raise _disk_full(error, target.parent, target) from error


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
    """A temporary file. If its folder fills up, the error names that and TMPDIR."""
    with scratch() as folder, tempfile.TemporaryFile(dir=folder) as file:
        yield file


def scratch(parent: Path | None = None) -> contextlib.AbstractContextManager[Path]:
    """A temporary folder, which unlike `tempfile`'s does not stay for good after a kill."""
    parent = parent or _temporary_folder()
    clear_abandoned(parent)
    return workspace(parent)
