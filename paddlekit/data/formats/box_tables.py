"""Tables with an image and a box on each row."""

import collections
import contextlib
import dataclasses
import math
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from paddlekit.data.context import ReadContext
from paddlekit.data.evidence.class_names import settle_heading
from paddlekit.data.evidence.placing import Written, dataset_of
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats import shapes
from paddlekit.data.formats.tag_tables import are_points
from paddlekit.data.labels.annotations import Object, Size, check_classes, names_of
from paddlekit.data.labels.folder_data import (
    SPLIT_NAMES,
    FolderData,
    listed_labels,
)
from paddlekit.data.tabular.box_columns import BoxColumns, box_columns, has_boxes
from paddlekit.data.tabular.box_forms import Form, likely_forms, rival_form, still_open
from paddlekit.data.tabular.tables import (
    METADATA,
    TABLES,
    YES,
    Row,
    Table,
    first_rows,
    is_blank,
    is_number,
    plain_rows,
    read_table,
    stated_splits,
    table_files,
)
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import size_and_orientation
from paddlekit.io.text.markup import load_yaml
from paddlekit.runtime import checks, logging

UNNAMED_CLASS = "object"

_NO_BOXES = re.compile(r"(?i)\[\s*\]|\{\s*\}|no[ _]?box")
_CLASS_ID = re.compile(r"\d+|/[mg]/\w+")  # the second kind is Open Images'
_CLASS_TABLE = re.compile("class|label|categor")
_KEYS = ("x", "y", "width", "height")
_FARTHEST_SHARE = 1.5
_SAMPLED = 200
_TITLES_OF = {
    Form.CORNERS: "xmin, ymin, xmax, ymax",
    Form.SIZES: "xmin, ymin, w, h",
    Form.CENTRES: "cx, cy, w, h",
}
_TITLE_OF = {Form.CORNERS: "xyxy", Form.SIZES: "xywh", Form.CENTRES: "cxcywh"}


class _Box(NamedTuple):
    row: Row
    numbers: list[float]


def find_box_tables(survey: Survey) -> dict[Path, Table]:
    found = {}
    for path in table_files(survey):
        start = None
        with contextlib.suppress(DataError):  # nothing says yet that it holds labels
            start = first_rows(survey, path)
        if start and has_boxes(start) and (table := read_table(survey, path)):
            found[path] = table
    return found


def _cell_boxes(cell: str) -> Iterator[list[str]]:
    """Parses `[1, 2, 3, 4]`, `1 2 3 4;5 6 7 8`, `[{'x': 1, ...}]` or a list of lists."""
    if "{" in cell:
        if re.search('original_width|"name"', cell):
            raise ValueError("this is Label Studio's or VIA's CSV. Export JSON from that tool")
        content = load_yaml(cell, yaml.BaseLoader)  # JSON or Python's notation
        for record in content if isinstance(content, list) else [content]:
            if not isinstance(record, dict) or record.keys() != set(_KEYS):
                raise ValueError(f"a box must have just the keys {', '.join(_KEYS)}")
            yield [str(record[key]) for key in _KEYS]
        return
    groups = [re.findall(r"[^\s,]+", part) for part in re.split(r"[;|\[\]()\n]", cell)]
    groups = [group for group in groups if group]
    if len(groups) == 4 and all(len(group) == 1 for group in groups):
        groups = [[group[0] for group in groups]]
    if any(len(group) != 4 for group in groups):
        raise ValueError("each box must be four numbers")
    yield from groups


def _written_boxes(row: Row, columns: BoxColumns) -> list[list[str]]:
    cells = [row.cell(column) for column in columns.shape]
    if all(map(is_blank, cells)) or _NO_BOXES.fullmatch(cells[0]):
        return []
    return list(_cell_boxes(cells[0])) if len(cells) == 1 else [cells]


