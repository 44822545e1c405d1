"""Folders that users of other tools have reported, each with its right reading."""

import json
import math
import shutil
from pathlib import Path

import pytest
from data_support import photo
from discovery_support import build, photos, read, rows
from PIL import Image, features

import paddlekit as pdx
from paddlekit.errors import DataError

UPRIGHT, MIDDLE = (45, 10, 55, 70), (30, 20, 70, 60)


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "cache"))


def coco(**record):
    content = {
        "categories": [{"id": 3, "name": "pin"}],
        "images": [{"id": 1, "file_name": "a.jpg", "width": 100, "height": 80}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 3, **record}],
    }
    return {"images/a.jpg": None, "annotations/instances_default.json": content}


def voc(shape):
    text = f"<annotation><object><name>pin</name>{shape}</object></annotation>"
    return {"JPEGImages/a.jpg": None, "Annotations/a.xml": text}


def tags(**values):
    return "".join(f"<{name}>{value}</{name}>" for name, value in values.items())


def yolo(row, name="a{}"):
    return {"images/a{}.jpg": None, f"labels/{name}.txt": row, "data.yaml": "names: [pin]"}


def each_split(name, content_of):
    return {
        path: content
        for split in ("train", "valid")
        for path, content in (
            (f"{split}/{split}{{}}.jpg", None),
            (f"{split}/{name}", content_of(split)),
        )
    }


_TURN = tags(attributes=tags(attribute=tags(name="rotation", value=90)))
_CENTRED = [{"label": "pin", "coordinates": {"x": 50, "y": 40, "width": 40, "height": 40}}]
BOXES = {
    "rotation in COCO": (coco(bbox=[20, 35, 60, 10], attributes={"rotation": 90}), UPRIGHT),
    "rotation in VOC": (
        voc(tags(bndbox=tags(xmin=20, ymin=35, xmax=80, ymax=45)) + _TURN),
        UPRIGHT,
    ),
    "roLabelImg": (voc(tags(robndbox=tags(cx=50, cy=40, w=60, h=10, angle=math.pi / 2))), UPRIGHT),
    "confidence and track": (yolo("0 .5 .5 .4 .5 .87 1"), MIDDLE),
    "keypoints after a box": (yolo("0 .5 .5 .2 .2 .55 .42 .59 .5 .55 .58"), (40, 32, 60, 48)),
    "an upload's prefix": (yolo("0 .5 .5 .4 .5", "9f8e7d6{0}-a{0}"), MIDDLE),
    "corners in COCO": (
        coco(bbox=[30, 20, 70, 60], area=1600, segmentation=[[30, 20, 70, 20, 70, 60, 30, 60]]),
        MIDDLE,
    ),
    "TensorFlow's CSV": (
        each_split(
            "_annotations.csv",
            lambda s: rows(
                "filename,width,height,class,xmin,ymin,xmax,ymax",
                s + "{}.jpg,100,80,pin,30,20,70,60",
            ),
        ),
        MIDDLE,
    ),
    "Create ML": (
        each_split(
            "_annotations.createml.json",
            lambda s: [{"image": f"{s}{n}.jpg", "annotations": _CENTRED} for n in range(4)],
        ),
        MIDDLE,
    ),
    "Create ML for each image": (
        {"a.jpg": None, "a.json": [{"image": "a.jpg", "annotations": _CENTRED}]},
        MIDDLE,
    ),
    "DOTA": (
        {"train/images/a{}.png": None, "train/labelTxt/a{}.txt": "50 20 70 40 50 60 30 40 pin 0"},
        MIDDLE,
    ),
}


@pytest.mark.parametrize("name", BOXES)
def test_boxes(name):
    files, box = BOXES[name]
    got = read(build(files))
    assert got.found.labels == ["pin"] and "Not us" not in got.said
    for _, annotation in got.found.entries:
        assert [item.box for item in annotation.objects] == [pytest.approx(box, abs=1.5)]


