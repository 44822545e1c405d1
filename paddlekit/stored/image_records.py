"""The record of an export's images, which stays on the machine that made the export.

Hashes would tell anyone who has the export whether a given photo trained it. Scoring still needs
them, so they are kept in the user's cache, under the checksums of the export's files.
"""

import contextlib
import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec

from paddlekit.errors import PaddlekitError
from paddlekit.io import atomic
from paddlekit.io.files import checksum
from paddlekit.io.storage import caches
from paddlekit.io.storage.home import cache_folder
from paddlekit.runtime import logging

Export = Path | Mapping[str, str]  # a lone ONNX file, or the checksums of a folder's files

_CACHE = "exports"
_MOST_RECORDS, _MOST_BYTES = 1000, 100 << 20  # an image takes 8 bytes


class ImageRecord(msgspec.Struct, omit_defaults=True):
    """The same fields as in a checkpoint's model.yml, where the last two lie under `recipe`."""

    trained_on: str | None = None
    held_out: str | None = None
    split_digest: str | None = None


def _path(export: Export) -> Path:
    checksums = [checksum(export)] if isinstance(export, Path) else export.values()
    key = hashlib.sha256(" ".join(sorted(checksums)).lower().encode(errors="replace"))
    return cache_folder(_CACHE) / f"{key.hexdigest()}.json"


def keep(record: ImageRecord, export: Export) -> None:
    """Store an export's record. The export works without it, so a failure here is only logged."""
    try:
        caches.private_folder(_CACHE)
        atomic.write_file(path := _path(export), msgspec.json.encode(record))
    except (OSError, RuntimeError, PaddlekitError) as error:  # the second, for a user with no home
        logging.info(
            f"The record of the export's training images was not kept ({error}). "
            "`paddlekit evaluate` will treat it as one from another machine."
        )
        return
    _drop_least_used(path.parent)


def find(export: Export) -> ImageRecord | None:
    """Return an export's record, or None if the export was made on another machine."""
    try:
        path = _path(export)
        record = msgspec.json.decode(path.read_bytes(), type=ImageRecord)
    except (OSError, RuntimeError, msgspec.DecodeError):
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return record


def _drop_least_used(folder: Path) -> None:
    """Bound the records' number and size. Age doesn't count: an export may be scored in a year."""
    with contextlib.suppress(OSError):  # another export is tidying up too
        facts = {path: path.stat() for path in folder.glob("*.json")}
        total = 0
        for number, path in enumerate(sorted(facts, key=lambda own: -facts[own].st_mtime_ns)):
            total += facts[path].st_size
            if number and (number >= _MOST_RECORDS or total > _MOST_BYTES):
                path.unlink()
