"""Every reader, on small files of our own and on the real exports of the tools."""

import copy
import json
import random
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from data_support import EXPECTED, FILES, boxes, copied, masks, one_image, photo, write
from PIL import Image

import paddlekit as pdx
from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import DecodeOptions, read_image, size_and_orientation
from paddlekit.structures.rle import RLE


@pytest.fixture
def real(reference, tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "home"))
    return reference / "data/formats"


def blank(path, width, height):
    if not Path(path).exists():
        write(path, cv2.imencode(".jpg", np.zeros((height, width), "u1"))[1].tobytes())


def assert_close(found, expected, within):
    assert found.keys() == expected.keys()
    for name, objects in expected.items():
        assert [o[0] for o in found[name]] == [o[0] for o in objects]
        for ours, theirs in zip(found[name], objects, strict=True):
            assert ours[1:] == pytest.approx(theirs[1:], abs=within)


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("folders", [("", ""), ("images", "labels"), ("val/images", "val/labels")])
def test_each_format_is_recognised_among_litter(format, folders):
    source = one_image(format, "data", *folders)
    for name in ("._" + source.name, "~$" + source.name, source.name + "~", "Thumbs.db"):
        write(source.with_name(name), b"\0\5\x16\7")
    for folder in ("__MACOSX", "$RECYCLE.BIN", ".ipynb_checkpoints"):
        one_image(format, f"data/{folder}")
    write("data/README.txt", "Made by 2 of us")
    write("data/settings.json", "{not json")
    found = read_folder("data")
    assert (found.format, found.labels) == (format, ["cat", "dog"])
    assert list(found.splits) == ["val" if "val" in folders[0] else "train"]
    assert boxes("data") == EXPECTED


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_names_in_any_encoding(format, encoding):
    one_image(format)
    for path in Path("data").glob("*.[xjt]*"):
        text = path.read_text("utf-8").replace("cat<", "猫<").replace('"cat"', '"猫"')
        text = text.replace("dog", "狗")
        path.write_bytes(text.replace("cat\n", "猫\n").replace("\n", " \r\n").encode(encoding))
    context = ReadContext("gbk" if encoding == "gbk" else None)
    assert {item[0] for item in boxes("data", context=context)["a"]} == {"猫", "狗"}


def mutated(content, rng):
    """One value, at any depth, is dropped or made something else."""
    content = parent = copy.deepcopy(content)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.8):
            break
        parent = parent[key]
    wrong = [
        None,
        "",
        "x",
        -1,
        1e300,
        10**400,
        float("nan"),
        True,
        [],
        {},
        [[]],
        [1],
        "\ud800",
        "\0",
    ]
    parent[key] = rng.choice(wrong)
    if rng.random() < 0.2:
        del parent[key]
    return content


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("format", [*FILES, "data.yaml"])
def test_fuzzed_files_end_in_our_errors(format):
    rng, source, refused = random.Random(0), one_image(format.replace("data.yaml", "yolo")), 0
    if format == "data.yaml":
        source, content = (
            Path("data/data.yaml"),
            {"train": ["."], "nc": 2, "names": {0: "a", 1: "b"}},
        )
    else:
        content = FILES[format][1]
    for _ in range(200):
        text = content if isinstance(content, str) else json.dumps(mutated(content, rng))
        if isinstance(content, str) or rng.random() < 0.2:
            start, end = rng.choice([m.span() for m in re.finditer(r"\w+|\W", text)])
            text = (
                text[:start]
                + rng.choice(["", "nan", "-1", "1e999", "9" * 30, "<", "&"])
                + text[end:]
            )
        write(source, text)
        try:
            found = read_folder("data", rng.choice([None, LabelKind.LABEL_MAP]))
            assert all(
                np.isfinite(o.box).all()
                for _, t in found.entries
                for o in getattr(t, "objects", ())
            )
        except DataError as error:
            assert "data" in str(error)
            refused += 1
    assert 10 < refused < 200


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.txt", "0 30 40 40 40", "not pixels"),
        ("a.txt", "0 .3 .5 .4 .5 -0.9", "line 1: expected"),
        ("a.txt", "2 .3 .5 .4 .5", "class id 2 is past the last"),
        ("data.yaml", "names: [a, b]\nnc: 3", "nc is not 2"),
        ("data.yaml", "names: {1: a, 2: b}", "from 0 without gaps"),
        ("data.yaml", "names: " + "[" * 5000, "nests over 32"),
        ("data.yaml", "names: &a [*a]", "aliases expand"),
        ("data.yaml", "names: !!python/object/apply:os.mkdir [made]", "class id 1 is past"),
        ("old/classes.txt", "dog\ncat", "list other classes"),
    ],
)
def test_wrong_yolo(name, content, reason):
    one_image("yolo")
    write(f"data/{name}", content)
    with pytest.raises(DataError, match=reason):
        read_folder("data")
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotations>&b;</annotations>', "entities"),
        ("<annotations>" + "<a>" * 100_000, "nests over 32"),
        ("<annotations><track/></annotations>", "CVAT for images"),
        ('<annotations><image name="b.png"/></annotations>', "can't be found: b.png"),
    ],
    ids=range(4),
)
def test_wrong_cvat(content, reason):
    write(one_image("cvat"), content)
    with pytest.raises(DataError, match=reason):
        read_folder("data")


