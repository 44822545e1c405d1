"""Tables that give each image its classes: a column of 0 and 1 for each, or their names."""

import contextlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from paddlekit.data.evidence.cells import name_splitter
from paddlekit.data.files.pairing import split_of
from paddlekit.data.files.survey import TAKE_IN, Survey
from paddlekit.data.labels.annotations import check_classes
from paddlekit.data.labels.folder_data import FolderData, LabelKind, listed_labels
from paddlekit.data.labels.tags import as_classes
from paddlekit.data.tabular.box_columns import has_boxes
from paddlekit.data.tabular.lists import clean_label
from paddlekit.data.tabular.tables import (
    SPLIT_COLUMNS,
    YES,
    Table,
    first_rows,
    is_blank,
    is_number,
    read_table,
    stated_splits,
    table_files,
)
from paddlekit.errors import DataError
from paddlekit.runtime import checks

_NAMES_COLUMN = re.compile(
    r"(label|tag|class|classe|category|categorie|genre|标签|类别)s?(names?|ids?)?\d*"
)
_LIKELY_COLUMN = re.compile(r"target|diagnosis|species|breed|grade|disease|defect")
_PLURAL_COLUMN = re.compile(r"labels|tags|classes|categories|genres")
_NOT_CLASSES = ("", "id", "index", "isvalid", "fold")
_RUN_LENGTHS = re.compile(r"encodedpixels|rle(mask)?")
_UNDECIDED = re.compile(r"\?+|tbd|todo|unlabell?ed", re.IGNORECASE)
_SHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_NOT_A_POINT = re.compile(r"(^|_)res(_|$)|resolution|dpi|size|scale|spacing|dim|gps|utm")
_UNLABELLED = "unlabeled"  # Roboflow's column for images that nobody has looked at
_NO = {"0", "0.0", "false", "no", "n", ""}
_MINUS = {"-1", "-1.0"}  # CelebA's no; beside 0 it means unsure
_LEAST_ROWS_JUDGED = 20
_FEW_STRAYS = 0.1

Tags = list[set[str] | None]  # for each row; None where the image is not labelled


def _columns_of_marks(table: Table) -> list[int]:
    found = []
    for column in table.other_columns:
        values = {value.lower() for value in table.values(column)}
        if table.key(column) in _NOT_CLASSES or not values <= YES | _NO | _MINUS:
            continue
        if values & _MINUS and values & (_NO - {""}):
            raise DataError(
                f"The column {table.title(column)!r} of {table.path} has -1 beside 0, and so may "
                "mark unsure labels. Write 0 or 1 for each."
            )
        found.append(column)
    return found


def _refuse_stray_mark(table: Table, column: int) -> None:
    """One mistyped cell must not take a whole class out of the dataset."""
    cells = [(row.line, row.cell(column)) for row in table.rows if row.cell(column)]
    strays = [(line, cell) for line, cell in cells if cell.lower() not in YES | _NO]
    if 0 < len(strays) <= _FEW_STRAYS * len(cells) and table.key(column) not in _NOT_CLASSES:
        line, cell = strays[0]
        raise DataError(
            f"{table.path}, line {line}: {cell[:50]!r} is neither 0 nor 1, as nearly all of the "
            f"column {table.title(column)!r} is. Correct it, or if that is no class, remove it."
        )


def _from_marks(table: Table, columns: list[int]) -> tuple[list[str], Tags]:
    tags: list[set[str]] = [set() for _ in table.rows]
    names = {column: clean_label(table.title(column)) for column in columns}
    for column, name in names.items():
        for own, value in zip(tags, table.values(column), strict=True):
            if value.lower() in YES:
                own.add(name)
    unlabelled = {name for column, name in names.items() if table.key(column) == _UNLABELLED}
    others = [c for c in table.other_columns if c not in columns and any(table.values(c))]
    for column in others:
        _refuse_stray_mark(table, column)
    table.context.notice(
        "Not using columns that hold more than 0 and 1",
        (
            f"{table.title(column) or column + 1!r} of {table.path}"
            for column in others
            if table.key(column) not in (*SPLIT_COLUMNS, *_NOT_CLASSES) or not table.title(column)
        ),
    )
    labels = [name for name in dict.fromkeys(names.values()) if name not in unlabelled]
    return labels, [None if own and own <= unlabelled else own - unlabelled for own in tags]


