"""Tables that give each image its classes: a column of 0 and 1 for each, or their names."""

import collections
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from paddlekit.data import problems
from paddlekit.data.annotations import Object, check_classes
from paddlekit.data.folder_data import SPLIT_NAMES, FolderData, LabelKind, listed_labels
from paddlekit.data.lists import clean_label
from paddlekit.data.pairing import split_of
from paddlekit.data.survey import Survey
from paddlekit.data.tables import Table, read_table
from paddlekit.data.tags import as_classes
from paddlekit.errors import DataError
from paddlekit.utils import checks, logging

_NAMES_COLUMN = re.compile(
    r"(label|tag|class|classe|category|categorie|genre|标签|类别)s?(names?)?\d*"
)
_PLURAL_COLUMN = re.compile(r"labels|tags|classes|categories|genres")
_SPLIT_COLUMNS = ("split", "subset", "set", "partition", "dataset")
_NOT_CLASSES = ("", "id", "index", "isvalid", "fold")
_BOX_COLUMNS = re.compile(r"xmin|x1|bbox.*|left|xcenter|x|encodedpixels")
_UNLABELLED = "unlabeled"  # Roboflow's column for images that nobody has looked at
_YES, _NO = {"1", "1.0", "true", "yes", "y", "x"}, {"0", "0.0", "false", "no", "n", ""}
_MINUS = {"-1", "-1.0"}  # CelebA's no; beside 0 it means unsure

Tags = list[set[str] | None]  # for each row; None where the image is not labelled


def _columns_of_marks(table: Table) -> list[int]:
    found = []
    for column in table.other_columns:
        values = {value.lower() for value in table.values(column)}
        if table.key(column) in _NOT_CLASSES or not values <= _YES | _NO | _MINUS:
            continue
        if values & _MINUS and values & (_NO - {""}):
            raise DataError(
                f"The column {table.title(column)!r} of {table.path} has -1 beside 0, and so may "
                "mark unsure labels. Write 0 or 1 for each."
            )
        found.append(column)
    return found


def _from_marks(table: Table, columns: list[int]) -> tuple[list[str], Tags]:
    tags: list[set[str]] = [set() for _ in table.rows]
    names = {column: clean_label(table.title(column)) for column in columns}
    for column, name in names.items():
        for own, value in zip(tags, table.values(column), strict=True):
            if value.lower() in _YES:
                own.add(name)
    unlabelled = {name for column, name in names.items() if table.key(column) == _UNLABELLED}
    others = [c for c in table.other_columns if c not in columns and any(table.values(c))]
    problems.notice(
        "Not using columns that hold more than 0 and 1",
        (
            f"{table.title(column) or column + 1!r} of {table.path}"
            for column in others
            if table.key(column) not in (*_SPLIT_COLUMNS, *_NOT_CLASSES) or not table.title(column)
        ),
    )
    labels = [name for name in dict.fromkeys(names.values()) if name not in unlabelled]
    return labels, [None if own and own <= unlabelled else own - unlabelled for own in tags]


def _splits_at_spaces(cells: Collection[str], known: Collection[str], is_likely: bool) -> bool:
    """`red dress` may be one class or two. Words that come back in other company are two."""
    if known:
        return not set(cells) <= {"", *known}
    words = collections.Counter(word for cell in set(cells) for word in set(cell.split()))
    return is_likely and max(words.values(), default=0) > 1


def _from_names(
    table: Table, columns: list[int], known: Collection[str], wants_several: bool
) -> Tags:
    cells = [list(map(clean_label, table.values(column))) for column in columns]
    every = [cell for column in cells for cell in column if cell not in known]
    separator = r"[,;|\n]"
    if len(columns) == 1 and not any(re.search(rf"{separator}|^\[", cell) for cell in every):
        is_likely = wants_several or bool(_PLURAL_COLUMN.fullmatch(table.key(columns[0])))
        spaced = next((cell for cell in every if " " in cell), None)
        if spaced and _splits_at_spaces(every, known, is_likely):
            separator = r"\s+"
        if spaced and is_likely and not known:
            taken = "several classes" if separator == r"\s+" else "one class"
            logging.warning(
                f"In {table.path}, {spaced!r} is taken for {taken}. If that is wrong, list the "
                "classes in labels.txt."
            )

    def names(cell: str) -> list[str]:
        if cell in known:
            return [cell]
        inner = (
            cell[1:-1] if cell[:1] + cell[-1:] in ("[]", "{}") else cell
        )  # as pandas writes lists
        return [part.strip().strip("'\"") for part in re.split(separator, inner)]

    rows = zip(*cells, strict=True)
    return [{name for cell in row for name in names(cell) if name} for row in rows]