def test_a_shape_of_an_unknown_kind_is_never_dropped():
    source = one_image("labelme")
    write(source, source.read_text("utf-8").replace("rectangle", " RECTANGLE"))
    assert boxes("data") == EXPECTED
    write(source, source.read_text("utf-8").replace("RECTANGLE", "cuboid"))
    with pytest.raises(DataError, match="'cuboid' is no shape that we know"):
        read_folder("data")


def test_an_image_past_the_limit_is_refused_from_its_header():
    one_image("yolo")
    Path("data/a.png").unlink()
    data = cv2.imencode(".jpg", np.zeros((8, 8), "u1"))[1].tobytes()
    write("data/a.jpg", data.replace(b"\x08\0\x08\0\x08", b"\x08\xf0\0\xf0\0", 1))
    with pytest.raises(DataError, match=r"a\.jpg .*over the limit"):
        read_folder("data")


def test_data_yaml_decides_the_splits_and_keeps_names_as_text(capsys):
    for name in ("one/a", "two/b", "two/c", "three/d"):
        photo(f"data/images/{name}.png")
        write(f"data/labels/{name}.txt", "1 .5 .5 .2 .2 .1 .1 2")
    Path("data/labels/two/c.txt").unlink()
    write("data/held.txt", "./images/three/d.png")
    write(
        "data/data.yaml",
        "path: /elsewhere\ntrain: [C:\\me\\Images\\one, ../images/two]\nval: held.txt\ntest:\n"
        "kpt_shape: [1, 3]\nnames:\n  0: no\n  1: 010",
    )
    found = read_folder("data")
    stems = {split: [image.stem for image, _ in part] for split, part in found.splits.items()}
    assert found.labels == ["no", "010"] and stems == {"train": ["a", "b", "c"], "val": ["d"]}
    assert boxes("data")["c"] == [] and "c.png" in capsys.readouterr().err


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_data_yaml_with_other_line_ends(end):
    one_image("yolo")
    write("data/data.yaml", end.join(["train: .", "names:", "  - x", "  - y"]))
    assert read_folder("data").labels == ["x", "y"]


def test_names_in_another_case_of_letters():
    one_image("voc", "data", "JPEGImages", "Annotations")
    write("data/train_list.txt", "jpegimages\\A.PNG annotations\\A.xml")
    assert list(boxes("data").values()) == list(EXPECTED.values())


def test_two_formats_name_the_option(capsys):
    one_image("voc")
    write("data/a.txt", "0 .5 .5 .2 .2")
    assert boxes("data") == EXPECTED
    assert "as voc or as yolo. Using voc; --format decides" in capsys.readouterr().err
    assert boxes("data", format="yolo") == {"a": [("0", 40, 32, 60, 48)]}
    with pytest.raises(DataError, match=r"no annotations in the format coco\. It has voc, yolo"):
        read_folder("data", format="coco")


def test_class_folders_stay_so_with_captions_and_other_files(capsys):
    for name in ("cat/a", "dog/b"):
        photo(f"data/{name}.png")
        write(f"data/{name}.txt", "1 animal on 2 chairs")
        write(f"data/{name}.png.json", {"title": "a photo"})
    assert read_folder("data").format == "folders"
    write("data/cat/a.json", FILES["labelme"][1])
    write("data/dog/b.json", FILES["labelme"][1])
    assert read_folder("data", LabelKind.CLASS).labels == ["cat", "dog"]
    assert read_folder("data").format == "labelme" and "--format folders" in capsys.readouterr().err