def _boxes(table: Table, columns: BoxColumns) -> list[_Box]:
    boxes = []
    cells = [cell for column in columns.shape for cell in table.values(column)]
    has_commas = any(re.fullmatch(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))", cell) for cell in cells)
    doubtful = re.compile(r"-?[1-9]\d{0,2}\.\d{3}" if has_commas else r"-?[1-9]\d{0,2},\d{3}")
    for row in table.rows:
        try:
            if table.header and any(row.cells[len(table.header) :]):
                raise ValueError("it has more cells than the header. Quote any that holds a comma")
            for texts in _written_boxes(row, columns):
                if wrong := [text for text in texts if not is_number(text)]:
                    raise ValueError(f"{wrong[0][:50]!r} stands for a box's number. Write one")
                if wrong := list(filter(doubtful.fullmatch, texts)):
                    raise ValueError(f"{wrong[0]} may be in thousands. Write it without grouping")
                boxes.append(_Box(row, [float(text.replace(",", ".")) for text in texts]))
                if not math.isfinite(sum(boxes[-1].numbers)):
                    raise ValueError("a number is too large. Correct it")
            if any(_numbers(row, columns.others.get("angle"))):
                raise ValueError(
                    "tools disagree on an angle's unit and direction. Write the four corners as "
                    "x1, y1 to x4, y4"
                )
        except (ValueError, yaml.YAMLError) as error:
            reason = " ".join(str(error).split())[:200]
            raise DataError(f"{table.path}, line {row.line}: {reason}.") from error
    return boxes


def _numbers(row: Row, *columns: int | None) -> list[float]:
    """Returns the numbers in these columns of a row, and skips the other cells."""
    cells = [row.cell(column) for column in columns]
    return [float(cell.replace(",", ".")) for cell in cells if is_number(cell)]


def _needs_header(table: Table) -> DataError:
    return DataError(
        f"{table.path} seems to hold boxes, but no header says which columns are the box and its "
        "class. Add one, such as `image,xmin,ymin,xmax,ymax,class`, or if it holds no labels, move "
        "it away."
    )


def _without_class_id(table: Table, columns: BoxColumns) -> BoxColumns:
    """Of five numbers without titles, the first or the last is the class."""
    numbers = np.reshape([box.numbers for box in _boxes(table, columns)], (-1, 5))
    readings = []
    for name, start in ((4, 0), (0, 1)):
        ids, box = numbers[:, name], numbers[:, start : start + 4]
        are_corners = (box[:, 2:] > box[:, :2]).all()
        if not (ids % 1).any() and (are_corners or ((box % 1).any() and box.max() <= 1)):
            shape = columns.shape[start : start + 4]
            readings.append(columns._replace(shape=shape, name=columns.shape[name]))
    if len(readings) != 1 or columns.name is not None:
        raise _needs_header(table)
    return readings[0]


def _form(table: Table, columns: BoxColumns, shares: np.ndarray, were_shares: bool) -> Form:
    forms = columns.forms
    if len(forms) == 1:
        if rival := rival_form(shares, forms[0]):
            raise DataError(
                f"Many boxes of {table.path} don't fit their images as `{forms[0].value}`, and all "
                f"would as `{rival.value}`. If so, call their columns {_TITLES_OF[rival]}."
            )
        return forms[0]
    if were_shares and forms[0] is not Form.CORNERS:  # most likely made from YOLO's
        forms = (Form.CENTRES, *(form for form in forms if form is not Form.CENTRES))
    form, *others = likely_forms(shares, forms)
    titles = _TITLE_OF if len(columns.shape) == 1 else _TITLES_OF
    if rival := still_open(shares, form, others):
        raise DataError(
            f"{table.path} does not say how its boxes are written, and they fit the images both as "
            f"`{form.value}` and as `{rival.value}`. Use the titles `{titles[form]}` for the "
            f"first, or `{titles[rival]}` for the second."
        )
    if others or form is not columns.forms[0]:
        table.context.note(
            f"Reading boxes as `{form.value}`, which fits the images best",
            [table.path],
            f"The titles {' or '.join(f'`{titles[f]}`' for f in forms)} would say it outright.",
        )
    return form


def _are_shares(boxes: list[_Box]) -> bool:
    numbers = np.array([box.numbers for box in boxes])
    return bool(np.abs(numbers).max() <= _FARTHEST_SHARE and (numbers % 1).any())


def _stated_size(row: Row, columns: BoxColumns) -> Size | None:
    sides = _numbers(row, *map(columns.others.get, ("image_width", "image_height")))
    return shapes.stated_size(*sides) if len(sides) == 2 else None


