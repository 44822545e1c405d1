"""Tables for a terminal."""

import re
from collections.abc import Sequence


def _cell(value: object) -> str:
    """Control characters in a label or a file's name are spelt out, so that no terminal acts."""
    text = f"{value:.4f}" if isinstance(value, float) else str(value)
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [list(map(_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
