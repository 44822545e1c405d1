"""Tables for a terminal."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any


def _cell(value: object) -> str:
    """Format a value, with control characters spelt out so that no terminal acts on them."""
    text = f"{value:.4f}" if isinstance(value, float) else str(value)
    if text.isprintable():
        return text
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _width(text: str) -> int:
    """Count a text's columns in a terminal, where a Chinese character takes two."""
    if text.isascii():
        return len(text)
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


class GrowingTable:
    """A table that is printed in parts. A column widens when it must, and never narrows again.

    Each column starts as wide as the widest of the cells that are `expected` in it.
    """

    def __init__(self, *expected: Iterable[object]) -> None:
        self._widths = [max((_width(_cell(c)) for c in cells), default=0) for cells in expected]

    def lines(self, rows: Sequence[Sequence[object]]) -> list[str]:
        cells = [list(map(_cell, row)) for row in rows]
        needed = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        self._widths = list(map(max, itertools.zip_longest(needed, self._widths, fillvalue=0)))
        return ["  ".join(map(_padded, row, self._widths)).rstrip() for row in cells]


class PrintableDict(dict[str, Any]):
    """A command's result: a dictionary that is ready for JSON, and that prints as text."""

    def lines(self) -> list[str]:
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n".join(self.lines())


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    return GrowingTable().lines(rows)
