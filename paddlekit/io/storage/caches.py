"""Keeps each cache within a bound, by dropping the entries that were used longest ago.

An entry is a folder whose time of modification says when it was last used. Downloaded weights are
no such cache, since people put files there by hand and may have no network to fetch them again.
"""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from paddlekit.io import workspaces
from paddlekit.io.storage.home import cache_folder

if sys.platform != "win32":
    import fcntl

BOUNDS = {"datasets": 20 << 30, "published": 4 << 30, "images": 4 << 30}  # bytes
BOUNDS |= {"facts": 2 << 30, "drafts": 2 << 30}
DAY = 24 * 3600
STALE_SECONDS = 30 * DAY

_held: dict[Path, int] = {}  # a descriptor for each entry that this process is using
_trimmed: set[Path] = set()


def private_folder(cache: str) -> Path:
    """Make the folder of the cache with this name, so that only its owner may enter it."""
    folder = cache_folder(cache)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.suppress(OSError):  # it may be read-only, or on a disk without permissions
        folder.chmod(0o700)
    return folder


def hold(entry: Path) -> None:
    """Mark an entry as used now. No other process drops it for as long as this one lives."""
    release(entry)
    with contextlib.suppress(OSError):
        os.utime(entry)
        if sys.platform != "win32":
            _held[entry.absolute()] = descriptor = os.open(entry, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)


def release(entry: Path) -> None:
    if (descriptor := _held.pop(entry.absolute(), None)) is not None:
        os.close(descriptor)


def drop(entry: Path, delete: Callable[[Path], object]) -> bool:
    """Delete an entry, or return False if it is in use. Without locks, use lasts for a day."""
    with contextlib.suppress(OSError), workspaces.locking(entry) as is_free:
        if is_free or (is_free is None and time.time() - entry.stat().st_mtime > DAY):
            delete(entry)
            return True
    return False


def _size(entry: Path) -> int:
    return sum(facts.st_size for facts in workspaces.files_in(entry))


def trim(
    cache: str,
    entries: list[Path],
    delete: Callable[[Path], object],
    size: Callable[[Path], int] = _size,
    spared_seconds: float = 0,
) -> None:
    """Drop the entries that are stale, and then the oldest until the others fit the bound."""
    facts = []
    for entry in entries:
        with contextlib.suppress(OSError):  # another process may have dropped it
            facts.append((time.time() - entry.stat().st_mtime, size(entry), entry))
    total = sum(own for _, own, _ in facts)
    for age, own, entry in sorted(facts, reverse=True):
        is_unwanted = age > STALE_SECONDS or (total > BOUNDS[cache] and age >= spared_seconds)
        if is_unwanted and drop(entry, delete):
            total -= own


def image_folder(name: str) -> Path:
    """Return the cache entry for one image that was stored inside a label file.

    A run uses thousands, which it can't all lock, so those of the last week are never dropped.
    """
    if (folder := cache_folder("images").absolute()) not in _trimmed:
        _trimmed.add(folder)
        trim("images", list(private_folder("images").iterdir()), shutil.rmtree, _size, 7 * DAY)
    with contextlib.suppress(OSError):
        os.utime(folder / name)
    return folder / name
