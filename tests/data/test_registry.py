"""The table of formats, and the context that a reading takes."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import get_args

import pytest
from discovery_support import photo, write

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery import layouts
from paddlekit.data.formats import registry, shapes
from paddlekit.data.formats.labelling_tools import PerImageTool
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.errors import DataError
from paddlekit.runtime import names


def test_the_command_line_offers_just_the_registered_formats():
    assert set(names.FORMATS) == {*registry.BY_NAME, "subfolders"}
    assert set(get_args(names.WrittenFormatName)) == set(registry.WRITERS)


class Marks(PerImageTool):
    name, title = "marks", "Marks"

    def owns(self, content):
        return isinstance(content, dict) and "marks" in content

    def drawing(self, content, image, source):
        drawing = shapes.Drawing(image, source)
        for name, box in content["marks"].items():
            drawing.add(shapes.rectangle(name, box))
        return drawing


def test_a_format_is_one_class_and_one_row(monkeypatch):
    for name in "ab":
        photo(f"data/{name}.jpg")
        write(f"data/{name}.json", '{"marks": {"bolt": [5, 6, 30, 40]}}')
    with pytest.raises(DataError, match="no class folders"):
        layouts.read_folder("data")
    monkeypatch.setattr(layouts, "FORMATS", (marks := Marks(), *registry.FORMATS))
    monkeypatch.setitem(registry.BY_NAME, "marks", marks)
    found = layouts.read_folder("data")
    assert (found.format, found.labels) == ("marks", ["bolt"])
    assert found.entries[0][1].objects[0].box == (5, 6, 30, 40)
    assert layouts.read_folder("data", LabelKind.TAGS).entries[0][1] == (0,)


def test_a_context_holds_on_any_thread_and_for_no_other_reading():
    for name in "ab":
        photo(f"data/{name}.jpg")
    write("data/a.txt", "0 0.5 0.5 0.2 0.2")
    write("data/b.txt", "0 0.5 0.5")
    Path("data/classes.txt").write_bytes("狗".encode("gbk"))
    context = ReadContext("gbk")
    with context.collecting(Path("data")) as findings, ThreadPoolExecutor(1) as pool:
        assert pool.submit(layouts.read_folder, "data", context=context).result().labels == ["狗"]
        with pytest.raises(DataError, match="--encoding"):
            layouts.read_folder("data")
    assert [Path(problem.file).name for problem in findings.problems] == ["b.txt"]
    with pytest.raises(DataError, match=r"b\.txt, line 1"):
        layouts.read_folder("data", context=context)
