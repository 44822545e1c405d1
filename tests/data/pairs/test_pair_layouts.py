"""Folders of pairs as people and public datasets name them, and folders that only look so."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import paddlekit as pdx
from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.errors import DataError

COUNT = 4
XML = (
    "<annotation><object><name>gap</name><bndbox><xmin>4</xmin><ymin>4</ymin><xmax>19</xmax>"
    "<ymax>19</ymax></bndbox></object></annotation>"
)


def scene(seed, brightness=0):
    coarse = np.random.default_rng(seed).integers(20, 200, (8, 8, 3), np.uint8)
    return cv2.resize(coarse, (32, 32)) + np.uint8(brightness)


def put(name, content):
    path = Path("data", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        cv2.imwrite(str(path), content)


def write(*patterns, labels=(), start=0, same_scene=True):
    """Writes each pattern for COUNT scenes. The `labels` are masks, or go by their endings."""
    mask = np.zeros((32, 32), np.uint8)
    mask[4:20, 4:20] = 255
    texts = {".xml": XML, ".txt": "0 0.375 0.375 0.5 0.5\n"}
    for n in range(start, start + COUNT):
        for place, pattern in enumerate(patterns):
            put(pattern.format(n), scene(n if same_scene else [n, place], 9 * place))
        for pattern in labels:
            put(pattern.format(n), texts.get(pattern[-4:], mask))


def images(found, split=None):
    def name(image):
        is_pair = isinstance(image, tuple)
        return tuple(map(name, image)) if is_pair else image.relative_to("data").as_posix()

    return sorted(name(image) for image, _ in (found.splits[split] if split else found.entries))


def expected(first, second, start=0):
    return [(first.format(n), second.format(n)) for n in range(start, start + COUNT)]


LAYOUTS = [
    "time1/{}.png time2/{}.png label/{}.png",
    "train/A/train_{}.png train/B/train_{}.png train/label/train_{}.png",
    "A/{}.jpg B/{}.jpg OUT/{}.png",
    "Image1/{}.png Image2/{}.png label/{}.png",
    "2012/{}.tif 2016/{}.tif change_label/{}.tif",
    "2012/2012_{}.tif 2016/2016_{}.tif change_label/{}.tif",
    "preimg/{}.png postimg/{}.png roads/{}.png",
    "A/{}.png B/{}.png reference/{}.png",
    "OLD/{}.png NEW/{}.png masks/{}.png",
    "t1/t{}.png t2/t{}.png gt/t{}.png",
    "pre/x{}_pre.png post/x{}_post.png masks/x{}.png",
    "x{}_BEFORE.jpg x{}_After.png x{}_mask.png",
    "images/pre_{}.png images/post_{}.png masks/{}.png",
    "images/tile{}Before.png images/tile{}After.png masks/tile{}.png",
    "images/img_{}_t1.png images/img_{}_t2.png masks/img_{}_t1.png",
    "images/00{}a.png images/00{}b.png masks/00{}.png",
    "site{}/before.png site{}/after.png site{}/mask.png",
    "Images/c{}/pair/img1.png Images/c{}/pair/img2.png Labels/c{}/cm/cm.png",
    "ref/{}.png test/{}.png masks/{}.png",
    "golden/{}.png sample/{}.png Annotations/{}.xml",
    "Template/{}.png Test/{}.png Test/{}.xml",
    "images/b{}_temp.jpg images/b{}_test.jpg labels/b{}_test.txt",
    "images/b{}_temp.jpg images/b{}_test.jpg labels/b{}.txt",
    "before/{}.png after/{}.png before/{}.xml",
    "reference/{}.png images/{}.png labels/{}.txt",
    "images/b{}_ref.png images/b{}.png labels/b{}.txt",
    "templates/0{}.png images/0{}_short_1.png labels/0{}_short_1.txt",
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_its_pairs_in_order(layout):
    first, second, label = layout.split()
    write(first, second, labels=[label])
    found = read_folder("data")
    assert list(found.splits) == ["train"] and images(found) == expected(first, second)
    assert found.kind is (LabelKind.OBJECTS if label[-3:] in "xml txt" else LabelKind.LABEL_MAP)
    checked = pdx.check("data")
    assert "pairs of images (" in str(checked) and "Not using" not in str(checked)
    assert not checked.errors


def test_check_says_which_image_is_first():
    write("x{}_temp.png", "x{}_test.png", labels=["x{}_test.xml"])
    assert "pairs of images (temp, then test)" in str(pdx.check("data"))


def test_test_is_a_split_and_a_half_in_one_folder():
    for start, split in ((0, "train"), (4, "test")):
        write(f"{split}/ref/{{}}.png", f"{split}/test/{{}}.png", start=start)
        write(labels=[f"{split}/test/{{}}.xml"], start=start)
    found = read_folder("data")
    assert images(found, "train") == expected("train/ref/{}.png", "train/test/{}.png")
    assert images(found, "test") == expected("test/ref/{}.png", "test/test/{}.png", 4)


def test_one_folder_of_references_serves_every_split():
    for start, split in ((0, "train"), (4, "test")):
        write("ref/{}.png", f"{split}/{{}}.png", labels=[f"{split}/{{}}.xml"], start=start)
    found = read_folder("data")
    assert images(found, "train") == expected("ref/{}.png", "train/{}.png")
    assert images(found, "test") == expected("ref/{}.png", "test/{}.png", 4)


def test_lists_in_a_folder_split_pairs():
    write("A/{}.png", "B/{}.png", labels=["label/{}.png"])
    put("list/train.txt", "0.png\n1.png\n2.png\n")
    put("list/val.txt", "3.png\n")
    assert images(read_folder("data"), "val") == [("A/3.png", "B/3.png")]


def test_xbd_learns_the_damage_after_the_disaster():
    first, second = (f"images/fire_000{{}}_{word}_disaster.png" for word in ("pre", "post"))
    write(
        first,
        second,
        labels=[n.replace("images", "targets")[:-4] + "_target.png" for n in (first, second)],
    )
    found = read_folder("data")
    assert images(found) == expected(first, second)
    assert all("post_disaster" in mask.path.name for _, mask in found.entries)


def test_deeppcb_is_read_as_published():
    first, second = (f"PCBData/group41/41/4100{{}}_{word}.jpg" for word in ("temp", "test"))
    write(first, second)
    lines = [f"group41/41/4100{n}.jpg group41/41_not/4100{n}.txt\n" for n in range(COUNT)]
    for n in range(COUNT):
        put(f"PCBData/group41/41_not/4100{n}.txt", "4 6 20 22 3\n")
    put("PCBData/trainval.txt", "".join(lines[:3]))
    put("PCBData/test.txt", lines[3])
    found = read_folder("data")
    assert images(found, "train") + images(found, "test") == expected(first, second)
    assert found.entries[0][1].objects[0][:2] == ("mousebite", (4, 6, 20, 22))
    assert "Not using" not in str(pdx.check("data"))


def test_oscd_takes_its_colour_images_and_not_its_bands():
    bands = [f"Images/c{{}}/imgs_{n}_rect/B0{band}.tif" for n in (1, 2) for band in range(1, 9)]
    pair = "Images/c{}/pair/img1.png", "Images/c{}/pair/img2.png"
    write(*pair, *bands, labels=["Train Labels/c{}/cm/cm.png", "Train Labels/c{}/cm/c-cm.tif"])
    assert images(read_folder("data")) == expected(*pair)


@pytest.mark.parametrize("named", ["pre/{}.png", "post/{}.png", "{}.png"])
def test_a_coco_file_may_name_either_half(named):
    write("pre/{}.png", "post/{}.png")
    coco = {
        "images": [{"id": n, "file_name": named.format(n)} for n in range(COUNT)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": 1, "bbox": [4, 4, 9, 9]} for n in range(COUNT)
        ],
        "categories": [{"id": 1, "name": "new"}],
    }
    put("annotations.json", json.dumps(coco))
    assert images(read_folder("data")) == expected("pre/{}.png", "post/{}.png")


def test_references_with_empty_label_files_are_still_references():
    write("images/b{}_temp.png", "images/b{}_test.png", labels=["labels/b{}_test.txt"])
    for n in range(COUNT):
        put(f"labels/b{n}_temp.txt", "")
    found = read_folder("data")
    assert images(found) == expected("images/b{}_temp.png", "images/b{}_test.png")
    assert all(len(annotation.objects) == 1 for _, annotation in found.entries)


def test_a_table_gives_each_pair_its_class():
    write("before/{}.png", "after/{}.png")
    rows = (f"after/{n}.png,{'changed' if n % 2 else 'same'}\n" for n in range(COUNT))
    put("labels.csv", "image,label\n" + "".join(rows))
    found = read_folder("data", format="table")
    assert images(found) == expected("before/{}.png", "after/{}.png")
    assert [found.labels[number] for _, number in found.entries] == ["same", "changed"] * 2


def write_parts(folder="images"):
    for n in range(10):
        put(f"{folder}/b{n + 5}.png", scene(0, n))
        put(f"{folder}/b{n + 5}.xml", XML)


@pytest.mark.parametrize("reference", ["golden.png", "images/Reference.png", "template/board.png"])
def test_one_reference_serves_all_parts(reference):
    write_parts()
    put(reference, scene(0))
    found = read_folder("data")
    assert images(found) == sorted((reference, f"images/b{n}.png") for n in range(5, 15))
    assert "shared reference" in found.layout
    assert 0 < len(found.with_val_split(0).splits["val"]) < 5


def test_each_product_has_its_own_reference():
    for product in "xy":
        write_parts(product)
        put(f"{product}/golden.png", scene(0))
    assert {(first, second[0]) for first, second in images(read_folder("data"))} == {
        ("x/golden.png", "x"),
        ("y/golden.png", "y"),
    }


def test_pairs_in_class_folders_have_one_class():
    write("ok/{}_ref.png", "ok/{}_test.png")
    write("ng/{}_ref.png", "ng/{}_test.png", start=4)
    found = read_folder("data")
    assert found.labels == ["ng", "ok"] and all(len(pair) == 2 for pair in images(found))


def test_classes_named_before_and_after_stay_classes():
    write("before/{}.png", "after/{}.png", same_scene=False)
    assert read_folder("data").labels == ["after", "before"]


def test_a_class_named_template_and_a_test_split_are_no_pairs():
    names = [
        f"{split}/{name}/{{}}.png" for split in ("train", "test") for name in ("template", "sample")
    ]
    write(*names, same_scene=False)
    found = read_folder("data")
    assert found.labels == ["sample", "template"] and len(found.splits["test"]) == 2 * COUNT


def test_a_series_and_reference_masks_are_no_pairs():
    write("images/img{}.png", labels=["labels/img{}.txt"])
    assert images(read_folder("data")) == [f"images/img{n}.png" for n in range(COUNT)]
    shutil.rmtree("data")
    write("images/{}.png", labels=["reference/{}.png"])
    assert images(read_folder("data", LabelKind.LABEL_MAP)) == [
        f"images/{n}.png" for n in range(COUNT)
    ]


def test_unlabelled_pairs_stop_with_both_readings():
    write("before/{}.png", "after/{}.png")
    with pytest.raises(
        DataError, match=r"pairs of images \(before, then after\).*--format folders"
    ):
        read_folder("data")
    assert read_folder("data", format="folders").labels == ["after", "before"]


def test_two_views_in_class_folders_stop_until_the_user_decides():
    write("cat/{}_a.png", "cat/{}_b.png")
    write("dog/{}_a.png", "dog/{}_b.png", start=4)
    with pytest.raises(DataError, match="--pairs or --no-pairs"):
        read_folder("data")
    for pairs, count in ((True, 8), (False, 16)):
        assert len(read_folder("data", context=ReadContext(pairs=pairs)).entries) == count


@pytest.mark.parametrize(("gone", "left"), [("pre/2.png", "post"), ("post/2.png", "pre")])
def test_a_missing_partner_is_named(gone, left):
    write("pre/{}.png", "post/{}.png", labels=["label/{}.png"])
    Path("data", gone).unlink()
    with pytest.raises(DataError, match=rf"{left}.2\.png has no partner"):
        read_folder("data")
    assert len(pdx.check("data").errors) == 1


def test_another_size_is_named():
    write("b{}_temp.png", "b{}_test.png", labels=["b{}_test.xml"])
    put("b1_temp.png", cv2.resize(scene(1), (40, 32)))
    with pytest.raises(DataError, match=r"b1_temp\.png is 40x32, and .*b1_test\.png is 32x32"):
        read_folder("data")


def test_anomaly_detection_refuses_pairs_by_name():
    write("train/good/{}_ref.png", "train/good/{}_test.png")
    with pytest.raises(DataError, match=r"pairs of images \(ref, then test\)"):
        read_folder("data", LabelKind.CONDITION)


@pytest.mark.parametrize("label", ["labels/b{}_test.txt", "labels/b{}.xml", "masks/b{}.png"])
def test_split_keeps_the_pairs(label):
    write("images/b{}_temp.png", "images/b{}_test.png", labels=[label])
    pdx.tools.split_folder("data", val=0.25)
    found = read_folder("data")
    assert images(found) == expected("images/b{}_temp.png", "images/b{}_test.png")
    assert len(found.splits["val"]) == 1
