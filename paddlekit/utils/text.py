"""Reads text files in the encodings that editors really save."""

import codecs
import contextlib
import json
import re
from pathlib import Path
from typing import Any

from paddlekit.errors import DataError
from paddlekit.utils import logging

MAX_TEXT_BYTES = 2 << 30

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
    for encoding in _candidates(data):
        with contextlib.suppress(UnicodeDecodeError):
            text = data.decode(encoding)
            if re.search(r"[\x00-\x08]", text):
                break
            if not encoding.startswith("utf"):
                logging.warning_once(
                    f"{path} is not UTF-8 and was read as {encoding}. "
                    "If its names look wrong, save it as UTF-8."
                )
            # Files joined with `cat` have byte-order marks inside; DOS tools end with Ctrl-Z.
            return text.replace("\ufeff", "").rstrip("\x1a")
    raise DataError(f"{path} is not text in an encoding that we know. Save it as UTF-8.")


def _candidates(data: bytes) -> list[str]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return [encoding]
    if b"\0" in data:
        return ["utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"]
    # Chinese characters are pairs of high bytes; accented Latin letters mostly stand alone.
    runs = re.findall(rb"[\x80-\xff]+", data)
    mostly_alone = 2 * sum(len(run) == 1 for run in runs) > len(runs)
    return ["utf-8", *(("cp1252", "gb18030") if mostly_alone else ("gb18030", "cp1252"))]


def read_json(path: Path) -> Any:
    text = read_text(path)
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
