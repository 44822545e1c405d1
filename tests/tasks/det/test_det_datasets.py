import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from det_support import scene_set
from PIL import Image

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.det import transforms as T
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import read_image, write_image

CHAIN = T.Compose([T.Normalize()])
SIZE = "<size><width>60</width><height>40</height></size>"


def put(*names):
    for name in names:
        write_image(Path(name), np.zeros((40, 60, 3), np.uint8))


def thing(name="cat", box=(10, 5, 29, 24), extra=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
    return f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object>"


def write_xml(name, body, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    text = f'<?xml version="1.0" encoding="utf-8"?>\n<annotation>{body}</annotation>'
    Path(name).write_bytes(text.encode(encoding))


def voc(body, labels="cat\ndog", encoding="utf-8", image="a (2).jpg"):
    put(*{"a (2).jpg"} & {image})
    write_xml("my xml/a (2).xml", body, encoding)
    Path("list.txt").write_text(f"{image} my xml\\a (2).xml\r\n")
    Path("labels.txt").write_text(labels, "utf-8")
    named = "gbk" if encoding == "gbk" else None
    return pdx.datasets.VOCDetection(".", "list.txt", "labels.txt", CHAIN, encoding=named)


def boxes(dataset):
    return [record["bbox"] for record in dataset.to_coco()["annotations"]]


@pytest.mark.parametrize(
    ("body", "expected", "notice"),
    [
        (SIZE + thing(), [[10, 5, 20, 20]], ""),
        (thing(extra="<difficult/>"), [[10, 5, 20, 20]], ""),
        (SIZE.replace("60", "0") + thing(), [[10, 5, 20, 20]], ""),
        (SIZE.replace("60", "20") + thing(), [[10, 5, 20, 20]], "20x40, and the image is 60x40"),
        (thing().upper().replace("CAT", " cat\n"), [[10, 5, 20, 20]], ""),
        (thing(extra=thing("hand").replace("object", "part")), [[10, 5, 20, 20]], ""),
        (thing(box=(10.5, 5, 29, 24)), [[10.5, 5, 19.5, 20]], ""),
        (thing(box=(29, 24, 10, 5)), [[10, 5, 20, 20]], "Sorted"),
        (thing(box=(-9, 5, 99, 24)), [[0, 5, 60, 20]], "Clipped"),
        (
            thing(box=(7, 7, 7, 7)) + thing(box=(70, 5, 90, 9)) + thing(),
            [[10, 5, 20, 20]],
            "Dropped",
        ),
        ("", [], ""),
    ],
)
def test_voc_as_people_save_it(body, expected, notice, capsys):
    dataset = voc(body)
    said = capsys.readouterr().err
    assert boxes(dataset) == expected and len(dataset) == 1
    assert (notice in said and "a (2).xml" in said) if notice else not said


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
def test_encodings(encoding):
    assert voc(thing("狗"), "猫\n狗", encoding).targets(0)["instances"].classes.tolist() == [1]
    Path("c.json").write_bytes(
        json.dumps(coco(names={3: "狗"}), ensure_ascii=False).encode(encoding)
    )
    assert pdx.datasets.CocoDetection(".", "c.json", CHAIN, encoding=encoding).labels == ["狗"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (thing("dogs"), "class 'dogs'.*Did you mean 'dog'"),
        (thing(box=("1,5", 2, 3, 4)), "four numbers"),
        (thing(box=("nan", 2, 3, 4)), "four numbers"),
        (f"<objects>{thing()}</objects>", "not Pascal VOC"),
        ("<object>", "not valid XML"),
        ('<!ENTITY a "b">', "entities"),
    ],
)
def test_bad_voc(body, words):
    with pytest.raises(DataError, match=rf"a \(2\)\.xml.*{words}"):
        voc(body)


def test_a_line_that_splits_two_ways_is_named():
    put("a.png", "a.png b.png")
    for name in ("b.png c.xml", "c.xml"):
        write_xml(name, thing())
    Path("list.txt").write_text("a.png b.png c.xml")
    Path("labels.txt").write_text("cat")
    with pytest.raises(DataError, match=r"list\.txt, line 1"):
        pdx.datasets.VOCDetection(".", "list.txt", "labels.txt", CHAIN)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_without_the_exif_rotation_are_turned(orientation):
    pixels, exif = np.zeros((40, 60, 3), np.uint8), Image.Exif()
    pixels[5:25, 10:24], exif[0x0112] = 255, orientation
    Image.fromarray(pixels).save("turned.jpg", exif=exif, quality=100)
    dataset = voc(SIZE + thing(box=(10, 5, 23, 24)), image="turned.jpg")
    bright = (read_image("turned.jpg")[..., 0] > 127).astype(np.uint8)
    assert boxes(dataset) == [list(cv2.boundingRect(bright))]


def coco(names=None, file="a.jpg", **changes):
    put(file.replace("\\", "/"))
    names = names or {1: "cat", 7: "dog"}
    return {
        "images": [{"id": 42, "file_name": file, "width": 60, "height": 40}],
        "categories": [
            {"id": number, "name": name, "supercategory": "pet"} for number, name in names.items()
        ],
        "annotations": [
            {"id": 0, "image_id": 42, "category_id": number, "bbox": [1, 2, 9, 8], **changes}
            for number in names
        ],
    }


def coco_set(content):
    Path("c.json").write_text(json.dumps(content))
    return pdx.datasets.CocoDetection(".", "c.json", CHAIN)


def test_coco_classes_match_by_name_and_keep_their_files_ids():
    train, val = coco_set(coco()), coco_set(coco({0: "dog", 1: "cat"}, "sub\\b.jpg"))
    matched = val.with_labels(train.labels)
    assert matched.targets(0)["instances"].classes.tolist() == [1, 0]
    assert (matched.category_ids, matched.image_ids()) == ([1, 0], [42])
    assert matched.to_coco()["categories"][0] == {"id": 1, "name": "cat", "supercategory": "pet"}
    assert len(train.coco_gt.getAnnIds(imgIds=[42])) == 2
    with pytest.raises(DataError, match="class 'dog'"):
        val.with_labels(["cat"])


def test_a_coco_box_can_come_from_its_polygon():
    dataset = coco_set(
        coco({1: "cat"}, bbox=[], segmentation=[[5, 5, 20, 6, 9, 30]], image_id="42")
    )
    assert boxes(dataset) == [[5, 5, 15, 25]]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"iscrowd": 1}, "Every box.*iscrowd"),
        ({"bbox": [0.1, 0.2, 0.5, 0.5]}, "shares from 0 to 1"),
        ({"names": {1: None}}, "category 1 has no name"),
        ({"category_id": 9}, "category_id 9"),
        ({"image_id": 9}, "image ids that it lacks"),
        ({"bbox": [1, 2, 3]}, "four numbers"),
        ({"image_id": None}, "not valid COCO"),
    ],
)
def test_bad_coco(changes, words):
    with pytest.raises(DataError, match=words):
        coco_set(coco(**changes)).check_trainable()


