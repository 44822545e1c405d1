"""CSV files and spreadsheets that name an image on each row, as people save them."""

import collections
import csv
import functools
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from paddlekit.data.context import ReadContext
from paddlekit.data.files.pairing import split_of
from paddlekit.data.files.survey import Survey
from paddlekit.data.labels.folder_data import SPLIT_NAMES
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import SUFFIXES
from paddlekit.io.text.encodings import UnclearEncodingError
from paddlekit.stored.sheets import WORKBOOKS, read_workbook

TABLES = (".csv", ".tsv", *WORKBOOKS)
YES = {"1", "1.0", "true", "yes", "y", "x"}
MARKS = {*YES, "0", "0.0", "false", "no", "n", "-1", "-1.0"}
_VAL_FLAGS = ("isvalid", "isval")  # fastai marks its split in a column is_valid
_FLAGGED = {"true": "val", "1": "val", "false": "train", "0": "train"}
SPLIT_COLUMNS = ("split", "subset", "set", "partition", "dataset", *_VAL_FLAGS)
# The titles of columns that say where a photo is from, and so hold no classes.
METADATA = re.compile(
    r".*(source|url|licen[sc]e|author|photographer|credit|owner|date|time|year|width|height|size"
    r"|camera|device|split|set|fold|patient|subject|user|note|comment|caption|hash|md5|sha\d*"
    r"|location|place|site|weather|light|quality|batch|session|format|checked|reviewed).*"
)

_OF_LABELS = re.compile(r"label|class|tag|categor|annotat|truth|target|box|xmin|x1|标签|类别|标注")
_BLANKS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_WHOLE = re.compile(r"-?\d+([.,]00?|([.,]\d+)?[eE]\+\d\d)?")
_IMAGE_TITLE = re.compile(r"(image|img|file|photo|picture|frame)(file)?(id|name|path)?|fname|path")
_SEPARATORS = ",;\t|"
_ROWS_SEARCHED = 50  # for the first that names an image
_ROWS_SAMPLED = 2000
_MAX_BYTES, _START_BYTES = 1 << 30, 1 << 14


class UnclearTableError(DataError):
    """A table seems meant for the labels, but is empty, unreadable, or has them in several ways."""


def is_blank(cell: str) -> bool:
    """Tells whether a cell is a missing number, as spreadsheets, pandas and R write it."""
    return cell.lower() in _BLANKS


def is_number(cell: str) -> bool:
    """Tells whether a cell is a number, with a decimal point or comma."""
    return bool(_NUMBER.fullmatch(cell))


def _key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


class Row(NamedTuple):
    line: int
    image: Path
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    context: ReadContext
    path: Path
    header: list[str] | None
    image_column: int
    rows: list[Row]

    @functools.cached_property
    def other_columns(self) -> list[int]:
        width = max(len(self.header or ()), *(len(row.cells) for row in self.rows))
        return [column for column in range(width) if column != self.image_column]

    def title(self, column: int) -> str:
        """Returns a column's title as it is written, or an empty string."""
        return self.header[column] if self.header and column < len(self.header) else ""

    def key(self, column: int) -> str:
        """Returns a column's title in lower case, without spaces and punctuation."""
        return _key(self.title(column))

    def values(self, column: int) -> list[str]:
        """A column of whole numbers is written plainly, even if it was saved as 1.0 or 1E+00."""
        cells = [row.cell(column) for row in self.rows]
        if not all(not cell or _WHOLE.fullmatch(cell) for cell in cells):
            return cells
        plain = {cell: f"{float(cell.replace(',', '.')):.15g}" for cell in set(cells) - {""}}
        return [cell if cell.isdecimal() else plain.get(cell, "") for cell in cells]


