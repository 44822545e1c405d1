"""The cells of a table, however it was saved."""

from pathlib import Path

import pytest
from data_support import photo, write

from paddlekit.data.context import ReadContext
from paddlekit.data.files.survey import Survey
from paddlekit.data.tabular.tables import read_table


def read(text):
    for name in ("a.png", "b.png", "my b.png"):
        photo(f"data/{name}")
    write("data/labels.csv", text)
    return read_table(Survey(Path("data"), ReadContext()), Path("data/labels.csv"))


@pytest.mark.parametrize(
    "text",
    [
        "image,grade,kind\na.png,0,big cat\nb.png,12,dog",
        "image,grade,kind\n,(mm),\na.png,0,big cat\nb.png,12,dog",
        "Grades,2024\nimage,grade,kind\na,0.0,big cat\nb,12.0,dog",
        "image;grade;kind\na.png;0E+00;big\N{NO-BREAK SPACE}cat\nb.png;1,2E+01;dog\0",
        'image grade  kind\na.png \N{FULLWIDTH DIGIT ZERO} "big cat"\nb.png 12 dog',
    ],
)
def test_the_same_cells(text):
    table = read(text)
    assert table.header == ["image", "grade", "kind"]
    assert [row.image.name for row in table.rows] == ["a.png", "b.png"]
    assert [table.values(1), table.values(2)] == [["0", "12"], ["big cat", "dog"]]


@pytest.mark.parametrize("cells", [["007", "1"], ["2.0", "2.5"], ["3E1", "1"], ["1.000", "2"]])
def test_names_that_look_like_numbers_stay(cells):
    assert read("image,label\na.png,{}\nb.png,{}".format(*cells)).values(1) == cells


def test_a_list_of_names_with_spaces_is_no_table():
    assert read("my b.png\na.png") is None