def _points(
    table: Table, columns: BoxColumns, boxes: list[_Box], sizes: Mapping[Path, Size]
) -> np.ndarray:
    """Returns each box's two or four corners, in pixels."""
    numbers, are_shares = np.array([box.numbers for box in boxes]), _are_shares(boxes)
    repeats = numbers.shape[1] // 2
    frames = np.tile([sizes[box.row.image] for box in boxes], repeats)
    if are_shares:
        numbers = numbers * frames
    else:  # the images may have been made smaller since
        stated = [_stated_size(box.row, columns) or (0, 0) for box in boxes]
        frames = np.maximum(frames, np.tile(stated, repeats))
    if repeats == 4:
        return numbers
    return _form(table, columns, numbers / frames, are_shares).corners(numbers)


def _spare_columns(table: Table, columns: BoxColumns) -> list[int]:
    used = {*columns.shape, *columns.others.values(), columns.name}
    return [column for column in table.other_columns if column not in used]


def _refuse_untitled_classes(table: Table, columns: BoxColumns) -> None:
    """Words that differ between the boxes, and repeat as classes do, may be the classes."""
    for column in _spare_columns(table, columns):
        words = {value for value in table.values(column) if value and not is_number(value)}
        if 1 < len(words) <= len(table.rows) / 2 and not METADATA.fullmatch(table.key(column)):
            raise DataError(
                f"{table.path} has no column of classes. If {table.title(column)!r} holds them "
                f"({checks.first_few(sorted(words))}), call it `class`. If all boxes are of one "
                "class, remove that column."
            )


def _names(table: Table, columns: BoxColumns, boxes: list[_Box]) -> list[str]:
    if columns.name is None:
        _refuse_untitled_classes(table, columns)
        table.context.note(
            f"Without a column of classes, each box is an {UNNAMED_CLASS!r}", [table.path]
        )
        return [UNNAMED_CLASS] * len(boxes)
    names = []
    for box in boxes:
        if not (name := box.row.cell(columns.name).strip("\0")):
            raise DataError(
                f"{table.path}, line {box.row.line}: the box has no class. Give it one."
            )
        # pandas writes ids as 1.0 where a row has none.
        names.append(shapes.class_name(re.sub(r"^(\d+)[.,]0+$", r"\1", name)))
    return names


def _objects(
    table: Table, columns: BoxColumns, boxes: list[_Box], sizes: Mapping[Path, Size]
) -> dict[int, list[Object]]:
    """Returns the objects on each line of the table."""
    found: dict[int, list[Object]] = collections.defaultdict(list)
    if not boxes:
        return found
    if are_points(table, _spare_columns(table, columns)):
        table.context.note(shapes.ONLY_BOXES, [table.path])
    points, names = _points(table, columns, boxes, sizes).tolist(), _names(table, columns, boxes)
    for (row, _), own, name in zip(boxes, points, names, strict=True):
        item = Object(name, tuple(own)) if len(own) == 4 else shapes.polygon(name, own)
        crowd, difficult = (
            row.cell(columns.others.get(flag)).lower() in YES for flag in ("crowd", "difficult")
        )
        found[row.line].append(item._replace(crowd=crowd, difficult=difficult))
    if any(0 < n < 1 for box in boxes for n in _numbers(box.row, columns.others.get("score"))):
        logging.warning(f"{table.path} has confidences, as predictions do. Every box is used.")
    return found


def _names_of_ids(survey: Survey, ids: Collection[str], tables: Collection[Path]) -> dict[str, str]:
    """Names class ids from a table of ids and names, as in Open Images, or labels.txt."""
    labels = listed_labels(survey.context, survey.root)
    if set(ids) == {UNNAMED_CLASS} and labels and len(labels) == 1:
        return {UNNAMED_CLASS: labels[0]}
    if not ids or not all(map(_CLASS_ID.fullmatch, ids)):
        return {}
    for path in survey.files(*TABLES):
        if path not in tables and _CLASS_TABLE.search(path.stem.lower()):
            pairs = [
                cells
                for cells in plain_rows(survey.context, path)
                if len(cells) == 2 and all(cells)
            ]
            for names in (dict(pairs), {second: first for first, second in pairs}):
                if set(ids) <= names.keys():
                    return _told_apart({key: shapes.class_name(names[key]) for key in ids})
    if not labels or set(ids) <= set(labels) or not all(key.isdecimal() for key in ids):
        return {}
    numbers = {key: int(key[:9]) for key in ids}
    labels = settle_heading(survey.context, labels, set(numbers.values()), survey.root)
    first = int(min(numbers.values()) > 0 and max(numbers.values()) == len(labels))
    if not first and (lowest := min(numbers.values())) > 0 and lowest < len(labels):
        raise DataError(
            f"The class ids in {checks.first_few(tables)} may count from 0 or from 1, so {lowest} "
            f"may be {labels[lowest]!r} or {labels[lowest - 1]!r}. Write the classes' names "
            "instead, or add classes.csv with an id and a name on each row."
        )
    return {key: labels[n - first] for key, n in numbers.items() if n - first < len(labels)}


