"""Tells whether an output is still exactly as paddlekit wrote it.

Pictures and pages carry their own checksum (see stored/outputs.py). A CSV or a JSON file has no
place for one, so its checksum is added to a hidden list in the same folder.
"""

import contextlib
import functools
import hashlib
import os
import re
from pathlib import Path

from paddlekit.io import files

FILE_NAME = ".paddlekit_receipts"

_LISTED_NAMES = re.compile(
    r"(predictions|metrics|suspects|differences|.*mistakes)\.csv|curves\.png"
    r"|(predictions|eval_details|bbox|segm)\.json"
    r"|visualize_.+\.mp4|labels_.+\.tif|shapes_.+\.geojson",
    re.DOTALL,
)
_DIGITS = 16


def checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:_DIGITS].encode()


def file_checksum(path: Path) -> bytes:
    return files.checksum(path)[:_DIGITS].encode()


def _key(path: Path) -> bytes:
    """Hash a file's name, so that the list reveals nothing about outputs that were deleted."""
    return checksum(os.fsencode(path.name))


def add(path: Path, staged: Path) -> None:
    """Note that `staged` is about to become `path`, if that is the name of an output.

    Earlier receipts stay valid, so the old file is still known if the process is killed now.
    """
    if not _LISTED_NAMES.fullmatch(path.name):
        return
    line = b"\n%s %s" % (_key(path), file_checksum(staged))
    # In a shared folder, the list may be another user's. The file then counts as edited.
    with contextlib.suppress(PermissionError), path.with_name(FILE_NAME).open("ab") as file:
        file.write(line)


@functools.lru_cache(4)
def _read(listing: Path, version: tuple[int, int]) -> dict[bytes, set[bytes]]:
    checksums: dict[bytes, set[bytes]] = {}
    for line in listing.read_bytes().splitlines():
        key, _, value = line.partition(b" ")
        checksums.setdefault(key, set()).add(value)
    return checksums


def matches(path: Path) -> bool | None:
    """Whether the file is as it was written, or None if its folder has no receipt for that name."""
    listing = path.with_name(FILE_NAME).absolute()
    if not listing.is_file():
        return None
    facts = listing.stat()
    known = _read(listing, (facts.st_size, facts.st_mtime_ns)).get(_key(path))
    return None if known is None else file_checksum(path) in known
