"""CSV and TSV files that name an image on each row, as spreadsheets and people save them."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from paddlekit.core.images import SUFFIXES
from paddlekit.data import problems
from paddlekit.data.survey import Survey
from paddlekit.errors import DataError
from paddlekit.utils import checks
from paddlekit.utils.text import read_text

_SEPARATORS = ",;\t|"
_ROWS_SEARCHED = 50  # for the first that names an image
_MAX_BYTES = 1 << 30


class Row(NamedTuple):
    line: int
    image: Path
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str] | None
    image_column: int
    rows: list[Row]

    @property
    def other_columns(self) -> list[int]:
        width = max(len(self.header or ()), *(len(row.cells) for row in self.rows))
        return [column for column in range(width) if column != self.image_column]

    def title(self, column: int) -> str:
        """As it is written, or empty."""
        return self.header[column] if self.header and column < len(self.header) else ""

    def key(self, column: int) -> str:
        """The title in lower case, without spaces and punctuation."""
        return re.sub(r"[\W_]", "", self.title(column).lower())

    def values(self, column: int) -> list[str]:
        return [row.cells[column] if column < len(row.cells) else "" for row in self.rows]


def _rows(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise DataError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error


class _Start(NamedTuple):
    separator: str
    row: int  # the first that names an image, among those that are not empty
    column: int
    width: int


def _start(survey: Survey, path: Path, text: str, separator: str) -> _Start | None:
    first = [cells for _, cells in itertools.islice(_rows(text, separator, path), _ROWS_SEARCHED)]
    hits: dict[int, list[int]] = collections.defaultdict(list)
    for number, cells in enumerate(first):
        for column, cell in enumerate(cells):
            if survey.images_named(Path(cell.replace("\\", "/")).stem) or survey.images_named(cell):
                hits[column].append(number)
    if not hits:
        return None

    def evidence(column: int) -> tuple[bool, int]:
        """Row numbers and class ids may be the stems of images too, but have no endings."""
        names = {first[number][column] for number in hits[column]}
        return any(map(_is_file_name, names)), len(names)

    column = max(sorted(hits), key=evidence)
    if not evidence(column)[0] and 2 * len(hits[column]) < len(first) - 1:
        return None
    row = hits[column][0]
    while row and column < len(first[row - 1]) and _is_file_name(first[row - 1][column]):
        row -= 1  # its image is missing, which is reported later
    return _Start(separator, row, column, len(first[row]))


def _is_file_name(cell: str) -> bool:
    return cell.lower().endswith((*SUFFIXES, ".npy"))


def read_table(survey: Survey, path: Path) -> Table | None:
    """None if it names no image of the folder. Titles above the header are passed over."""
    text = read_text(path, _MAX_BYTES)
    starts = (_start(survey, path, text, separator) for separator in _SEPARATORS)
    # A wrong separator leaves a row whole, or cuts the cell of tags and not the name.
    start = min(
        (start for start in starts if start and start.width > 1),
        key=lambda start: (start.row, -start.width),
        default=None,
    )
    if start is None:
        return None
    lines = list(_rows(text, start.separator, path))
    above = lines[start.row - 1][1] if start.row else []
    header = above if sum(map(bool, above)) > 1 and len(above) > start.column else None
    rows, missing = [], []
    for line, cells in lines[start.row :]:
        written = cells[start.column] if start.column < len(cells) else ""
        if cells == header:  # files that were joined
            continue
        if image := survey.find_image(path, written):
            rows.append(Row(line, image, cells))
        else:
            missing.append(f"{written[:200]!r} (line {line})")
    if missing:
        problems.refuse_missing(
            f"{path} names images that are not in {survey.root}: {checks.first_few(missing)}. "
            "Restore them or remove their rows.",
            path,
            missing,
        )
    return Table(path, header, start.column, rows) if rows else None
