"""Keeps decoded photos in a temporary folder, from which a window is read without the rest."""

import contextlib
import enum
import hashlib
import itertools
import os
import threading
import weakref
import zlib
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from paddlekit.io import workspaces

_BLOCK = 256
_JPEG = (
    *(cv2.IMWRITE_JPEG_QUALITY, 97),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


class Coding(enum.IntEnum):
    """How the blocks of an array are written."""

    RAW = 0
    DEFLATED = 1
    """For label maps, which shrink a hundredfold."""
    JPEG = 2
    """For 8-bit colour photos that are too many to keep as they are."""

    def encoded(self, block: np.ndarray) -> bytes:
        if self is Coding.JPEG:
            return cv2.imencode(".jpg", block, _JPEG)[1].tobytes()
        return zlib.compress(block.tobytes(), 1) if self is Coding.DEFLATED else block.tobytes()

    def decoded(self, data: bytes, dtype: np.dtype) -> np.ndarray:
        if self is Coding.JPEG:
            return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR))
        return np.frombuffer(zlib.decompress(data) if self is Coding.DEFLATED else data, dtype)


class StoredArray(NamedTuple):
    """An image in square blocks. `edges` says where each block starts and ends in the file."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    coding: Coding
    edges: np.ndarray

    @classmethod
    def open(cls, path: Path) -> "StoredArray":
        with path.open("rb") as file:
            form, coding, lengths = (np.load(file) for _ in range(3))
            edges = file.tell() + np.append(0, lengths.cumsum())
        return cls(path, form.shape[1:], form.dtype, Coding(int(coding)), edges)

    @property
    def size(self) -> tuple[int, int]:
        return self.shape[1], self.shape[0]

    def window(self, x1: int, y1: int, x2: int, y2: int) -> np.ndarray:
        rows, columns = (range(a // _BLOCK, -(-b // _BLOCK)) for a, b in ((y1, y2), (x1, x2)))
        pixels = np.empty((y2 - y1, x2 - x1, *self.shape[2:]), self.dtype)
        with self.path.open("rb", buffering=0) as file:
            for row, column in itertools.product(rows, columns):
                number = row * -(-self.shape[1] // _BLOCK) + column
                file.seek(self.edges[number])
                data = file.read(self.edges[number + 1] - self.edges[number])
                top, left = row * _BLOCK - y1, column * _BLOCK - x1
                height = min(_BLOCK, self.shape[0] - row * _BLOCK)
                block = self.coding.decoded(data, self.dtype).reshape(height, -1, *self.shape[2:])
                part = block[max(0, -top) : y2 - y1 - top, max(0, -left) : x2 - x1 - left]
                pixels[max(0, top) :, max(0, left) :][: len(part), : part.shape[1]] = part
        return pixels


def _write(path: Path, array: np.ndarray, coding: Coding) -> None:
    if coding is Coding.JPEG and (array.dtype != np.uint8 or array.shape[2:] != (3,)):
        coding = Coding.RAW
    corners = itertools.product(*(range(0, side, _BLOCK) for side in array.shape[:2]))
    blocks = [coding.encoded(array[y : y + _BLOCK, x : x + _BLOCK]) for y, x in corners]
    # Two loaders may write one photo at once, and a third must never read half of it.
    unfinished = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    with workspaces.naming_full_disk(None, path.parent), unfinished.open("wb") as file:
        for header in (np.empty((0, *array.shape), array.dtype), coding, [*map(len, blocks)]):
            np.save(file, np.asarray(header))
        file.writelines(blocks)
    with contextlib.suppress(PermissionError):  # On Windows, the first writer's file is in use.
        unfinished.replace(path)


def _remove(cleanup: contextlib.ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # A forked process must leave the folder to its parent.
        cleanup.close()


class PhotoStore:
    """Arrays by key. Copies that go to other processes share the folder while this one lives."""

    def __init__(self) -> None:
        cleanup = contextlib.ExitStack()
        self._folder = cleanup.enter_context(workspaces.scratch())
        self._opened: dict[Hashable, StoredArray] = {}
        weakref.finalize(self, _remove, cleanup, os.getpid())

    def __deepcopy__(self, memo: object) -> "PhotoStore":
        return self

    def of(self, key: Hashable, make: Callable[[], np.ndarray], coding: Coding) -> StoredArray:
        """The array that `make` gives, which is called only if no process has stored it yet."""
        if key not in self._opened:
            path = self._folder / hashlib.sha256(ascii(key).encode()).hexdigest()
            if not path.exists():
                _write(path, make(), coding)
            self._opened[key] = StoredArray.open(path)
        return self._opened[key]