def _told_apart(names: dict[str, str]) -> dict[str, str]:
    """Open Images has two classes called Mouse."""
    counts = collections.Counter(names.values())
    return {key: name if counts[name] == 1 else f"{name} {key}" for key, name in names.items()}


def _read(survey: Survey, table: Table) -> list[Written]:
    if (columns := box_columns(table)) is None or not columns.shape:
        raise _needs_header(table)
    if len(columns.shape) == 5:
        columns = _without_class_id(table, columns)
    sizes, splits = {}, stated_splits(survey, table)
    for image in dict.fromkeys(row.image for row in table.rows):
        with survey.context.reading(image):
            sizes[image] = size_and_orientation(image)[0]
    if "split" in columns.others:
        splits = [SPLIT_NAMES.get(value.lower()) for value in table.values(columns.others["split"])]
    boxes = [box for box in _boxes(table, columns) if box.row.image in sizes]
    objects, found = _objects(table, columns, boxes, sizes), dict[object, Written]()
    states_sizes = _states_sizes(columns, boxes, objects)
    for row, split in zip(table.rows, splits, strict=True):
        if row.image in sizes:
            size = _stated_size(row, columns) if states_sizes else None
            place = f"{row.image.name} in {table.path}"
            one = Written(row.image, size, [], place, table.path, split=split)
            found.setdefault((row.image, split), one).objects.extend(objects[row.line])
    return list(found.values())


def _states_sizes(
    columns: BoxColumns, boxes: list[_Box], objects: Mapping[int, list[Object]]
) -> bool:
    """Tells whether the table gives the images' sizes. `width` may also be a box's own."""
    if not boxes or _are_shares(boxes):
        return False
    sides = [(_stated_size(row, columns), objects[row.line][0].box) for row, _ in boxes[:_SAMPLED]]
    gaps = [np.abs(np.subtract(box[2:], box[:2]) - size).max() for size, box in sides if size]
    return bool(gaps and np.median(gaps) > 1.5)


def _each_once(context: ReadContext, labelled: list[Written]) -> list[Written]:
    """A table of all boxes often lies beside one for each split."""
    first: dict[Path, Written] = {}
    kept: dict[tuple[Path, str | None], Written] = {}
    for one in sorted(labelled, key=lambda one: one.split is None):
        other = first.setdefault(one.image, one)
        if other is not one and sorted(other.objects) != sorted(one.objects):
            second = "another split" if other.source == one.source else one.source
            message = (
                f"{one.image} has some boxes in {other.source} and others in {second}. Keep all "
                "of an image's rows together."
            )
            context.refuse(one.image, message)
        elif other is one or one.split:
            kept.setdefault((one.image, one.split), one)
    return list(kept.values())


def from_box_tables(survey: Survey, tables: Mapping[Path, Table]) -> FolderData:
    labelled: list[Written] = []
    for path, table in tables.items():
        with survey.context.reading(path, "as a table of boxes"):
            labelled += _read(survey, table)
    labelled = _each_once(survey.context, labelled)
    listed, written = listed_labels(survey.context, survey.root), []
    names = _names_of_ids(survey, {item.name for one in labelled for item in one.objects}, tables)
    for one in labelled:
        with survey.context.reading(one.source):
            objects = [item._replace(name=names.get(item.name, item.name)) for item in one.objects]
            if listed:
                check_classes(names_of(objects), listed, one.place, survey.context.unlisted)
            written.append(one._replace(objects=objects))
    named = {row.image for table in tables.values() for row in table.rows}
    survey.context.notice(
        "Not using images that no table names",
        survey.others_than(named),
        "To train on one as background, give it a row with its box left empty.",
    )
    return dataclasses.replace(dataset_of(survey, "a table", written, listed), format="table")
