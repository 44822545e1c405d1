"""Measures many image files on every core, and measures a file again only if it has changed.

The results for a large dataset are kept in the cache, so that its next run starts at once.
"""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import DTypeLike

from paddlekit.data.loading.loader_processes import LoaderProcesses
from paddlekit.errors import PaddlekitError
from paddlekit.io import atomic
from paddlekit.io.imaging import gdal
from paddlekit.io.imaging.images import as_text
from paddlekit.io.storage import caches
from paddlekit.io.storage.home import cache_folder
from paddlekit.runtime import cpu, logging
from paddlekit.runtime.threads import prefetch
from paddlekit.version import __version__

ImageFiles = str | Path | tuple[str | Path, ...]  # a tuple is stacked into one image

MANY = 5000  # fewer files are not worth new processes or an entry in the cache
# Some disks count time in steps of two seconds. Within one step, a change would not be noticed.
SETTLING_SECONDS = 2
_CACHE = "facts"
_FORMAT = 2  # raise it when a measurement changes, so that nothing older is read
_MOST_KEPT = 1 << 18  # rows in memory, beyond those that were last asked for
_MOST_PROCESSES = 16
_FILES_IN_A_JOB = 64, 256  # for threads and for processes


class Facts(NamedTuple):
    """The rows of some images in a FactTable. `of` gives one field of all or some of them."""

    rows: np.ndarray
    places: np.ndarray
    cache: Path | None  # where results for these files may be kept, if they may

    def of(self, field: str, images: slice | np.ndarray | list[int] = slice(None)) -> np.ndarray:
        return self.rows[field][self.places[images]]

    def remembered(self, name: str, inputs: object, make: Callable[[], list[str]]) -> list[str]:
        """Returns what `make` gives, which must depend only on these files and those `inputs`."""
        if self.cache is None:
            return make()
        key = hashlib.sha256(self.of("key").tobytes() + ascii(inputs).encode()).hexdigest()
        with contextlib.suppress(OSError, ValueError):
            stored_key, *texts = json.loads((self.cache / f"{name}.json").read_bytes())
            if stored_key == key:
                return texts
        texts = make()
        _store(self.cache / f"{name}.json", [json.dumps([key, *texts]).encode()])
        return texts


class FactTable:
    """What `measure` gives for each file, in a row of these NumPy `fields`.

    `measure` returns None for a file that can't be read, whose row is then all zeros.
    """

    def __init__(
        self,
        title: str,
        measure: Callable[[ImageFiles], tuple[object, ...] | None],
        fields: list[tuple[str, DTypeLike]],
    ) -> None:
        self._title, self._file_name = title, f"{fields[0][0]}.bin"
        self._rows = np.empty(0, [("key", np.int64), ("is_read", bool), *fields])
        self._work = functools.partial(_measured, measure, self._rows.dtype)

    def find(self, images: Sequence[ImageFiles]) -> Facts:
        keys, is_settled = _keys(images)
        # On Windows no time shows that a file was replaced by one with the same size and date.
        is_lasting = len(images) >= MANY and is_settled and os.name != "nt"
        cache, rows = _cache_of(images) if is_lasting else None, self._rows
        places = _places(rows, keys)
        if (places < 0).any():
            rows = rows if len(rows) <= _MOST_KEPT else rows[places[places >= 0]]
            if cache:
                with contextlib.suppress(OSError):
                    rows = _joined(rows, np.fromfile(cache / self._file_name, rows.dtype))
                    os.utime(cache)  # which marks it as used
            if len(missing := np.flatnonzero(_places(rows, keys) < 0)):
                new = self._measure([images[number] for number in missing.tolist()])
                new["key"] = keys[missing]
                rows = _joined(rows, new)
            self._rows, places = rows, _places(rows, keys)
            if cache and len(missing) and rows["is_read"][places].all():
                _store(cache / self._file_name, (rows[part].data for part in _parts(places)))
        # A file that can't be read now may be read later, without having changed.
        return Facts(rows, places, cache if rows["is_read"][places].all() else None)

    def _measure(self, images: list[ImageFiles]) -> np.ndarray:
        rows, cores = np.empty(len(images), self._rows.dtype), cpu.usable_cores()
        with contextlib.ExitStack() as stack:
            processes = None
            if len(images) >= MANY and cores > 1:  # with small files, threads wait for each other
                with contextlib.suppress(OSError):
                    stack.callback((started := LoaderProcesses(min(cores, _MOST_PROCESSES))).close)
                    started.take_on(self._work)
                    processes = started
            size = _FILES_IN_A_JOB[processes is not None]

            def job(start: int) -> np.ndarray:
                part = [as_text(image) for image in images[start : start + size]]
                done = processes.run(part) if processes else None
                return self._work(part) if done is None else done

            starts = range(0, len(images), size)
            bar = stack.enter_context(logging.progress_bar(len(images), self._title))
            for start, done in zip(starts, prefetch(job, starts, cores, 2 * cores), strict=True):
                rows[start : start + size] = done
                bar.update(len(done))
        return rows