def _names_in(table: Table, column: int, known: Collection[str]) -> list[str]:
    """A missing value is empty. Among words, `none` and the like may be classes."""
    values = list(map(clean_label, table.values(column)))
    for row, value in zip(table.rows, values, strict=True):
        if _SHEET_ERROR.fullmatch(value):
            raise DataError(f"{table.path}, line {row.line}: {value} is no class. Correct it.")
    distinct = set(values)
    are_numbers = all(is_number(value) or is_blank(value) for value in distinct)
    blanks = {v for v in distinct if v in ("NaN", "nan", "#N/A") or (are_numbers and is_blank(v))}
    blanks |= {value for value in distinct if _UNDECIDED.fullmatch(value)}
    blanks -= set(known)
    return ["" if value in blanks else value for value in values]


def _from_names(
    table: Table, columns: list[int], known: Collection[str], kind: LabelKind | None
) -> Tags:
    cells = [_names_in(table, column, known) for column in columns]
    is_plural = any(_PLURAL_COLUMN.fullmatch(table.key(column)) for column in columns)
    if table.header and len(columns) > 1 and columns[1] == len(table.header) == columns[0] + 1:
        # Commas without quotes have spread the last column over the cells after it.
        cells = [[", ".join(filter(None, row)) for row in zip(*cells, strict=True)]]
    if kind is LabelKind.CLASS or (kind is not LabelKind.TAGS and len(cells) > 1):
        has_several: bool | None = False
    else:
        has_several = kind is LabelKind.TAGS or is_plural or None
    every = [cell for column in cells for cell in column]
    names = name_splitter(table.context, every, known, has_several, len(cells) == 1, table.path)
    return [{name for cell in row for name in names(cell)} for row in zip(*cells, strict=True)]


def _headerless_columns(table: Table, columns: list[int], wants_several: bool) -> list[int]:
    """Full columns that share no value are an image's properties, like a grade and a type."""
    values = {column: set(table.values(column)) for column in columns}
    every = [value for own in values.values() for value in own]
    if wants_several or len(columns) < 2 or "" in every or len(set(every)) < len(every):
        return columns
    varied = [column for column in columns if len(values[column]) > 1]
    if len(varied) != 1:
        raise DataError(
            f"{table.path} has several columns and no header. Add one, in which the column of "
            "classes is called `labels`; or pass --task multilabel to learn them all."
        )
    unused = (f"column {column + 1} of {table.path}" for column in columns if column not in varied)
    table.context.notice("Not using columns that are the same on every row", unused)
    return varied


def _refuse_measures(table: Table, columns: list[int]) -> None:
    """A caption or a measured number would make each image a class of its own."""
    if len(columns) == 1 and len(table.rows) >= _LEAST_ROWS_JUDGED:
        values = set(table.values(columns[0]))
        is_listed = any(re.search(r"[,;|]", value) for value in values)
        is_prose = all(value.endswith(".") or " " not in value for value in values)
        if len(values) > 0.9 * len(table.rows) and is_prose and not is_listed:
            raise DataError(
                f"Nearly every row of {table.path} has a value of its own, such as "
                f"{max(values)[:50]!r}, so those are no classes. Group them, or list the classes "
                "in labels.txt."
            )


def class_columns(table: Table) -> list[int]:
    """Finds the columns that are titled like classes, or else several columns of 0 and 1."""
    named = [c for c in table.other_columns if _NAMES_COLUMN.fullmatch(table.key(c))]
    marks = [
        column
        for column in table.other_columns
        if table.key(column) not in _NOT_CLASSES
        and {value.lower() for value in table.values(column)} <= YES | _NO | _MINUS
        and any(table.values(column))
    ]
    return named or (marks if len(marks) > max(1, len(table.other_columns) / 2) else [])


def likely_columns(table: Table) -> list[int]:
    """Finds columns like `species`, which hold the classes if no title says so outright."""
    return [c for c in table.other_columns if _LIKELY_COLUMN.fullmatch(table.key(c))]


def _tags(table: Table, known: Collection[str], kind: LabelKind | None) -> tuple[list[str], Tags]:
    """Returns the classes that the table declares, if it does, and each row's classes."""
    wants_several = kind is LabelKind.TAGS
    others = [c for c in table.other_columns if table.key(c) not in SPLIT_COLUMNS]
    named = [column for column in others if _NAMES_COLUMN.fullmatch(table.key(column))]
    named = [column for column in named if "id" not in table.key(column)] or named
    marks = _columns_of_marks(table)
    if len(marks) > 1 and set(named) <= set(marks):
        return _from_marks(table, marks)
    if table.header is None:
        values = {value for column in others for value in table.values(column)}
        if len(others) > 1 and values <= {"0", "1", ""}:
            raise DataError(f"{table.path} has no header. Add one that names each column's class.")
        named = _headerless_columns(table, others, wants_several)
    elif named:  # a row may go on past its header
        named += [column for column in others if column >= len(table.header)]
    else:
        named = likely_columns(table) or [c for c in others if table.key(c) not in _NOT_CLASSES]
        if len(named) != 1:
            titles = checks.first_few(map(repr, map(table.title, others)), 10)
            raise DataError(
                f"Which of the columns {titles} of {table.path} has the classes? Call it `labels`."
            )
        if marks and wants_several:
            return _from_marks(table, marks)
    if not known:
        _refuse_measures(table, named)
    return [], _from_names(table, named, known, kind)