def test_a_file_that_names_another_image_goes_with_its_own(capsys):
    photo("data/69.jpg")
    photo("data/70.jpg")
    write("data/70.json", {**FILES["labelme"][1], "imagePath": "69.jpg"})
    assert boxes("data") == {"70": EXPECTED["a"]}
    assert re.search(r"name another image.*70\.json", capsys.readouterr().err)


def test_cvat_masks_groups_turns_and_subsets():
    photo("data/a.png")
    write(
        "data/annotations.xml",
        '<annotations><image name="a.png" subset="Validation">'
        '<mask label="m" rle="1, 2, 3" left="5" top="6" width="3" height="2" group_id="4"/>'
        '<box label="m" xtl="20" ytl="20" xbr="22" ybr="21" group_id="4"/>'
        '<box label="t" xtl="30" ytl="40" xbr="70" ybr="50" rotation="90"/>'
        '<points label="p" points="1,1"/></image></annotations>',
    )
    assert boxes("data") == {"a": [("m", 6, 6, 22, 21), ("t", 45, 25, 55, 65)]}
    ((_, annotation),) = read_folder("data").splits["val"]
    assert np.argwhere(masks(annotation)[0]).tolist() == [[6, 6], [6, 7], [20, 20], [20, 21]]


def test_load_draws_the_split_that_training_does(scenes):
    root = copied(scenes)
    for path in root.glob("*_list.txt"):
        path.unlink()
    whole, train, val = (pdx.datasets.load(root, split) for split in (None, "train", "val"))
    names = [{entry[0] for entry in part.file_list} for part in (whole, train, val)]
    assert names[1] | names[2] == names[0] and not names[1] & names[2]
    assert names[2] == {str(p) for p, _ in read_folder(root).with_val_split(0).splits["val"]}
    with pytest.raises(DataError, match="no test split"):
        pdx.datasets.load(root, "test")


def test_labelme_gives_what_its_converters_give(real):
    root = real / "labelme"
    shutil.copytree(root / "expected/bbox_voc", "voc")
    copied(root / "bbox_detection", "voc/images")
    # VOC's far corner is a pixel, and LabelMe's converter doesn't shift it.
    assert_close(boxes(root / "bbox_detection"), boxes("voc", format="voc"), 1.02)

    copied(root / "instance_segmentation", "coco")
    shutil.copyfile(root / "expected/instance_coco.json", "coco/all.json")
    theirs = {image.stem: found for image, found in read_folder("coco", format="coco").entries}
    for image, ours in read_folder(root / "instance_segmentation").entries:
        assert [o.name for o in ours.objects] == [o.name for o in theirs[image.stem].objects]
        assert all(map(np.array_equal, masks(ours), masks(theirs[image.stem])))

    assert len(pdx.datasets.load(root / "instance_segmentation", "val")) == 1
    maps = pdx.datasets.load(root / "semantic_segmentation", task="seg")
    assert len(maps) == 3 and maps.labels[:2] == ["_background_", "aeroplane"]
    for image, _ in maps.file_list:
        expected = np.array(Image.open(root / f"expected/semantic_png/{Path(image).stem}.png"))
        assert (maps.label_map(image) == expected).mean() > 0.998  # Pillow's versions round apart


def test_labelme_flags_embedded_images_and_all_shapes(real, capsys):
    tagged = read_folder(real / "labelme/classification")
    assert [tagged.labels[number] for _, number in tagged.entries] == ["cat", "dog"]
    ((image, annotation),) = read_folder(real / "labelme/embedded_image").entries
    assert read_image(image).shape == (907, 1210, 3) and annotation.objects[0].name == "shelf"
    ((_, annotation),) = read_folder(real / "labelme/primitives").entries
    names = [item.name for item in annotation.objects]
    assert names == ["rectangle", "circle", "rectangle", "polygon", "octagon"]
    x1, y1, x2, y2 = annotation.objects[-1].box
    assert 0.7 < RLE.of_coco(annotation.objects[-1].segmentation).area / (x2 - x1) / (y2 - y1) < 0.9
    assert "'linestrip', which has no area" in capsys.readouterr().err