def _measured(
    measure: Callable[[ImageFiles], tuple[object, ...] | None],
    row_type: np.dtype,
    images: Sequence[ImageFiles],
) -> np.ndarray:
    rows = np.zeros(len(images), row_type)
    for number, image in enumerate(images):
        if (values := measure(image)) is not None:
            rows[number] = 0, True, *values
    return rows


def _keys(images: Sequence[ImageFiles]) -> tuple[np.ndarray, bool]:
    """Hashes each image's path and state. The flag is False if a file has only just changed."""
    newest = 0

    def state(path: str) -> int:
        nonlocal newest
        name = zlib.crc32(path.encode(errors="surrogatepass"))
        try:
            facts = os.stat(path)  # noqa: PTH116 - a Path would double the time
        except OSError:
            return name
        if facts.st_ctime_ns > newest:
            newest = facts.st_ctime_ns
        return hash((name, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))

    @functools.cache
    def masks_in(folder: str) -> int:
        """A sidecar mask changes an image's pixels, though not its file."""
        with contextlib.suppress(OSError):
            names = os.listdir(folder + os.sep if folder else None)  # noqa: PTH208
            masks = sorted(name for name in names if name.lower().endswith(gdal.MASK))
            return hash(tuple(state(os.path.join(folder, name)) for name in masks))  # noqa: PTH118
        return 0

    def key(image: ImageFiles) -> int:
        if isinstance(image, tuple):
            return hash(tuple(map(key, image)))
        path = str(image)
        return state(path) ^ masks_in(path.rpartition(os.sep)[0])

    settled = time.time() - SETTLING_SECONDS
    return np.fromiter(map(key, images), np.int64, len(images)), newest / 1e9 < settled


def _places(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns the row of each key, or -1."""
    if not len(rows):
        return np.full(len(keys), -1)
    order = np.argsort(known := rows["key"].copy())
    places = order[np.searchsorted(known[order], keys).clip(max=len(rows) - 1)]
    return np.where(known[places] == keys, places, -1)


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.concatenate([first, second]) if len(first) else second


def _parts(places: np.ndarray) -> list[np.ndarray]:
    return np.array_split(places, len(places) // MANY)


def _cache_of(images: Sequence[ImageFiles]) -> Path:
    """Names the entry after the images' folder and rough number, which tells train from val."""
    ends = [Path(i[0] if isinstance(i, tuple) else i).absolute() for i in (images[0], images[-1])]
    versions = _FORMAT, __version__, sys.version, cv2.__version__
    source = os.path.commonpath(ends), len(images).bit_length(), versions
    return cache_folder(_CACHE) / hashlib.sha256(ascii(source).encode()).hexdigest()[:24]


def _store(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    """Writes a file into an entry of the cache. A cache that can't be written only costs time."""
    with contextlib.suppress(OSError, PaddlekitError):
        cache = caches.private_folder(_CACHE)
        with atomic.staged_file(path) as temporary, temporary.open("wb") as file:
            file.writelines(parts)
        caches.trim(_CACHE, list(cache.iterdir()), shutil.rmtree)
