"""Create ML's boxes are centres and sizes in pixels."""

from pathlib import Path

import pytest
from data_support import photo

from paddlekit.data.formats import createml
from paddlekit.data.formats.labelling_tools import from_tool
from paddlekit.data.survey import Survey
from paddlekit.errors import DataError

BOLT = {"label": "bolt", "coordinates": {"x": 50, "y": 40, "width": 40, "height": 20}}


def read(records):
    photo("data/a.png")
    photo("data/b.png")
    assert createml.is_createml(records)
    found = from_tool(Survey(Path("data")), "createml", {Path("data/all.json"): records}, None)
    return {image.stem: [(o.name, *o.box) for o in own.objects] for image, own in found.entries}


@pytest.mark.parametrize("keys", [("image", "annotations"), ("imagefilename", "annotation")])
def test_boxes_and_background(keys):
    records = [dict(zip(keys, row, strict=True)) for row in (("b.png", []), ("a.png", [BOLT]))]
    assert read(records) == {"a": [("bolt", 30, 30, 70, 50)], "b": []}


@pytest.mark.parametrize(
    ("image", "box", "reason"),
    [
        ("c.png", BOLT["coordinates"], r"can't be found: c\.png"),
        ("a.png", dict.fromkeys(BOLT["coordinates"], 0.5), "in shares"),
        ("a.png", {"x": 5, "y": 5}, "has no 'width'"),
    ],
)
def test_wrong_records(image, box, reason):
    with pytest.raises(DataError, match=reason):
        read([{"image": image, "annotations": [BOLT | {"coordinates": box}]}])
