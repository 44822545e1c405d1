"""Rotated boxes become polygons, whose boxes hold them."""

import math
from pathlib import Path

import numpy as np
import pytest
from data_support import boxes, masks, photo, write

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats import dota
from paddlekit.errors import DataError


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def voc(shape):
    write("data/a.xml", f"<annotation><object><name>bolt</name>{shape}</object></annotation>")


def ro_label_img(degrees):
    voc(tags(robndbox=tags(cx=50, cy=40, w=60, h=10, angle=math.radians(degrees))))


def cvat_voc(degrees):
    turn = tags(attributes=tags(attribute=tags(name="rotation", value=degrees)))
    voc(tags(bndbox=tags(xmin=20, ymin=35, xmax=80, ymax=45)) + turn)


def cvat_coco(degrees, **fields):
    record = {"image_id": 1, "category_id": 1, "bbox": [20, 35, 60, 10], "area": 600}
    record |= {"segmentation": [], "attributes": {"occluded": False, "rotation": degrees}}
    content = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "bolt"}],
        "annotations": [record | fields],
    }
    write("data/annotations.json", content)


@pytest.fixture(autouse=True)
def image():
    photo("data/a.png")


@pytest.mark.parametrize("tool", [ro_label_img, cvat_voc, cvat_coco])
@pytest.mark.parametrize("degrees", [30, 90, 150, -30, 210])
def test_a_box_turns_clockwise_about_its_centre(tool, degrees):
    tool(degrees)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y = 30 * abs(cos) + 5 * abs(sin), 30 * abs(sin) + 5 * abs(cos)
    ((_, annotation),) = read_folder("data").entries
    assert annotation.objects[0].box == pytest.approx((50 - x, 40 - y, 50 + x, 40 + y))
    (mask,) = masks(annotation)
    assert mask[round(40 + 25 * sin), round(50 + 25 * cos)]
    assert int(mask.sum()) == pytest.approx(600, rel=0.05)


@pytest.mark.parametrize("value", [0.0, 360, "left", None])
def test_an_attribute_that_is_no_turn_leaves_the_box(value):
    cvat_coco(value)
    assert boxes("data") == {"a": [("bolt", 20, 35, 80, 45)]}


def test_a_mask_beside_a_rotation_is_turned_already():
    cvat_coco(90, segmentation=[[20, 35, 80, 35, 50, 45]], area=300)
    assert boxes("data") == {"a": [("bolt", 20, 35, 80, 45)]}


@pytest.mark.parametrize(("tag", "first"), [("polygon", 1), ("bndbox", 0)])
def test_four_corners_in_voc(tag, first):
    corners = enumerate([(50, 20), (70, 40), (50, 60), (30, 40)], first)
    voc(tags(**{tag: "".join(tags(**{f"x{n}": x, f"y{n}": y}) for n, (x, y) in corners)}))
    assert boxes("data") == {"a": [("bolt", 30, 20, 70, 60)]}


@pytest.mark.parametrize(("angle", "reason"), [(90, "radians"), ("nan", "radians"), ("", "float")])
def test_a_wrong_angle_is_refused(angle, reason):
    voc(tags(robndbox=tags(cx=50, cy=40, w=60, h=10, angle=angle)))
    with pytest.raises(DataError, match=rf"a\.xml, object 1.*{reason}"):
        read_folder("data")


def dota_objects(text):
    write("data/labelTxt/a.txt", text)
    ((_, annotation),) = read_folder("data").entries
    return [(item.name, item.box, item.difficult) for item in annotation.objects]


@pytest.mark.parametrize("header", ["", "imagesource:GoogleEarth\r\ngsd:0.14\r\n"])
def test_dota(header):
    rows = "50 20 70 40 50 60 30 40 small vehicle 1\n\n1.5\t2 9 2 9 8 1.5 8 Boeing737\n"
    assert dota_objects(header + rows) == [
        ("small vehicle", (30, 20, 70, 60), True),
        ("Boeing737", (1.5, 2, 9, 8), False),
    ]


@pytest.mark.parametrize(
    ("row", "reason"),
    [("50 20 70 40 50 60 ship 0", "expected four"), (" ".join(["0.5"] * 8) + " ship", "in pixels")],
)
def test_wrong_dota(row, reason):
    with pytest.raises(DataError, match=f"line 2: .*{reason}"):
        dota_objects(f"50 20 70 40 50 60 30 40 ship 0\n{row}")


def test_yolo_polygons_are_not_dota():
    write("data/a.txt", "0 " + " ".join(map(str, np.linspace(0.1, 0.9, 8))))
    assert not dota.label_files(Survey(Path("data"), ReadContext()))