def numbered_rows(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows that are not empty, with their line numbers."""
    lines = io.StringIO(text.replace("\0", ""), newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise DataError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error


class _Start(NamedTuple):
    separator: str
    row: int  # the first of data, among those that are not empty
    column: int
    width: int
    is_certain: bool  # by the names' endings or the column's title


def _names_an_image(survey: Survey, cell: str) -> bool:
    name = cell.replace("\\", "/").rpartition("/")[2]
    stem, _, ending = name.rpartition(".")
    return bool(survey.images_named(name) or (ending.isalnum() and survey.images_named(stem)))


def _is_file_name(cell: str) -> bool:
    return cell.lower().endswith((*SUFFIXES, ".npy"))


def _is_data(rows: list[list[str]], row: int, column: int) -> bool:
    """Tells whether the row above the data is data too, with a missing image, or the header."""
    cells, below = rows[row], rows[row + 1]
    if column < len(cells) and _is_file_name(cells[column]):
        return True
    has_header = row > 0 and sum(map(bool, rows[row - 1])) >= sum(map(bool, cells))
    numbers = list(map(is_number, cells))
    return has_header and any(numbers) and numbers == list(map(is_number, below))


def _late_start(
    survey: Survey, first: list[list[str]], rest: Iterator[list[str]], separator: str
) -> _Start | None:
    """Finds the images' column by its title, where the first rows name only absent images."""
    for row, titles in enumerate(first):
        for column, title in enumerate(titles):
            if len(titles) > 1 and _IMAGE_TITLE.fullmatch(_key(title)):
                names = (cells[column] for cells in rest if column < len(cells))
                is_found = any(_names_an_image(survey, name) for name in names)
                return _Start(separator, row + 1, column, len(titles), True) if is_found else None
    return None


def _start_without_zeros(
    survey: Survey, path: Path, text: str, first: list[list[str]], separator: str
) -> _Start | None:
    """Finds a column of 1, 2, 3 for 0001.jpg and so on. A list of classes has `id` too."""
    if any(_is_file_name(cell) for cells in first for cell in cells):
        return None
    is_long = 2 * text.count("\n") >= len(survey.images)
    may_be_id = is_long and not re.search("class|categor|names", path.stem.lower())
    for row, titles in enumerate(first):
        keys = list(map(_key, titles))
        columns = [column for column, key in enumerate(keys) if _IMAGE_TITLE.fullmatch(key)]
        for column in columns or [c for c, key in enumerate(keys) if key == "id" and may_be_id]:
            names = [cells[column] for cells in first[row + 1 :] if column < len(cells)]
            is_cut = any(survey.padded_stems.get(name, name) != name for name in names)
            if is_cut and all(name in survey.padded_stems for name in names if name):
                return _Start(separator, row + 1, column, len(titles), True)
    return None


def _start(survey: Survey, path: Path, text: str, separator: str) -> _Start | None:
    rows = (cells for _, cells in numbered_rows(text, separator, path))
    first = list(itertools.islice(rows, _ROWS_SEARCHED))
    hits: dict[int, list[int]] = collections.defaultdict(list)
    for number, cells in enumerate(first):
        for column, cell in enumerate(cells):
            if _names_an_image(survey, cell):
                hits[column].append(number)
    if padded := _start_without_zeros(survey, path, text, first, separator):
        return padded
    if not hits:
        return _late_start(survey, first, rows, separator)

    def evidence(column: int) -> tuple[bool, bool, int]:
        """Row numbers, class ids and coordinates may be the stems of images too."""
        names = {first[number][column] for number in hits[column]}
        above = (cells[column] for cells in first[: hits[column][0]] if column < len(cells))
        is_titled = any(_IMAGE_TITLE.fullmatch(_key(title)) for title in above)
        return any(map(_is_file_name, names)), is_titled, len(names)

    column = max(sorted(hits), key=evidence)
    is_certain = any(evidence(column)[:2])
    if not is_certain and 2 * len(hits[column]) < len(first) - 1:
        return None
    row = hits[column][0]
    while row and _is_data(first, row - 1, column):
        row -= 1
    return _Start(separator, row, column, len(first[row]), is_certain)


def _best_start(survey: Survey, path: Path, text: str) -> _Start | None:
    starts = [start for mark in _SEPARATORS if (start := _start(survey, path, text, mark))]
    if not starts:  # spaces part the cells only where no whole cell is an image's name
        starts = [start] if (start := _start(survey, path, text, " ")) and start.is_certain else []
    # A wrong separator leaves a row whole, or cuts the cell of tags and not the name.
    return min(
        (start for start in starts if start.width > 1),
        key=lambda start: (not start.is_certain, start.row, -start.width),
        default=None,
    )


def _header(above: list[list[str]], image_column: int) -> list[str] | None:
    """Returns the last row above the data, or the one before if the last holds only units."""
    upper, last = [[], [], *above][-2:]
    is_units = not any(last[image_column : image_column + 1]) and len(upper) == len(last)
    titles = upper if is_units and sum(map(bool, upper)) > sum(map(bool, last)) else last
    return titles if sum(map(bool, titles)) > 1 and len(titles) > image_column else None


def _plain(cell: str) -> str:
    """Removes what copying from a page or typing in Chinese leaves in a cell."""
    if cell.isascii():
        return cell
    narrow = unicodedata.normalize("NFKC", cell)
    return narrow if is_number(narrow) else cell.replace("\N{NO-BREAK SPACE}", " ")


def is_named_for_labels(path: Path) -> bool:
    return bool(_OF_LABELS.search(path.stem.lower()) or path.stem.lower() in SPLIT_NAMES)


@functools.lru_cache(8)
def _sheets_as_text(path: Path, changed: tuple[int, int]) -> dict[str, str]:
    texts = {}
    for name, rows in read_workbook(path).items():
        csv.writer(text := io.StringIO()).writerows(rows)
        texts[name] = text.getvalue()
    return texts


def _mentions_image_files(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_START_BYTES).lower()
    return any(suffix.encode() in start for suffix in SUFFIXES)


def _texts(context: ReadContext, path: Path) -> dict[str, str]:
    """Returns each sheet of a spreadsheet as CSV text. A CSV file is one sheet."""
    if path.suffix.lower() not in WORKBOOKS:
        try:
            return {"": context.text(path, _MAX_BYTES)}
        except UnclearEncodingError:
            if is_named_for_labels(path) or _mentions_image_files(path):
                raise
            return {}
    try:
        if not path.is_file():
            raise DataError(f"{path} is no file. Restore it, or remove it.")
        return _sheets_as_text(path.absolute(), (path.stat().st_mtime_ns, path.stat().st_size))
    except DataError as error:
        if is_named_for_labels(path):
            raise UnclearTableError(str(error)) from error
        return {}  # nothing says that it holds labels, and it is named among the unused files


def _read(survey: Survey, path: Path, limit: int | None) -> tuple[Table | None, list[str]]:
    """Returns the table, and the names of the images that can't be found."""
    sheets = {
        name: _read_sheet(survey, path, text, limit)
        for name, text in _texts(survey.context, path).items()
    }
    tables = {name: table for name, (table, _) in sheets.items() if table}
    if len(tables) > 1:  # notes or counts on other sheets may name images too
        titled = {n: t for n, t in tables.items() if any(map(_OF_LABELS.search, _keys(t)))}
        tables = titled or tables
    missing = [place for name in tables or sheets for place in sheets[name][1]]
    return _joined(tables) if len(tables) > 1 else next(iter(tables.values()), None), missing


def _keys(table: Table) -> list[str]:
    return list(map(_key, table.header or ()))


def _joined(sheets: dict[str, Table]) -> Table:
    """Sheets with the same columns and other images are one table. Their names may be splits."""
    (first_name, first), *_ = sheets.items()
    has_split = any(key in SPLIT_COLUMNS for key in _keys(first)) or not first.header
    adds_split = not has_split and any(name.strip().lower() in SPLIT_NAMES for name in sheets)
    rows, seen = list[Row](), dict[Path, tuple[str, list[list[str]]]]()
    for name, table in sheets.items():
        own = collections.defaultdict(list)
        for row in table.rows:
            own[row.image].append(row.cells)
        other = first_name if _keys(table) != _keys(first) else None
        for image, cells in own.items():
            if seen.setdefault(image, (name, cells))[1] != cells:
                other = seen[image][0]
        if other is not None:
            raise UnclearTableError(
                f"{table.path} labels its images in one way on the sheet {other!r}, and in another "
                f"on {name!r}. Hide or remove the sheet that is not meant."
            )
        split = [SPLIT_NAMES.get(name.strip().lower(), "")] if adds_split else []
        new = (row for row in table.rows if seen[row.image][0] == name)
        rows += [row._replace(cells=[*split, *row.cells]) for row in new]
    if not adds_split:
        return replace(first, rows=rows)
    header = ["split", *(first.header or ())]
    return replace(first, header=header, image_column=first.image_column + 1, rows=rows)


def _read_sheet(
    survey: Survey, path: Path, text: str, limit: int | None
) -> tuple[Table | None, list[str]]:
    if (start := _best_start(survey, path, text)) is None:
        return None, []
    lines = numbered_rows(text, start.separator, path)
    header = _header([cells for _, cells in itertools.islice(lines, start.row)], start.column)
    find_image = functools.cache(functools.partial(survey.find_image, path))
    rows, missing = list[Row](), dict[str, int]()
    for line, cells in itertools.takewhile(lambda _: len(rows) != limit, lines):
        written = cells[start.column] if start.column < len(cells) else ""
        if cells == header:  # files that were joined
            continue
        for swallowed in (part for cell in cells for part in cell.split("\n")[1:]):
            inner = swallowed.split(start.separator)[start.column :]
            if not limit and len(inner) > 1 and find_image(inner[0].strip()):
                raise DataError(f"{path}: a quote is left open before line {line}. Close it.")
        if image := find_image(survey.padded_stems.get(written, written)):
            rows.append(Row(line, image, list(map(_plain, cells))))
        else:
            missing.setdefault(written, line)
    places = [f"{written[:200]!r} (line {line})" for written, line in missing.items()]
    return Table(survey.context, path, header, start.column, rows) if rows else None, places


def table_files(survey: Survey) -> list[Path]:
    """Lists the tables, but not a competition's form for answers, whose labels are made up."""
    return [path for path in survey.files(*TABLES) if "submission" not in path.stem.lower()]


def first_rows(survey: Survey, path: Path) -> Table | None:
    """Reads enough of a table to tell what it holds. Missing images are passed over."""
    return _read(survey, path, _ROWS_SAMPLED)[0]


def read_table(survey: Survey, path: Path) -> Table | None:
    """Returns None for a table that names no image. Titles above the header are skipped."""
    table, missing = _read(survey, path, None)
    survey.context.refuse_missing_images(path, survey.root, missing, "rows")
    return table


def plain_rows(context: ReadContext, path: Path) -> list[list[str]]:
    """Reads a table that names no images, by the separator that parts the most rows."""
    text = "\n".join(_texts(context, path).values())
    readings = ([cells for _, cells in numbered_rows(text, mark, path)] for mark in _SEPARATORS)
    return max(readings, key=lambda rows: sum(len(cells) > 1 for cells in rows))


def refuse_empty(context: ReadContext, path: Path) -> None:
    """Stops at a table that labels no image, if its name or header says that it should."""
    rows = [cells for row in plain_rows(context, path) if (cells := list(filter(_key, row)))]
    is_named, keys = is_named_for_labels(path), list(map(_key, rows[-1])) if rows else []
    of_images = [cells for cells in rows if any(map(_is_file_name, cells))]
    if any(map(_IMAGE_TITLE.fullmatch, keys)) and (is_named or any(map(_OF_LABELS.search, keys))):
        lack = "has a header, but no rows"
    elif is_named and not rows:
        lack = "is empty"
    elif _OF_LABELS.search(path.stem.lower()) and max(map(len, of_images), default=0) == 1:
        lack = "names images, but has no labels for them"
    else:
        return
    raise UnclearTableError(f"{path} {lack}. Export it again, or remove it.")


def stated_splits(survey: Survey, table: Table) -> list[str | None]:
    """Returns each row's split, from a column of splits or else the table's own name."""
    of_file = split_of(survey.root, table.path, with_name=True)
    for column in (c for c in table.other_columns if table.key(c) in SPLIT_COLUMNS):
        values = [value.lower() for value in table.values(column)]
        if table.key(column) in _VAL_FLAGS:
            values = [_FLAGGED.get(value, value) for value in values]
        if set(values) <= {"", *SPLIT_NAMES}:
            return [SPLIT_NAMES.get(value, of_file) for value in values]
    return [of_file] * len(table.rows)