def has_points(table: Table) -> bool:
    """Tells whether a table has columns like `nose_x` and `nose_y` that are no boxes."""
    return are_points(table, table.other_columns) and not has_boxes(table)


def are_points(table: Table, columns: Collection[int]) -> bool:
    axes = set()
    for column in columns:
        match = re.fullmatch(r"(?:.*[\W_])?([xy])\d*|([xy])[\W_].*", table.title(column).lower())
        values = set(table.values(column)) - {""}
        if match and _NOT_A_POINT.search(match[0]):
            continue
        if match and all(map(is_number, values)) and not values <= YES | _NO | _MINUS:
            axes.add(match[1] or match[2])
    return len(axes) == 2


def other_class_tables(survey: Survey, known: Collection[Path]) -> list[Path]:
    found = []
    for path in (path for path in table_files(survey) if path not in known):
        with contextlib.suppress(DataError):
            found += [path] if (start := first_rows(survey, path)) and class_columns(start) else []
    return found


def tag_tables(survey: Survey, kind: LabelKind | None) -> list[Table]:
    """A table of boxes says which classes are present too, but only if that is asked."""
    starts = list(filter(None, (first_rows(survey, path) for path in table_files(survey))))
    plain = [start for start in starts if not has_boxes(start)]
    # A competition's test.csv has the other columns, but not that of the classes.
    titled = [s for s in plain if s.header is None or class_columns(s) or likely_columns(s)]
    others = [s for s in plain if split_of(survey.root, s.path, with_name=True) != "test"]
    chosen = titled or others or plain or (starts if kind else [])
    for start in chosen if kind is None else ():
        if any(_RUN_LENGTHS.fullmatch(start.key(column)) for column in start.other_columns):
            raise DataError(
                f"{start.path} holds masks as run lengths, which are not read from a table. Save "
                "them as images in a folder `masks`, or pass --task multilabel for their classes."
            )
    return list(filter(None, (read_table(survey, start.path) for start in chosen)))


def from_tables(survey: Survey, tables: Sequence[Table], kind: LabelKind | None) -> FolderData:
    """Unless a kind is asked for, one class on every row makes it a classifier's data."""
    listed, declared = listed_labels(survey.context, survey.root), list[str]()
    tagged: dict[Path, tuple[set[str], Path, str | None]] = {}
    for table in tables:
        names, tags = _tags(table, set(listed or ()), kind)
        declared += names
        for row, own, split in zip(table.rows, tags, stated_splits(survey, table), strict=True):
            if own is None:
                continue
            known, source, _ = tagged.setdefault(row.image, (set(), table.path, split))
            if source != table.path and known != own:
                raise DataError(
                    f"{row.image} is labelled twice, in {source} and {table.path}. Keep one."
                )
            known.update(own)  # an image may have a row for each class
            if split and not tagged[row.image][2]:
                tagged[row.image] = known, source, split
            place = f"{table.path}, line {row.line}"
            check_classes(own, listed or own, place, survey.context.unlisted)
    survey.context.notice(
        "Not using images that no table labels",
        survey.others_than(tagged),
        f"The labels are taken from {checks.first_few(table.path for table in tables)}."
        + (f" Give each a row there. {TAKE_IN}" if survey.lists else ""),
    )
    used = {name for names, _, _ in tagged.values() for name in names}
    # Beyond the listed ones, these are other spellings or mark what is to be ignored.
    labels = [*(listed or dict.fromkeys(declared))]
    labels += sorted(used.difference(labels))
    if not used:
        raise DataError(f"{tables[0].path} gives no image a class. Fill it in.")
    ids = {name: number for number, name in enumerate(labels)}
    labelled = [
        ((image, tuple(sorted(ids[name] for name in names))), source, split)
        for image, (names, source, split) in tagged.items()
    ]
    splits = survey.into_splits(labelled)
    found = FolderData(
        survey.context, survey.root, "a table", LabelKind.TAGS, labels, splits, format="table"
    )
    # An empty cell is a gap. A row of marks that are all 0 says that no class is there.
    counts = {len(names) for names, _, _ in tagged.values()}
    is_single = counts <= ({1} if declared else {0, 1})
    if kind is LabelKind.CLASS or (kind is None and is_single):
        return as_classes(found)
    return found