def _tags(table: Table, known: Collection[str], wants_several: bool) -> tuple[list[str], Tags]:
    """The classes that the table declares, if it does, and each row's."""
    others = [c for c in table.other_columns if table.key(c) not in _SPLIT_COLUMNS]
    named = [column for column in others if _NAMES_COLUMN.fullmatch(table.key(column))]
    marks = _columns_of_marks(table)
    if len(marks) > 1 and set(named) <= set(marks):
        return _from_marks(table, marks)
    if table.header is None:
        values = {value for column in others for value in table.values(column)}
        if len(others) > 1 and values <= {"0", "1", ""}:
            raise DataError(f"{table.path} has no header. Add one that names each column's class.")
        named = others
    elif named:  # a row may go on past its header
        named += [column for column in others if column >= len(table.header)]
    else:
        named = [column for column in others if table.key(column) not in _NOT_CLASSES]
        if len(named) != 1:
            titles = checks.first_few(map(repr, map(table.title, others)), 10)
            raise DataError(
                f"Which of the columns {titles} of {table.path} has the classes? Call it `labels`."
            )
        if marks and wants_several:
            return _from_marks(table, marks)
    return [], _from_names(table, named, known, wants_several)


def _stated_splits(survey: Survey, table: Table) -> list[str | None]:
    of_file = split_of(survey.root, table.path, with_name=True)
    for column in table.other_columns:
        values = [value.lower() for value in table.values(column)]
        if table.key(column) in _SPLIT_COLUMNS and set(values) <= {"", *SPLIT_NAMES}:
            return [SPLIT_NAMES.get(value, of_file) for value in values]
    return [of_file] * len(table.rows)


def _has_boxes(table: Table) -> bool:
    """A class may be called `left` or `x` too, but then its column has only marks."""
    return any(
        _BOX_COLUMNS.fullmatch(table.key(column))
        and not {value.lower() for value in table.values(column)} <= _YES | _NO | _MINUS
        for column in table.other_columns
    )


def tag_tables(survey: Survey, kind: LabelKind | None) -> list[Table]:
    """A table of boxes says which classes are present too, but only if that is asked."""
    found = []
    for path in survey.files(".csv", ".tsv"):
        if "submission" in path.stem.lower():  # a competition's form, with made-up labels
            continue
        if table := read_table(survey, path):
            found += [table] if kind is LabelKind.TAGS or not _has_boxes(table) else []
    return found


def from_tables(survey: Survey, tables: Sequence[Table], kind: LabelKind | None) -> FolderData:
    """Unless a kind is asked for, one class on every row makes it a classifier's data."""
    listed, declared = listed_labels(survey.root), list[str]()
    tagged: dict[Path, tuple[set[str], Path, str | None]] = {}
    for table in tables:
        names, tags = _tags(table, set(listed or ()), kind is LabelKind.TAGS)
        declared += names
        for row, own, split in zip(table.rows, tags, _stated_splits(survey, table), strict=True):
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
            check_classes(
                [Object(name, ()) for name in own], listed or own, f"{table.path}, line {row.line}"
            )
    problems.notice(
        "Not using images that no table labels", [i for i in survey.images if i not in tagged]
    )
    used = {name for names, _, _ in tagged.values() for name in names}
    labels = listed or list(dict.fromkeys([*declared, *sorted(used)]))
    if not used:
        raise DataError(f"{tables[0].path} gives no image a class. Fill it in.")
    ids = {name: number for number, name in enumerate(labels)}
    entries = [(image, tuple(sorted(ids[n] for n in row[0]))) for image, row in tagged.items()]
    _, sources, stated = zip(*tagged.values(), strict=True)
    splits = survey.into_splits(entries, sources, stated)
    found = FolderData(survey.root, "a table", LabelKind.TAGS, labels, splits, format="table")
    is_single = all(len(names) == 1 for names, _, _ in tagged.values())
    if kind is LabelKind.CLASS or (kind is None and is_single):
        return as_classes(found)
    return found