_TREES = [f"seg_{s}/seg_{s}/{name}/{s}{name}{{}}.jpg" for s in ("train", "test") for name in "ab"]
READINGS = {
    "Cityscapes": (
        {
            f"{folder}/{split}/ulm/ulm_{split}_00{{}}_{ending}.png": content
            for split in ("train", "val")
            for folder, ending, content in (
                ("leftImg8bit", "leftImg8bit", None),
                ("gtFine", "gtFine_labelIds", "mask"),
            )
        },
        ("masks", ["0", "1"], {"train": 4, "val": 4}),
    ),
    "good images without masks": (
        {
            **photos("images/good/g{}.png", "images/dent/d{}.png"),
            "ground_truth/dent/d{}_mask.png": "mask",
        },
        ("masks", ["0", "1"], {"train": 8}),
    ),
    "a competition's table": (
        {
            **photos("train_images/a{}.jpg", "test_images/b{}.jpg"),
            "train.csv": rows("image_id,label", "a{}.jpg,c{}"),
            "test.csv": rows("image_id,site", "b{}.jpg,s{}"),
        },
        ("table", ["c0", "c1"], {"train": 4}),
    ),
    "Roboflow's classes": (
        each_split(
            "_classes.csv",
            lambda s: (
                "filename, nut, pin\n"
                + "".join(f"{s}{n}.jpg, {n % 2}, {1 - n % 2}\n" for n in range(4))
            ),
        ),
        ("table", ["nut", "pin"], {"train": 4, "val": 4}),
    ),
    "splits nested twice": (photos(*_TREES), ("folders", ["a", "b"], {"train": 8, "test": 8})),
    "another machine's paths": (
        {
            "train/a{}.png": None,
            "trainannot/a{}.png": "mask",
            "train.txt": rows("", "/home/me/train/a{0}.png /home/me/trainannot/a{0}.png"),
        },
        ("masks", ["0", "1"], {"train": 4}),
    ),
    "a table with spaces and no header": (
        {"images/a{}.png": None, "labels.csv": rows("", "images/a{}.png {}.0 mono")},
        ("table", ["0", "1"], {"train": 4}),
    ),
    "a split that data.yaml names in vain": (
        {
            **photos("train/images/a{}.jpg", "test/images/b.jpg"),
            **dict.fromkeys(["train/labels/a{}.txt", "test/labels/b.txt"], "0 .5 .5 .4 .5"),
            "data.yaml": "names: [pin]\ntrain: ../train/images\nval: ../valid/images\n"
            "test: ../test/images",
        },
        ("yolo", ["pin"], {"train": 4, "test": 1}),
    ),
}


@pytest.mark.parametrize("name", READINGS)
def test_readings(name):
    files, right = READINGS[name]
    got = read(build(files))
    assert (got.found.format, got.found.labels, got.sizes) == right


REFUSALS = {
    r"Collected\.csv holds keypoints": {
        "labeled-data/a{}.png": None,
        "Collected.csv": rows("file,ear_x,ear_y", "labeled-data/a{}.png,4,3"),
    },
    "boxes in pixels": {
        "boards/a{}_test.jpg": None,
        "notes/a{}.txt": "30 20 70 60 1",
        "test.txt": rows("", "boards/a{0}.jpg notes/a{0}.txt"),
    },
    r"result\.json is not valid JSON": {
        **photos("batch_0/a{}.jpg", "batch_1/b{}.jpg"),
        "result.json": json.dumps({"images": [{"file_name": "batch_0/a0.jpg", "id": 0}]})[:-6],
    },
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusals(reason):
    with pytest.raises(DataError, match=reason):
        read(build(REFUSALS[reason]))


def test_good_images_are_all_background_and_survive_a_split():
    build(READINGS["good images without masks"][0])
    pdx.tools.split_folder("data", 0.25)
    shutil.rmtree("cache")
    got = read()
    assert got.sizes == {"train": 6, "val": 2}
    for image, mask in got.found.entries:
        assert mask.ids.tolist() == ([0] if image.parent.name == "good" else [0, 1])
        assert mask.size == (100, 80)


def test_roboflows_copies_of_a_photo_stay_on_one_side():
    names = [f"train/{c}/{c}{{}}_jpg.rf.{copy:032x}.jpg" for c in "ab" for copy in range(3)]
    splits = read(build(photos(*names), count=5)).found.with_val_split(0).splits
    train, val = ({image.name[:2] for image, _ in splits[name]} for name in ("train", "val"))
    assert val and not train & val


def test_a_turned_avif():
    if "avif" not in features.get_supported_modules():
        pytest.skip("this Pillow can't write AVIF")
    root, exif = build({"labels/a.txt": "0 .25 .2 .25 .2", "data.yaml": "names: [a]"}), Image.Exif()
    photo("a.png")
    exif[0x0112] = 6
    Path("data/images").mkdir()
    with Image.open("a.png") as image:
        image.save("data/images/a.avif", exif=exif)
    ((_, annotation),) = read(root).found.entries
    assert annotation.size == (80, 100)
    assert annotation.objects[0].box == pytest.approx((10, 10, 30, 30))
