"""Spreadsheets of labels read as CSV files do, and a class's name may hold commas."""

import csv
import random
from pathlib import Path

import openpyxl
import pytest
from data_support import boxes, write
from discovery_support import build, photos, read, rows

import paddlekit as pdx
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.errors import DataError

FARMS = photos("north_farm/a{}.jpg", "river_farm/b{}.jpg")
SHAPES = [[f"{s}{n}.jpg", ("circle", "cross")[n % 2]] for s in "ab" for n in range(4)]
HEADER = ["image", "label"]


def workbook(sheets, name="labels.xlsx", change=lambda book: None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    change(book)
    book.save(Path("data", name))


def classes(**options):
    found = read(**options).found
    return [[found.labels[n] for n in found.classes_of(target)] for _, target in found.entries]


@pytest.mark.parametrize("seed", range(8))
def test_spreadsheet_of_labels(seed):
    rng, margin = random.Random(seed), [None] * (seed % 2)
    lines = [[rng.choice([str.upper, str.title])(title) for title in HEADER]]
    lines += [[rng.choice([str.upper, str.lower])(name), label] for name, label in SHAPES]
    lines.insert(rng.randrange(1, 8), [])
    lines = [*rng.choice([[], [["Shapes of May"]], [[], ["Shapes", "May"], []]]), *lines]
    others = rng.choice([{}, {"Empty": []}, {"Notes": [["file", "remark"], ["a1.jpg", "blurred"]]}])
    build(FARMS)
    workbook({**others, "Labels": [[*margin, *line] for line in lines]})
    assert classes() == [[label] for _, label in SHAPES]


def test_sheets_are_joined_and_may_be_the_splits():
    build(FARMS)
    workbook({"Train": [HEADER, *SHAPES[:6]], "Val": [HEADER, *SHAPES[6:]]})
    assert read().sizes == {"train": 6, "val": 2}


def test_sheets_that_disagree_stop_until_one_is_hidden():
    build(FARMS)
    sheets = {"New": [HEADER, *SHAPES], "Old": [HEADER, ["a0.jpg", "cross"]]}
    workbook(sheets)
    with pytest.raises(DataError, match="on the sheet 'New', and in another on 'Old'"):
        read()
    workbook(sheets, change=lambda book: setattr(book["Old"], "sheet_state", "hidden"))
    assert classes()[0] == ["circle"]


def test_numbers_merged_cells_and_errors():
    build(photos("images/00{}.jpg"))
    lines = [HEADER, [0, 7], [1, None], [2, 8.0], [3, 8]]
    workbook({"A": lines}, "x.xlsx", lambda book: book["A"].merge_cells("B2:B3"))
    assert classes() == [["7"], ["7"], ["8"], ["8"]]
    workbook({"A": [*lines[:2], [1, "#REF!"]]}, "x.xlsx")
    with pytest.raises(DataError, match="line 3: #REF! is no class"):
        read()


def test_a_spreadsheet_of_boxes():
    build({"a.jpg": None, "budget.xlsx": b"damaged"})
    workbook(
        {"A": [["file", "class", "xmin", "ymin", "xmax", "ymax"], ["a.jpg", "nut", 5, 6.5, 30, 40]]}
    )
    assert boxes("data") == {"a": [("nut", 5, 6.5, 30, 40)]}


def test_a_spreadsheet_that_only_moves_images_between_the_folders_stops():
    build(photos("circle/a{}.jpg", "cross/b{}.jpg"))
    workbook({"A": [HEADER, *SHAPES]})
    with pytest.raises(DataError, match="--format table or --format folders"):
        read()


def table(title, cells, listed=None):
    build(photos("p{}.jpg"), count=len(cells))
    with Path("data/x.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("file", title), *((f"p{n}.jpg", c) for n, c in enumerate(cells))]
        )
    if listed:
        write("data/labels.txt", "\n".join(listed))


TENCH, SHARK = "tench, Tinca tinca", "shark, man-eater"


@pytest.mark.parametrize(
    ("title", "cells", "listed", "right"),
    [
        ("label", [TENCH, SHARK, "owl"], None, [TENCH]),
        ("class", ["M8 x 1,25", "M8 x 1,5"], None, ["M8 x 1,25"]),
        ("tags", [f"{TENCH}; owl", SHARK, "owl"], None, ["owl", TENCH]),
        ("tags", [str([TENCH, "owl"]), str([SHARK])], None, ["owl", TENCH]),
        ("tags", [f"owl, {TENCH}", SHARK], ["owl", TENCH, SHARK], ["owl", TENCH]),
        ("label", ["cat, dog", "cat", "dog"], None, ["cat", "dog"]),
        ("tags", ["cat, dog", "owl"], None, ["cat", "dog"]),
    ],
)
def test_commas_in_names_and_between_them(title, cells, listed, right):
    table(title, cells, listed)
    assert classes()[0] == right


@pytest.mark.parametrize("is_quoted", [True, False])
def test_commas_that_may_be_either_stop_and_the_task_decides(is_quoted):
    table("label", ["bolt, large", "bolt, small", "nut, large"])
    if not is_quoted:
        write("data/x.csv", Path("data/x.csv").read_text("utf-8").replace('"', ""))
    with pytest.raises(DataError, match=r"--task cls takes it for one, and --task multilabel"):
        read()
    assert classes(kind=LabelKind.CLASS)[0] == ["bolt, large"]
    assert classes(kind=LabelKind.TAGS)[0] == ["bolt", "large"]


@pytest.mark.parametrize("to", ["voc", "coco", "yolo", "dota", "labelme", "cvat", "labelstudio"])
def test_a_name_with_a_comma_survives_each_format_and_can_be_ignored(to):
    lines = rows(
        "file,class,x1,y1,x2,y2", f'a{{}}.jpg,"{TENCH}",5,5,30,30', "a{}.jpg,owl,40,5,70,30"
    )
    pdx.tools.convert_folder(build({"a{}.jpg": None, "x.csv": lines}), "copy", to)
    assert read("copy").found.labels == ["owl", TENCH]
    assert pdx.check("copy", ignore=TENCH).facts["labels"] == ["owl"]


@pytest.mark.parametrize(
    ("header", "line", "listed", "seen"),
    [
        ("file,kind,x1,y1,x2,y2", "a{}.jpg,k{},5,5,30,30", None, "If 'kind' holds them"),
        ("file,class,x1,y1,x2,y2", "a{}.jpg,1,5,5,30,30", "a\nb\nc", "1 may be 'b' or 'a'"),
    ],
)
def test_boxes_whose_classes_are_unclear_stop(header, line, listed, seen):
    build(
        {"a{}.jpg": None, "x.csv": rows(header, line), **({"labels.txt": listed} if listed else {})}
    )
    with pytest.raises(DataError, match=seen):
        read()


def test_one_mistyped_mark_does_not_drop_its_class():
    lines = rows("file,cat,dog,owl", "a{}.jpg,1,0,{}", count=12).replace(
        "a3.jpg,1,0,1", "a3.jpg,1,0,l"
    )
    with pytest.raises(DataError, match="line 5: 'l' is neither 0 nor 1"):
        read(build({"a{}.jpg": None, "x.csv": lines}, count=12))
