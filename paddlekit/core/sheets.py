"""CSV files for people, who open them in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from paddlekit.core import outputs
from paddlekit.utils import atomic

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def cell(value: object) -> object:
    """An apostrophe keeps a name from being run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(_STARTS_A_FORMULA):
        return f"'{value}"
    return round(value, 4) if isinstance(value, float) else value


def save_sheet(path: Path, rows: Iterable[Sequence[object]]) -> bool:
    """Its name decides its columns; short rows are filled. False if the old one is held open."""
    columns = next(c for ending, c in outputs.SHEET_COLUMNS.items() if path.name.endswith(ending))
    outputs.check_replaceable(path)
    writer = csv.writer(text := io.StringIO())
    writer.writerow(columns)
    writer.writerows([*map(cell, row), *[None] * (len(columns) - len(row))] for row in rows)
    # Without the byte-order mark, Excel would not read it as UTF-8.
    return atomic.write_unless_held(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))
