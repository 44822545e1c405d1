"""Small datasets in each format, and their contents in a form that compares."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np

from paddlekit.cli import main
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.annotations import Repairs
from paddlekit.data.labels.instance_masks import with_read_masks

SIZE = 100, 80


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def photo(path, size=SIZE):
    """Each path gets a picture of its own."""
    coarse = np.random.default_rng(list(str(path).encode())).integers(0, 256, (6, 6, 3), np.uint8)
    write(path, cv2.imencode(Path(path).suffix, cv2.resize(coarse, size))[1].tobytes())


def copied(source, target="data"):
    shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for folder in [Path(target), *Path(target).rglob("*/")]:
        folder.chmod(0o755)
    return Path(target)


def boxes(root, **options):
    found = read_folder(root, **options)
    return {
        image.stem: sorted((o.name, *np.round(o.box, 2).tolist()) for o in annotation.objects)
        for image, annotation in found.entries
    }


def masks(annotation):
    read = with_read_masks(annotation, "", Repairs()).objects
    return [item.segmentation.patch().dense(annotation.size) for item in read]


def checked(capsys, *arguments):
    capsys.readouterr()
    status = main(["check", *map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


def _studio(kind, **value):
    size = {"original_width": 100, "original_height": 80}
    return {"type": kind, "id": kind, "value": value, **size}


_CORNERS = {"xmin": 10, "ymin": 20, "xmax": 50, "ymax": 60}
# A box 'cat' at 10, 20, 50, 60 and a triangle 'dog' within 60, 8, 90, 40, on a.png.
EXPECTED = {"a": [("cat", 10, 20, 50, 60), ("dog", 60, 8, 90, 40)]}
TRIANGLE = [[60, 8], [90, 8], [60, 40]]
FILES = {
    "voc": (
        "a.xml",
        "<annotation><object><name>cat</name><bndbox><xmin>10</xmin><ymin>20</ymin><xmax>49</xmax>"
        "<ymax>59</ymax></bndbox></object><object><name>dog</name><bndbox><xmin>60</xmin>"
        "<ymin>8</ymin><xmax>89</xmax><ymax>39</ymax></bndbox></object></annotation>",
    ),
    "coco": (
        "annotations.json",
        {
            "images": [{"id": 1, "file_name": "a.png", "width": 100, "height": 80}],
            "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
            "annotations": [
                {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 20, 40, 40], "area": 9},
                {"image_id": 1, "category_id": 2, "segmentation": [[60, 8, 90, 8, 60, 40]]},
            ],
        },
    ),
    "yolo": ("a.txt", "0 0.3 0.5 0.4 0.5\n1 0.6 0.1 0.9 0.1 0.6 0.5\n"),
    "labelme": (
        "a.json",
        {
            "imagePath": "..\\images\\a.png",
            "shapes": [
                {"label": "cat", "points": [[50, 60], [10, 20]], "shape_type": "rectangle"},
                {"label": "dog", "points": TRIANGLE, "group_id": 1},
            ],
        },
    ),
    "easydata": (
        "a.json",
        {
            "labels": [
                {"name": "cat", "x1": 10, "y1": 20, "x2": 50, "y2": 60},
                {"name": "dog", "x1": 60, "y1": 8, "x2": 90, "y2": 40},
            ]
        },
    ),
    "jingling": (
        "a.json",
        {
            "path": "C:\\data\\a.png",
            "size": {"width": 100, "height": 80},
            "outputs": {
                "object": [
                    {"name": "cat", "bndbox": _CORNERS},
                    {
                        "name": "dog",
                        "polygon": {"x1": 60, "y1": 8, "x2": 90, "y2": 8, "x3": 60, "y3": 40},
                    },
                ]
            },
        },
    ),
    "cvat": (
        "annotations.xml",
        '<annotations><image name="a.png" width="100" height="80">'
        '<box label="cat" xtl="10" ytl="20" xbr="50" ybr="60"/>'
        '<polygon label="dog" points="60,8;90,8;60,40"/></image></annotations>',
    ),
    "labelstudio": (
        "export.json",
        [
            {
                "data": {"image": "/data/upload/1/0a1b2c3d-a.png"},
                "annotations": [
                    {
                        "result": [
                            _studio(
                                "rectanglelabels",
                                x=10,
                                y=25,
                                width=40,
                                height=50,
                                rectanglelabels=["cat"],
                            ),
                            _studio(
                                "polygonlabels",
                                points=[[60, 10], [90, 10], [60, 50]],
                                polygonlabels=["dog"],
                            ),
                        ]
                    }
                ],
            }
        ],
    ),
    "via": (
        "via_export.json",
        {
            "a.png1": {
                "filename": "a.png",
                "regions": [
                    {
                        "shape_attributes": {
                            "name": "rect",
                            "x": 10,
                            "y": 20,
                            "width": 40,
                            "height": 40,
                        },
                        "region_attributes": {"animal": "cat"},
                    },
                    {
                        "shape_attributes": {
                            "name": "polygon",
                            "all_points_x": [60, 90, 60],
                            "all_points_y": [8, 8, 40],
                        },
                        "region_attributes": {"animal": {"dog": True}},
                    },
                ],
            }
        },
    ),
}


def one_image(format, root="data", images="", labels=""):
    name, content = FILES[format]
    photo(Path(root, images, "a.png"))
    write(Path(root, labels, name), content)
    if format == "yolo":
        write(Path(root, "classes.txt"), "cat\ndog\n")
    return Path(root, labels, name)
