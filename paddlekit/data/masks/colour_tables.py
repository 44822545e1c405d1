"""The files in which labelling tools say which colour or value is which class."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.masks.mask_coding import Colours
from paddlekit.data.tabular.lists import clean_label
from paddlekit.errors import DataError
from paddlekit.io.imaging.label_maps import packed
from paddlekit.runtime import checks
from paddlekit.structures.sample import IGNORE_LABEL

TABLE_NAMES = ("labelmap.txt", "label_colors.txt", "class_dict.csv", "label_class_dict.csv")

_IGNORED = ("ignore", "__ignore__", "void")
_TRIPLE = r"(?P<r>\d{1,3})[\s,;]+(?P<g>\d{1,3})[\s,;]+(?P<b>\d{1,3})"
_ROWS = (
    re.compile(rf"(?P<name>.*?[^\s:,;])[\s:,;]+{_TRIPLE}(:.*|[,;]*)"),
    re.compile(rf"{_TRIPLE}[\s,;]+(?P<name>.+)"),
)
_LONGEST_LINE = 500


def colour_table(
    rows: Iterable[tuple[str, Sequence[int]]], labels: Sequence[str] | None, place: object
) -> tuple[list[str], Colours]:
    """Returns the labels, which are the rows' names unless given, and each colour's id."""
    rows = list(rows)
    if labels is None:
        labels = list(dict.fromkeys(name for name, _ in rows if name.lower() not in _IGNORED))
    table: dict[int, int] = {}
    for name, colour in rows:
        if len(colour) != 3 or not all(0 <= value <= 255 for value in colour):
            raise DataError(f"{place}: the colour of {name!r} must be three numbers up to 255.")
        if name not in labels and name.lower() not in _IGNORED:
            raise DataError(
                f"{place} names {name!r}, which is not among the labels "
                f"({checks.first_few(labels, 20)}). Make them agree."
            )
        number = list(labels).index(name) if name in labels else IGNORE_LABEL
        if table.setdefault(int(packed(colour)), number) != number:
            raise DataError(f"{place} gives {name!r} another class's colour. Give each its own.")
    return list(labels), table


def find_colour_table(
    context: ReadContext, root: Path, labels: list[str] | None
) -> tuple[list[str] | None, Colours | None]:
    """Reads lines like `road:128,64,128`, `road,128,64,128` or `128 64 128 road`."""
    path = next((p for p in sorted(root.glob("*.*")) if p.name.lower() in TABLE_NAMES), None)
    if path is None:
        return labels, None
    rows, lines = [], [pair for pair in context.lines(path) if pair[1].strip(",;")[:1] not in "#"]
    for number, line in lines:
        text = line[:_LONGEST_LINE].replace('"', "")
        match = next(filter(None, (row.fullmatch(text) for row in _ROWS)), None)
        if match:
            rows.append((clean_label(match["name"].strip()), [int(match[key]) for key in "rgb"]))
        elif number != lines[0][0]:  # the first line may be a header
            raise DataError(f"{path}, line {number}: expected `name:R,G,B`, not {line[:200]!r}.")
    return colour_table(rows, labels, path) if rows else (labels, None)
