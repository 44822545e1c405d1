"""Reads spreadsheets, and writes CSV files for people who open them in one."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from paddlekit.errors import DataError
from paddlekit.io import atomic
from paddlekit.stored import outputs

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def _text(value: object) -> str:
    """Return a cell as a spreadsheet shows it, such as 7 for the stored 7.0."""
    if isinstance(value, float):
        return f"{value:.15g}"
    return str(getattr(value, "value", value))  # an error such as #REF! has its text there


def read_workbook(path: Path) -> dict[str, list[list[str]]]:
    """Read the rows of each visible sheet. A merged cell is repeated down its rows."""
    import python_calamine as calamine  # not at the top: predicting never needs it

    sheets, has_merged_cells = {}, path.suffix.lower() != ".ods"  # the library can't list those
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            for facts in book.sheets_metadata:
                is_shown = facts.visible == calamine.SheetVisibleEnum.Visible
                if is_shown and facts.typ == calamine.SheetTypeEnum.WorkSheet:
                    sheet = book.get_sheet_by_name(facts.name, load_merged_cells=has_merged_cells)
                    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
                    rows = sheets[facts.name] = [list(map(_text, row)) for row in cells]
                    merged = sheet.merged_cell_ranges if has_merged_cells else None
                    for (top, left), (bottom, _) in merged or ():
                        for row in rows[top + 1 : bottom + 1]:
                            row[left : left + 1] = rows[top][left : left + 1]
    except (calamine.CalamineError, OSError) as error:
        raise DataError(
            f"{path} can't be opened as a spreadsheet: {error}. Save it again, without a password."
        ) from error
    return sheets


def cell(value: object) -> object:
    """Prepare a value for a CSV. An apostrophe keeps a name from being run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(_STARTS_A_FORMULA):
        return f"'{value}"
    return round(value, 4) if isinstance(value, float) else value


def save_sheet(path: Path, rows: Iterable[Sequence[object]]) -> bool:
    """Write a CSV, whose name decides its columns. Return False if the old file is held open."""
    columns = next(c for ending, c in outputs.SHEET_COLUMNS.items() if path.name.endswith(ending))
    outputs.check_replaceable(path)
    writer = csv.writer(text := io.StringIO())
    writer.writerow(columns)
    writer.writerows([*map(cell, row), *[None] * (len(columns) - len(row))] for row in rows)
    # Without the byte-order mark, Excel would not read it as UTF-8.
    return atomic.write_unless_held(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))
