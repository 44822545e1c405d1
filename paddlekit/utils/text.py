"""Reads text files in the encodings that editors really save."""

import codecs
import contextlib
import contextvars
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paddlekit.errors import DataError, UsageError
from paddlekit.utils import logging

MAX_TEXT_BYTES = 2 << 30

_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "gb18030",
    "cp1252",
)
_BEYOND_ASCII = re.compile(rb"[\x80-\xff][0-9@-\xff]*")
_LONG_IN_UTF8 = re.compile("[^\x00-\u07ff]")
_CURE = "name the encoding with --encoding, or save the files as UTF-8"


@dataclass
class _Dataset:
    encoding: str | None
    examples: dict[str, Path] = field(default_factory=dict)  # a file for each unsure guess
    not_utf8: dict[str, dict[Path, None]] = field(default_factory=dict)


_dataset: contextvars.ContextVar[_Dataset | None] = contextvars.ContextVar("dataset", default=None)


def named_encoding() -> str | None:
    """What the user said that the present dataset's files are in."""
    dataset = _dataset.get()
    return dataset.encoding if dataset else None


@contextlib.contextmanager
def one_dataset(encoding: str | None = None) -> Iterator[None]:
    """The files read inside are in `encoding`, or else in that of an enclosing block.

    Without either, each file's is guessed, and guesses that can't all be trusted are an error.
    """
    encoding = encoding or named_encoding()
    try:
        dataset = _Dataset(encoding and codecs.lookup(encoding).name)
        "a".encode(encoding or "utf-8")  # codecs like hex are not for text
    except (LookupError, TypeError):
        raise UsageError(f"{encoding!r} is no encoding. Try utf-8, gbk or cp1252.") from None
    token = _dataset.set(dataset)
    try:
        yield
    finally:  # also after an error, such as an unknown class, which this may explain
        _dataset.reset(token)
        # Only now, because a reader that merely tries a file keeps its warnings to itself.
        for name, paths in dataset.not_utf8.items():
            _warn_of_guess(list(paths), name)
    if "gb18030" in dataset.examples and len(dataset.examples) > 1:
        readings = ", and ".join(f"{path} as {name}" for name, path in dataset.examples.items())
        raise DataError(
            f"The files seem to differ in encoding, so one class might get two names. We would "
            f"read {readings}, but they may all be GBK. To decide, {_CURE}."
        )


def _encoding_of(data: bytes) -> str | None:
    # Amid markup, or repeated, a GBK name looks like Windows-1252 to chardet. UTF-16 stays whole.
    sample = data if b"\0" in data else b" ".join(dict.fromkeys(_BEYOND_ASCII.findall(data)))
    if not sample:
        return "utf-8"
    import chardet  # not at the top: it would add a fifth to a first prediction

    return chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8, UTF-16, UTF-32, GBK or Windows-1252, with a notice for a guess that is not UTF-8."""
    try:
        if path.stat().st_size > max_bytes:
            raise DataError(
                f"{path} is over the limit of {max_bytes >> 20} MiB. Is it the right file?"
            )
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    dataset = _dataset.get() or _Dataset(None)
    if not (encoding := dataset.encoding or _encoding_of(data)):
        raise DataError(f"{path} is not text in an encoding that we know. If it is text, {_CURE}.")
    try:
        # Files joined with `cat` have byte-order marks inside; DOS tools end with Ctrl-Z.
        text = data.decode(encoding).replace("\ufeff", "").rstrip("\x1a")
    except UnicodeError as error:
        raise DataError(f"{path} is not {encoding} throughout. To read it, {_CURE}.") from error
    if not dataset.encoding:
        _note_guess(dataset, path, encoding.lower().removesuffix("-sig"), text)
    return text


def _may_be_gbk(encoding: str, text: str) -> bool:
    """A short GBK name can pass for Windows-1252, or for UTF-8's two-byte letters: 猫 for è."""
    if text.isascii() or encoding.startswith(("utf-16", "utf-32")):
        return False
    return encoding != "utf-8" or not _LONG_IN_UTF8.search(text)


def _note_guess(dataset: _Dataset, path: Path, encoding: str, text: str) -> None:
    if _may_be_gbk(encoding, text):
        dataset.examples.setdefault(encoding, path)
    if encoding != "utf-8" and dataset is _dataset.get():
        dataset.not_utf8.setdefault(encoding, {})[path] = None
    elif encoding != "utf-8":
        _warn_of_guess([path], encoding)


def _warn_of_guess(paths: list[Path], encoding: str) -> None:
    first, others = paths[0], f", like {len(paths) - 1} more" if paths[1:] else ""
    logging.warning_once(
        f"{first} is not UTF-8 and was read as {encoding}{others}. If names look wrong, {_CURE}.",
        kind=f"{encoding} {first.parent} {first.suffix}",
    )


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
