"""Create ML's boxes are centres and sizes in pixels."""

import pytest
from data_support import photo, write

from paddlekit.data.discovery.layouts import read_folder
from paddlekit.errors import DataError

BOLT = {"label": "bolt", "coordinates": {"x": 50, "y": 40, "width": 40, "height": 20}}


def read(records):
    photo("data/a.png")
    photo("data/b.png")
    write("data/all.json", records)
    found = read_folder("data")
    return {image.stem: [(o.name, *o.box) for o in own.objects] for image, own in found.entries}


@pytest.mark.parametrize("keys", [("image", "annotations"), ("imagefilename", "annotation")])
def test_boxes_and_background(keys):
    records = [dict(zip(keys, row, strict=True)) for row in (("b.png", []), ("a.png", [BOLT]))]
    assert read(records) == {"a": [("bolt", 30, 30, 70, 50)], "b": []}


def test_a_file_for_each_image_names_no_split():
    photo("data/test_1.png")
    write("data/test_1.json", [{"image": "test_1.png", "annotations": [BOLT]}])
    found = read_folder("data")
    assert (found.format, list(found.splits)) == ("createml", ["train"])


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
