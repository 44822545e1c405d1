"""Label files in a doubtful encoding, or without rows, stop the reading and name the cure."""

import json
from pathlib import Path

import cv2
import numpy as np
import openpyxl
import pytest

import paddlekit as pdx
from paddlekit.errors import DataError

_VOC = (
    "<annotation><object><name>{}</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>20</xmax>"
    "<ymax>20</ymax></bndbox></object></annotation>"
)


def label_files(form, names):
    """The text of each file that labels the images 0.png to 5.png, which lie in two folders."""
    rows = [(n, f"{['north', 'south'][n // 3]}/{n}.png", names[n % 2]) for n in range(6)]
    boxes = {f"{image[:-4]}.txt": f"{n % 2} 0.5 0.5 0.4 0.4" for n, image, _ in rows}
    coco = {
        "images": [{"id": n, "file_name": image} for n, image, _ in rows],
        "annotations": [
            {"id": n, "image_id": n, "category_id": n % 2, "bbox": [2, 2, 9, 9]} for n in range(6)
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names)],
    }
    shape = {"shape_type": "rectangle", "points": [[2, 2], [20, 20]]}
    table = "".join(f"{image},{name}\n" for _, image, name in rows)
    return {
        "voc": {f"{image[:-4]}.xml": _VOC.format(name) for _, image, name in rows},
        "coco": {"export.json": json.dumps(coco, ensure_ascii=False)},
        "labelme": {
            f"{image[:-4]}.json": json.dumps(
                {"shapes": [{**shape, "label": name}], "imagePath": image[6:]}, ensure_ascii=False
            )
            for _, image, name in rows
        },
        "yolo": {**boxes, "classes.txt": "\n".join(names)},
        "yaml": {**boxes, "data.yaml": f"names: [{', '.join(names)}]"},
        "dota": {f"{image[:-4]}.txt": f"2 2 20 2 20 20 2 20 {name} 0" for _, image, name in rows},
        "table": {"labels.csv": "image,label\n" + table},
        "unnamed table": {"export.csv": "image,label\n" + table},
        "box table": {
            "export.csv": "image,label,xmin,ymin,xmax,ymax\n" + table.replace("\n", ",2,2,9,9\n")
        },
    }[form]


def write(files, encoding, folders=("north", "south")):
    for number in range(6):
        (folder := Path("data", folders[number // 3])).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 255, (32, 32, 3), np.uint8)
        cv2.imwrite(str(folder / f"{number}.png"), pixels)
    for name, text in files.items():
        Path("data", name).write_bytes(text.encode(encoding))


def labels(**options):
    return sorted(pdx.datasets.load("data", **options).labels)


@pytest.mark.parametrize(
    ("names", "encoding"), [(["狗", "猫"], "gbk"), (["Größe", "Tür"], "cp1252")]
)
@pytest.mark.parametrize(
    "form", ["voc", "coco", "labelme", "yolo", "yaml", "dota", "table", "box table"]
)
def test_no_format_is_read_in_a_doubtful_encoding(form, names, encoding):
    write(label_files(form, names), encoding)
    with pytest.raises(DataError, match="--encoding"):
        labels()
    assert labels(encoding=encoding) == names


def test_a_table_that_names_images_is_not_passed_over():
    write(label_files("unnamed table", ["狗", "猫"]), "gbk")
    with pytest.raises(DataError, match=r"export\.csv.*--encoding"):
        labels()


def test_files_that_hold_no_labels_need_no_encoding():
    notes = {"readme.txt": "说明", "prices.csv": "名称,价格\n狗,3", "tool.json": '{"a": "狗"}'}
    write(notes, "gbk")
    assert labels() == ["north", "south"]


def test_utf8_files_beside_a_gbk_one_are_not_garbled():
    write(label_files("voc", ["划痕", "苹果"]), "utf-8")
    Path("data/labels.txt").write_bytes("划痕\n苹果".encode("gbk"))
    assert labels(encoding="gbk") == ["划痕", "苹果"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", ""),
        ("labels.csv", " \r\n,,\r\n"),
        ("labels.csv", "image,label\n"),
        ("export.tsv", "Farm survey\n\nFile name\tClass\n\t\n"),
        ("labels.csv", "image,label\nnorth/0.png,\nsouth/3.png,\n"),
        ("labels.csv", "image\nnorth/0.png\nsouth/3.png\n"),
        ("labels.xlsx", ""),
        ("export.xlsx", "image,label"),
    ],
)
def test_a_labels_table_without_rows_does_not_leave_it_to_the_folders(name, text):
    write({name: text}, "utf-8")
    if name.endswith(".xlsx"):
        (book := openpyxl.Workbook()).active.append(text.split(","))
        book.save(f"data/{name}")
    with pytest.raises(
        DataError, match=f"{name} (is empty|has a header|names images).*--format folders"
    ):
        labels()
    assert labels(format="folders") == ["north", "south"]