def test_cvat_agrees_with_its_other_exports(real):
    root = copied(real / "cvat_voc100")
    for record in json.loads((root / "coco/instances_default.json").read_text("utf-8"))["images"]:
        blank(root / "images" / record["file_name"], record["width"], record["height"])
    found = boxes(root, format="cvat")
    assert len(found) == 100
    assert_close(found, boxes(root, format="coco"), 0.011)
    for format, within in (("yolo", 0.011), ("voc", 1.01)):
        others = {name: objects for name, objects in boxes(root, format=format).items() if objects}
        assert len(others) == 5
        assert_close({name: found[name] for name in others}, others, within)


@pytest.mark.parametrize("name", ["data", "data_obb", "data_polygons"])
def test_label_studio(name, real):
    tasks = json.loads((real / f"label_studio/{name}.json").read_text("utf-8"))
    write("data/export.json", tasks)
    for task in tasks:
        size = task["annotations"][0]["result"][0]
        blank(f"data/{task['data']['image']}.jpg", size["original_width"], size["original_height"])
    (_, annotation), results = read_folder("data").entries[0], tasks[0]["annotations"]
    results = max(results, key=lambda done: done["updated_at"])["result"]
    assert len(annotation.objects) == len(results)
    for item, result in zip(annotation.objects, results, strict=True):
        value, scale = result["value"], np.array(annotation.size) / 100
        assert [item.name] == value[result["type"]]
        if "points" in value:
            assert item.segmentation[0] == pytest.approx((value["points"] * scale).ravel())
            continue
        corner, (width, height) = (
            scale * [value["x"], value["y"]],
            scale * [value["width"], value["height"]],
        )
        turn = cv2.getRotationMatrix2D(corner.tolist(), -value["rotation"], 1)
        corners = (
            np.c_[corner + np.array([[0, 0], [width, 0], [0, height], [width, height]]), [1] * 4]
            @ turn.T
        )
        assert item.box == pytest.approx([*corners.min(axis=0), *corners.max(axis=0)], abs=0.01)


def test_via(real):
    for version, name in (("v1", "unit_test_annotation2"), ("v2", "sherlock_ep01_tracks_FRCNN")):
        content = json.loads(
            (copied(real / "via" / version, version) / f"{name}.json").read_text("utf-8")
        )
        for record in content.values():
            blank(Path(version, record["filename"]), 1280, 720)
    found = boxes("v1")["test_pattern_qbist"]
    assert found[0] == ('ellipse "red"', 225, 164, 279, 216) and len(found) == 2
    assert len(read_folder("v1").entries[0][1].ignored) == 2  # the regions that have no class
    assert ("rectangle 'black'", 290, 208, 417, 321) in found
    faces = boxes("v2")
    assert len(faces) == len(content) and faces["00011384"] == [("object", 325, 113, 428, 245)]


@pytest.mark.parametrize("name", ["roboflow_coco_boxes/test", "roboflow_coco_polygons/valid"])
def test_roboflow_coco(name, real):
    folder = copied(real / name, f"data/{Path(name).name}")
    content = json.loads((folder / "_annotations.coco.json").read_text("utf-8"))
    for record in content["images"]:
        blank(folder / record["file_name"], record["width"], record["height"])
    objects = [item for _, found in read_folder("data").entries for item in found.objects]
    assert len(objects) == len(content["annotations"])
    x, y, width, height = content["annotations"][0]["bbox"]
    assert objects[0].box == pytest.approx([x, y, x + width, y + height], abs=1)


def test_roboflow_yolo(real):
    found = read_folder(real / "roboflow_yolo")
    assert {split: len(part) for split, part in found.splits.items()} == {
        "train": 6,
        "val": 3,
        "test": 2,
    }
    for _, annotation in found.entries:
        rows = [line.split() for line in annotation.source.read_text("utf-8").splitlines()]
        assert [o.name for o in annotation.objects] == [["cone", "cube"][int(r[0])] for r in rows]
        assert [bool(o.segmentation) for o in annotation.objects] == [len(r) > 5 for r in rows]


def test_exif_samples_and_pngsuite(real):
    paths = sorted((real / "exif_orientation").glob("*.jpg"))
    small = [cv2.resize(read_image(path), (20, 30), interpolation=cv2.INTER_AREA) for path in paths]
    assert {size_and_orientation(path)[0] for path in paths} == {(1200, 1800)} and len(paths) == 9
    assert max(cv2.absdiff(picture, small[1]).mean() for picture in small) < 3
    pictures = list((real / "pngsuite").glob("*.png"))
    assert len(pictures) == 161
    for path in pictures:
        assert read_image(path, DecodeOptions(3)).shape == (*size_and_orientation(path)[0][::-1], 3)
