"""Labels that several people made, or that are not finished."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

import paddlekit as pdx
from paddlekit.errors import DataError


def photos(count):
    Path("data/images").mkdir(parents=True)
    for number in range(count):
        pixels = np.random.default_rng(number).integers(255, size=(32, 32, 3), dtype="u1")
        cv2.imwrite(f"data/images/{number}.png", pixels)


def coco(name, numbers, class_name):
    images = [{"id": n, "file_name": f"{own}.png"} for n, own in enumerate(numbers)]
    boxes = [
        {"id": n, "image_id": n, "category_id": 1, "bbox": [4, 4, 9, 9]} for n in range(len(images))
    ]
    content = {
        "images": images,
        "annotations": boxes,
        "categories": [{"id": 1, "name": class_name}],
    }
    Path("data", name).write_text(json.dumps(content))


@pytest.mark.parametrize("first", ["anna.json", "train.json"])
def test_coco_files_of_different_images_are_joined_by_class_name(first):
    photos(12)
    coco(first, range(6), "nut"), coco("ben.json", range(6, 12), "bolt")
    parts = [pdx.datasets.load("data", split) for split in ("train", "val")]
    names = {Path(path).stem: own.objects[0].name for part in parts for path, own in part.file_list}
    assert names == {str(number): "nut" if number < 6 else "bolt" for number in range(12)}
    assert len(set(parts[0].category_ids)) == 2


def test_two_coco_files_of_one_image_are_refused():
    photos(12)
    coco("anna.json", range(7), "nut"), coco("ben.json", range(6, 12), "nut")
    with pytest.raises(DataError, match=r"anna.json and .*ben.json.* both label .*6.png"):
        pdx.datasets.load("data", "train")


@pytest.mark.parametrize("mark", ["?", "???", "TBD", "unlabeled"])
def test_a_row_that_is_not_decided_yet_is_no_class(mark):
    photos(12)
    rows = (f"images/{n}.png,{('None', 'dent', mark)[n % 3]}\n" for n in range(12))
    Path("data/labels.csv").write_text("image,label\n" + "".join(rows))
    assert sorted(pdx.datasets.load("data", "train").labels) == ["None", "dent"]
