"""Reads text files in the encodings that editors really save."""

import codecs
import contextlib
import functools
import itertools
import json
import re
from pathlib import Path
from typing import Any

from paddlekit.errors import DataError
from paddlekit.utils import logging

MAX_TEXT_BYTES = 2 << 30

_SMALL_BYTES, _NEIGHBOURS = 1 << 20, 200
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8, UTF-16 or UTF-32; else GBK or Windows-1252, with a notice that it is a guess."""
    try:
        if path.stat().st_size > max_bytes:
            raise DataError(
                f"{path} is over the limit of {max_bytes >> 20} MiB. Is it the right file?"
            )
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    for encoding in ["gb18030"] if _is_gbk_in_disguise(data, path) else _candidates(data):
        with contextlib.suppress(UnicodeDecodeError):
            text = data.decode(encoding)
            if any(chr(code) in text for code in range(9)):
                break
            if not encoding.startswith("utf"):
                logging.warning_once(
                    f"{path} is not UTF-8 and was read as {encoding}. "
                    "If its names look wrong, save it, and others like it, as UTF-8.",
                    kind=f"{encoding} {path.parent} {path.suffix}",
                )
            # Files joined with `cat` have byte-order marks inside; DOS tools end with Ctrl-Z.
            return text.replace("\ufeff", "").rstrip("\x1a")
    raise DataError(f"{path} is not text in an encoding that we know. Save it as UTF-8.")


def _is_gbk_in_disguise(data: bytes, path: Path) -> bool:
    """GBK's 猫 is also UTF-8's è. An XML declaration tells, or else the files beside it."""
    if data.isascii() or len(data) > _SMALL_BYTES or not _decodes(data, "utf-8"):
        return False
    if re.search(rb"[\xe0-\xff]|[A-Za-z][\x80-\xff]|[\x80-\xff][A-Za-z]", data):
        return False  # real Chinese in UTF-8, or accents within words
    return _decodes(data, "gb2312") and (
        bool(re.match(rb"(?i)\s*<\?xml[^>]*encoding=.gb", data))
        or _holds_gbk(path.parent, path.suffix, path.parent.stat().st_mtime_ns)
    )


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


@functools.lru_cache(64)
def _holds_gbk(folder: Path, suffix: str, changed: int) -> bool:
    alike = (path for path in sorted(folder.iterdir()) if path.suffix == suffix and path.is_file())
    for path in itertools.islice(alike, _NEIGHBOURS):
        data = path.read_bytes() if path.stat().st_size <= _SMALL_BYTES else b""
        if not _decodes(data, "utf-8") and _candidates(data)[1:2] == ["gb18030"]:
            return True
    return False


def _candidates(data: bytes) -> list[str]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return [encoding]
    if b"\0" in data:
        return ["utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"]
    if data.isascii():
        return ["utf-8"]
    # Chinese characters are pairs of high bytes; accented Latin letters mostly stand alone.
    runs = re.findall(rb"[\x80-\xff]+", data)
    mostly_alone = 2 * sum(len(run) == 1 for run in runs) > len(runs)
    return ["utf-8", *(("cp1252", "gb18030") if mostly_alone else ("gb18030", "cp1252"))]


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: Path) -> Any:
    try:
        return json.loads(text)
    except RecursionError as error:
        raise DataError(f"{path} nests hundreds of levels deep. Is it the right file?") from error
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}. Repair or export it again.") from error


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers from 1."""
    lines = (line.strip() for line in re.split(r"\r*\n|\r", read_text(path)))
    return [(number, line) for number, line in enumerate(lines, 1) if line]