def test_negative_samples(scenes):
    dataset = scene_set(scenes, "val")
    put("empty/a.png", "empty/b.png")
    dataset.add_negative_samples("empty")
    assert len(dataset) == len(set(dataset.image_ids())) == 7
    assert len(dataset.targets(6)["instances"]) == 0


@pytest.mark.parametrize(
    ("images", "annotations"),
    [("{split}", "{split}"), ("images/{split}", "labels/{split}"), ("{split}/img", "{split}/ann")],
)
def test_voc_in_split_folders(images, annotations, capsys):
    for split, name in (("train", "cat"), ("train", "dog"), ("valid", "dog")):
        put(f"data/{images.format(split=split)}/{name}.JPG")
        body = f"<filename>69.jpg</filename>{thing(name)}"
        write_xml(f"data/{annotations.format(split=split)}/{name}.xml", body)
    found = read_folder("data")
    assert (found.kind, found.labels) == (LabelKind.OBJECTS, ["cat", "dog"])
    assert len(found.splits["train"]) == 2 and "valid" in found.splits["val"][0][0].parts
    assert "name another image" in capsys.readouterr().err


def test_voc_with_image_sets_or_no_split(scenes):
    data = shutil.copytree(scenes, Path("data"), ignore=shutil.ignore_patterns("*.txt"))
    drawn = read_folder(data).with_val_split(0).splits
    assert len(drawn["train"]) + len(drawn["val"]) == 13 and 2 <= len(drawn["val"]) <= 5
    (data / "ImageSets/Main").mkdir(parents=True)
    (data / "ImageSets/Main/train.txt").write_text("train_000\ntrain_002\n")
    (data / "ImageSets/Main/val.txt").write_text("val_001\n")
    assert {split: len(part) for split, part in read_folder(data).splits.items()} == {
        "train": 2,
        "val": 1,
    }


@pytest.mark.parametrize(
    ("images", "file"),
    [("{}2017", "annotations/instances_{}2017.json"), ("{}", "{}/_annotations.coco.json")],
)
def test_coco_folders(images, file):
    for split in ("train", "val"):
        put(f"data/{images.format(split)}/a.jpg")
        target = Path("data", file.format(split))
        target.parent.mkdir(exist_ok=True)
        target.write_text(json.dumps(coco()))
    found = read_folder("data")
    assert all(part[0][0].parent.name.startswith(split) for split, part in found.splits.items())
    assert (found.layout, sorted(found.splits)) == ("COCO", ["train", "val"])


@pytest.mark.parametrize(
    ("name", "counts"),
    [("bccd_det", [225, 66, 939]), ("cards_det", [216, 64]), ("boards_ins", [150, 45])],
)
def test_real_folders(name, counts, reference):
    splits = read_folder(reference / "data" / name).splits
    found = [
        len(splits["train"]),
        len(splits["val"]),
        sum(len(a.objects) for _, a in splits["val"]),
    ]
    assert found[: len(counts)] == counts


def test_anchors_find_the_sizes():
    sizes = [(4, 4)] * 30 + [(10, 20)] * 5 + [(50, 30)] * 2
    dataset = voc("".join(thing(box=(0, 0, w - 1, h - 1)) for w, h in sizes))
    assert pdx.det.cluster_anchors(dataset, 3, 120) == [[8, 8], [20, 40], [100, 60]]
    assert pdx.det.cluster_anchors(dataset, 3, [60, 80])[0] == [4, 8]


def test_pasted_objects_are_where_their_boxes_say():
    square = {"polygon": [[2, 2], [13, 2], [13, 9], [2, 9]], "category": "a<b"}
    template = {"image": np.full((20, 20, 3), 255, np.uint8), "annos": [square]}
    taken = [{"bbox": [0, 0, 29, 39], "category": "cat"}]
    put("ground.png")
    photo, _ = pdx.det.paste_objects([template], {"image": "ground.png", "annos": taken}, "out")
    ((_, annotation),) = read_folder("out").splits["train"]
    x, y, width, height = cv2.boundingRect((read_image(photo)[..., 0] > 60).astype(np.uint8))
    assert [item[:2] for item in annotation.objects] == [
        ("cat", (0, 0, 30, 40)),
        ("a<b", (x, y, x + width, y + height)),
    ]
    assert x >= 30 and (width, height) == (12, 8)
