"""Reads text files in the encodings that editors really save."""

import codecs
import json
import os
import re
from pathlib import Path
from typing import Any

from paddlekit.errors import DataError, UsageError
from paddlekit.io.files import open_quickly

MAX_TEXT_BYTES = 2 << 30

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = (*_UNICODE, "gb18030", "cp1252")
_LEAST_CONFIDENCE = 0.5
_PLAIN = re.compile(rb"[\t\n\r -~]*")
_CURE = (
    "Name its encoding with --encoding (encoding= in Python), such as gbk from Chinese Windows or "
    "cp1252 from Western Windows, or save it as UTF-8."
)


class UnclearEncodingError(DataError):
    """A file's bytes can't be turned into text without the user's word."""


def checked_encoding(name: str) -> str:
    """Returns Python's standard name for the text encoding that a user has named."""
    try:
        "a".encode(name)  # codecs like hex are not for text
        return codecs.lookup(name).name
    except (LookupError, TypeError):
        raise UsageError(f"{name!r} is no encoding. Try utf-8, gbk or cp1252.") from None


def _decoded(data: bytes, path: Path, named: str | None) -> str:
    if not named and _PLAIN.fullmatch(data):  # as label files are, of which there may be millions
        return data.decode("ascii")
    import chardet  # not at the top: commands that read no text start faster without it

    guess = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)
    sure = guess["encoding"] if guess["confidence"] >= _LEAST_CONFIDENCE else None
    if not (encodings := list(filter(None, (named, sure)))):
        raise UnclearEncodingError(f"{path} is not text in an encoding that is clear. {_CURE}")
    # UTF-8 files often lie beside those that --encoding is meant for. Garbling makes them longer.
    encoding = min(encodings, key=lambda name: len(data.decode(name, "backslashreplace")))
    try:
        return data.decode(encoding)
    except UnicodeError as error:
        raise UnclearEncodingError(f"{path} is not {encoding} throughout. {_CURE}") from error


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES, encoding: str | None = None) -> str:
    """Decodes a file in the `encoding` that the user named, or in one that chardet is sure of."""
    try:
        with open_quickly(path) as file:
            if os.fstat(file.fileno()).st_size > max_bytes:
                limit = f"the limit of {max_bytes >> 20} MiB"
                raise DataError(f"{path} is over {limit}. Is it the right file?")
            data = file.read().removesuffix(b"\x1a")  # DOS tools end a file with Ctrl-Z
    except OSError as error:
        raise DataError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    # Files that were joined with `cat` have byte-order marks inside.
    return _decoded(data, path, encoding).replace("\ufeff", "") if data else ""


def read_json(path: Path, encoding: str | None = None) -> Any:
    return parse_json(read_text(path, encoding=encoding), path)


def parse_json(text: str, path: Path) -> Any:
    try:
        return json.loads(text)
    except RecursionError as error:
        raise DataError(f"{path} nests hundreds of levels deep. Is it the right file?") from error
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}. Repair or export it again.") from error
