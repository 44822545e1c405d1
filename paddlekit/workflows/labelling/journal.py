"""Keeps what a slow model has said of each image, so that an interrupted job goes on from there."""

import contextlib
import hashlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import msgspec
from typing_extensions import Self

from paddlekit.io.storage import caches
from paddlekit.io.storage.home import cache_folder
from paddlekit.runtime import logging
from paddlekit.version import __version__

_CACHE = "drafts"
_LENGTH_BYTES = 4

Value = TypeVar("Value")


class Journal(Generic[Value]):
    """Values by a key, such as an image's digest. Each is on the disk once `put` returns.

    `job` describes, as JSON would, all else that a value depends on, and `kind` is the values' type
    for msgspec. The journal lies in the cache. If that can't be written, it only costs time.
    """

    def __init__(self, job: object, kind: type[Value]) -> None:
        name = hashlib.sha256(ascii((__version__, job)).encode()).hexdigest()[:24]
        self._folder, self._decoder = cache_folder(_CACHE) / name, msgspec.msgpack.Decoder(kind)
        self._values: dict[bytes, bytes] = {}
        self._file: BinaryIO | None = None

    def __enter__(self) -> Self:
        with contextlib.suppress(OSError):
            caches.hold(self._folder)
            for path in sorted(self._folder.iterdir()):
                self._values.update(_records(path))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt and self._file:
            logging.warning("Interrupted. The same command goes on from here.")
        with contextlib.suppress(OSError):
            if self._file:
                self._file.close()
                caches.trim(_CACHE, list(self._folder.parent.iterdir()), shutil.rmtree)
        caches.release(self._folder)

    def get(self, key: bytes) -> Value | None:
        with contextlib.suppress(KeyError, msgspec.DecodeError):
            return self._decoder.decode(self._values[key])
        return None

    def put(self, key: bytes, value: Value) -> None:
        self._values[key] = msgspec.msgpack.encode(value)
        record = msgspec.msgpack.encode((key, self._values[key]))
        with contextlib.suppress(OSError):
            file = self._file or self._new_file()
            file.write(len(record).to_bytes(_LENGTH_BYTES, "little") + record)

    def _new_file(self) -> BinaryIO:
        """Each run has a file of its own, so it never writes behind a record that was cut short."""
        caches.private_folder(_CACHE)
        self._folder.mkdir(exist_ok=True)
        caches.hold(self._folder)
        self._file = (self._folder / uuid.uuid4().hex).open("xb", buffering=0)
        return self._file


def _records(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Yields a file's keys and encoded values, up to the first record that is not whole."""
    data, start = memoryview(path.read_bytes()), 0
    with contextlib.suppress(msgspec.DecodeError):
        while start < len(data):
            length = int.from_bytes(data[start : start + _LENGTH_BYTES], "little")
            start += _LENGTH_BYTES + length
            yield msgspec.msgpack.decode(data[start - length : start], type=tuple[bytes, bytes])
