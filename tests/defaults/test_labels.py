"""Labels as people leave them are read right with no option, or stop with both readings."""

import io
import itertools
import json
import tarfile
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from data_support import boxes, masks, photo, write
from discovery_support import build, photos, read, rows
from PIL import Image

import paddlekit as pdx
from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.data.labels.ignoring import with_ignored
from paddlekit.errors import DataError

BOX = "0 .5 .5 .4 .5"


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "cache"))


def labelled(format, objects, stated=(100, 80), size=(100, 80), root="data"):
    """Writes an image for each list of (class, box) in `objects`, and its labels in a format."""
    (width, height), names = stated, sorted({name for own in objects for name, _ in own})
    coco, cvat, table = [], "", "file,width,height,class,xmin,ymin,xmax,ymax\n"
    studio = []
    for n, own in enumerate(objects):
        photo(f"{root}/p{n}.png", size)
        voc, shapes, results, drawn = "", [], [], ""
        for name, (x1, y1, x2, y2) in own:
            corners = {"xmin": x1, "ymin": y1, "xmax": x2, "ymax": y2}
            sides = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners.items())
            voc += f"<object><name>{name}</name><bndbox>{sides}</bndbox></object>"
            ring = [[x1, y1], [x2, y1], [x1, y2]]
            shapes.append({"label": name, "points": ring})
            drawn += f'<polygon label="{name}" points="{x1},{y1};{x2},{y1};{x1},{y2}"/>'
            record = {"image_id": n, "category_id": names.index(name)}
            coco.append({**record, "segmentation": [np.ravel(ring).tolist()]})
            table += f'p{n}.png,{width},{height},"{name}",{x1},{y1},{x2},{y2}\n'
            value = {"points": (np.divide(ring, stated) * 100).tolist(), "polygonlabels": [name]}
            frame = {"original_width": width, "original_height": height}
            results.append({"type": "polygonlabels", "value": value, **frame})
        cvat += f'<image name="p{n}.png" width="{width}" height="{height}">{drawn}</image>'
        studio.append({"data": {"image": f"p{n}.png"}, "annotations": [{"result": results}]})
        if format == "voc":
            frame = f"<size><width>{width}</width><height>{height}</height></size>"
            write(f"{root}/p{n}.xml", f"<annotation>{frame}{voc}</annotation>")
        elif format == "labelme":
            write(
                f"{root}/p{n}.json", {"shapes": shapes, "imageWidth": width, "imageHeight": height}
            )
    images = [
        {"id": n, "file_name": f"p{n}.png", "width": width, "height": height}
        for n in range(len(objects))
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(names)]
    whole = {
        "coco": ("all.json", {"images": images, "annotations": coco, "categories": categories}),
        "cvat": ("annotations.xml", f"<annotations>{cvat}</annotations>"),
        "table": ("boxes.csv", table),
        "labelstudio": ("export.json", studio),
    }
    if format in whole:
        write(Path(root, whole[format][0]), whole[format][1])
    return Path(root)


FORMATS = ["voc", "coco", "labelme", "cvat", "table", "labelstudio"]
PARTS = [[("part", (20, 20, 60, 60))]] * 4


def first_box(root="data"):
    return pytest.approx(boxes(root)["p0"][0][1:], abs=1)  # VOC adds its last pixel


# Images that were resized after labelling.


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("scale", [2, 0.5])
def test_resized_after_labelling(format, scale, caplog):
    labelled(format, PARTS, size=(int(100 * scale), int(80 * scale)))
    assert first_box() == tuple(scale * side for side in (20, 20, 60, 60))
    assert "Scaled the shapes" in caplog.text and not read().said
    if format not in ("voc", "table"):
        assert masks(read().found.entries[0][1])[0].sum() == pytest.approx(800 * scale**2, rel=0.1)


def test_run_length_masks_are_scaled_too():
    shape = '<mask label="part" left="20" top="10" width="30" height="20" rle="0,600"/>'
    text = f'<annotations><image name="a.png" width="100" height="80">{shape}</image></annotations>'
    photo("data/a.png", (200, 160))
    write("data/annotations.xml", text)
    (mask,) = masks(read().found.entries[0][1])
    assert mask.sum() == 2400 and mask[20:60, 40:100].all()


@pytest.mark.parametrize("scale", [2, 0.5])
def test_label_maps_are_resized_to_their_images(scale):
    build({"masks/a{}.png": "mask"})
    for n in range(4):
        photo(f"data/images/a{n}.png", (int(100 * scale), int(80 * scale)))
    drawn = cv2.imread("data/masks/a0.png", 0)
    right = cv2.resize(drawn, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    assert (pdx.datasets.load("data", "all").truth(0) == right).mean() > 0.99


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("are_scaled", [False, True])
def test_the_boxes_show_whether_they_were_scaled_with_their_images(seed, are_scaled):
    rng = np.random.default_rng(seed)
    scale = (0.25, 0.5, 3)[seed % 3]
    starts = rng.uniform(0, 0.8, (4, 12, 2))
    drawn = np.concatenate([starts, starts + 0.2], axis=2) * (200, 160, 200, 160)
    objects = [
        [("a", box) for box in own] for own in (drawn * scale if are_scaled else drawn).tolist()
    ]
    labelled("labelme", objects, (200, 160), (int(200 * scale), int(160 * scale)))
    got = [[item.box for item in annotation.objects] for _, annotation in read().found.entries]
    assert np.allclose(got, drawn * scale)


@pytest.mark.parametrize(
    ("resized", "box"),
    [
        ("stretched", (40, 50, 120, 150)),
        ("padded", (40, 60, 120, 140)),
        ("cropped", (25, 50, 125, 150)),
        ("no", (20, 20, 60, 60)),
    ],
)
def test_another_shape_stops_and_convert_decides(resized, box):
    labelled("coco", PARTS, size=(200, 200))
    with pytest.raises(DataError, match=r"stretched, padded or cropped.*--resized"):
        read()
    pdx.tools.convert_folder("data", "copy", "coco", resized=resized)
    assert first_box("copy") == box


def test_one_image_of_another_shape_is_left_out():
    labelled("voc", PARTS * 3)
    photo("data/p3.png", (50, 80))
    got = read()
    assert got.sizes == {"train": 11} and "p3.png" in got.said


def test_sizes_in_place_of_far_corners_stop():
    labelled("voc", [[("part", (30 + n, 30, 20, 25))] for n in range(12)])
    with pytest.raises(DataError, match="all would as `left top width height`"):
        read()


def test_boxes_beyond_images_of_no_stated_size_stop():
    build({"images/a{}.png": None, "labelTxt/a{}.txt": "150 20 190 20 190 60 150 60 ship 0"})
    with pytest.raises(DataError, match="4 of 4 boxes lie mostly outside"):
        read()


@pytest.mark.parametrize("is_drawn_upright", [False, True])
def test_the_edges_show_how_masks_lie_on_upside_down_photos(is_drawn_upright):
    stored, exif = np.zeros((80, 100), np.uint8), Image.Exif()
    stored[10:30, 10:40], exif[0x0112] = 1, 3
    build(
        {
            "masks/a{}.png": cv2.imencode(
                ".png", stored[::-1, ::-1] if is_drawn_upright else stored
            )[1].tobytes()
        }
    )
    Path("data/images").mkdir()
    for n in range(4):
        Image.fromarray(stored * 150 + 40 + n).convert("RGB").save(
            f"data/images/a{n}.jpg", exif=exif
        )
    assert (pdx.datasets.load("data", "all").truth(0) == stored[::-1, ::-1]).all()


# Lists of classes.

BY_ID = {
    "yolo": {
        **photos("images/a{}.jpg", "images/b{}.jpg"),
        "labels/a{}.txt": BOX,
        "labels/b{}.txt": "1 .5 .5 .4 .5",
    },
    "lists": {**photos("x/a{}.jpg"), "train_list.txt": rows("", "x/a{}.jpg {}")},
    "multi-hot": {**photos("x/a{}.jpg"), "train_list.txt": rows("", "x/a{}.jpg\t{},1")},
    "table": {
        **photos("a{}.jpg"),
        "x.csv": rows("file,xmin,ymin,xmax,ymax,class", "a{}.jpg,5,5,30,30,{}"),
    },
    "masks": {"images/a{}.jpg": None, "masks/a{}.png": "mask"},
}


@pytest.mark.parametrize("format", BY_ID)
@pytest.mark.parametrize(
    "heading", ["# my classes", "#pets", "Classes:", "My classes", "class_name", "Pets\n----", "2"]
)
def test_heading_in_class_list(format, heading):
    found = read(build({**BY_ID[format], "classes.txt": f"{heading}\ncat\ndog\n"})).found
    assert found.labels == ["cat", "dog"]
    used = {name for _, target in found.entries for name in found.classes_of(target)}
    assert used in ({0, 1}, {"cat", "dog"})


@pytest.mark.parametrize("format", BY_ID)
@pytest.mark.parametrize("first", ["label", "Pets of May"])
def test_what_may_be_a_heading_stops(format, first):
    with pytest.raises(DataError, match=f"class 0 is 'cat'.*If class 0 is '{first}'"):
        read(build({**BY_ID[format], "classes.txt": f"{first}\ncat\ndog\n"}))


@pytest.mark.parametrize(
    "names", [["label", "cap"], ["#", "+"], ["#1", "#2"], ["a", "b", "unused"]]
)
def test_classes_that_look_like_headings_stay(names):
    assert read(build({**BY_ID["yolo"], "classes.txt": "\n".join(names)})).found.labels == names


# Spellings, and what nobody labelled.


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("listed", [None, "Bolt\n"])
def test_one_class_spelt_twice(format, listed):
    names = ["Bolt", "bolt", "Bolt", "BOLT"]
    labelled(format, [[(n, (10, 10, 40, 40)), ("DontCare", (60, 50, 90, 70))] for n in names])
    if listed:
        write("data/labels.txt", listed)
    checked = pdx.check("data")
    assert checked.facts["splits"]["all"]["classes"] == {"Bolt": 4} and not checked.errors
    assert [len(annotation.ignored) for _, annotation in checked.found.entries] == [1] * 4


def test_spellings_and_dontcare_in_painted_label_maps():
    labelled(
        "labelme",
        [[(n, (10, 10, 40, 40)), ("don't care", (60, 50, 90, 70))] for n in ("Ab c", "ab_c")],
    )
    dataset = pdx.datasets.load("data", "all", task="seg")
    assert len(dataset.labels) == 2
    assert [np.unique(dataset.truth(n)).tolist() for n in range(2)] == [[0, 1, 255]] * 2


@pytest.mark.parametrize(
    "files",
    [
        photos("train/OK/a{}.jpg", "train/ng/b{}.jpg", "val/ok/c{}.jpg", "val/NG/d{}.jpg"),
        {
            **photos("a{}.jpg", "b{}.jpg"),
            "x.csv": rows("file,label", "a{}.jpg,OK", "b{}.jpg,ng").replace(
                "a3.jpg,OK", "a3.jpg,ok"
            ),
        },
        photos("OK/a{}.jpg", "ng/b{}.jpg", "Dont Care/c{}.jpg"),
    ],
)
def test_spellings_of_whole_images_classes(files):
    assert pdx.check(build(files)).facts["labels"] == ["OK", "ng"]


def test_letters_in_two_cases_stop_unless_they_are_listed():
    labelled("voc", [[(name, (10, 10, 40, 40))] for name in "AaB"])
    with pytest.raises(DataError, match="'A' and 'a' may be one class or several"):
        read()
    write("data/labels.txt", "A\na\nB")
    assert read().found.labels == ["A", "a", "B"]


def test_data_for_a_model_has_its_spelling_and_its_dontcare():
    found = read(labelled("voc", [[("bolt", (1, 1, 9, 9)), ("DontCare", (20, 20, 40, 40))]])).found
    assert with_ignored(found, None).labels == ["bolt"]
    assert with_ignored(found, None, learned=["Bolt", "DontCare"]).labels == ["DontCare", "Bolt"]


@pytest.mark.parametrize("to", ["yolo", "dota"])
def test_crowds_are_no_background_after_a_conversion(to):
    content = json.loads((labelled("coco", PARTS) / "all.json").read_text("utf-8"))
    content["annotations"][0]["iscrowd"] = 1
    write("data/all.json", content)
    pdx.tools.convert_folder("data", "copy", to)
    assert np.allclose(pdx.datasets.load("copy", "all").targets(0)["ignored"], [[20, 20, 60, 60]])


def test_ignored_regions_survive_a_conversion():
    labelled("labelme", [[("bolt", (10, 10, 40, 40)), ("__ignore__", (60, 50, 90, 70))]] * 2)
    pdx.tools.convert_folder("data", "copy", "yolo")
    dataset = pdx.datasets.load("copy", "all")
    assert dataset.labels == ["bolt"]
    assert np.allclose(dataset.targets(0)["ignored"], [[60, 50, 90, 70]])


# Images that nobody labelled.


@pytest.mark.parametrize(
    ("bare", "count", "used"), [("b{}", 16, 4), ("b{}", 1, 5), ("background_{}", 16, 20)]
)
def test_mostly_unlabelled(bare, count, used):
    build({"images/a{}.jpg": None, "labels/a{}.txt": BOX, "classes.txt": "cat"})
    assert read(build(photos(f"images/{bare}.jpg"), count=count)).sizes == {"train": used}


def test_a_split_without_label_files_is_not_scored_as_background():
    files = {"train/labels/a{}.txt": BOX, "data.yaml": "names: [a]\ntrain: train\nval: val"}
    build({**files, **photos("train/images/a{}.jpg", "val/images/b{}.jpg")})
    assert read().sizes == {"train": 4}


@pytest.mark.parametrize("format", ["coco", "cvat"])
def test_an_unfinished_export_stops(format):
    labelled(format, [*PARTS, *[[]] * 12])
    with pytest.raises(DataError, match=f"last 12 of 16 images have no labels.*--format {format}"):
        read()
    assert read(format=format).sizes == {"train": 16}


def test_a_few_label_files_in_class_folders_stop():
    build({**photos("cat/a{}.jpg", "dog/b{}.jpg"), "cat/a0.txt": BOX})
    with pytest.raises(DataError, match="--format yolo or --format folders decides"):
        read()


# Masks among photos.


def _mask(is_drawn, suffix):
    pixels = np.zeros((80, 100), np.uint8)
    pixels[30:36, 10:70] = 255 * is_drawn
    return cv2.imencode(suffix, cv2.blur(pixels, (3, 3)))[1].tobytes()


def _defects(image, mask):
    for folder, n in itertools.product(("free", "crack"), range(6)):
        photo(f"data/{folder}/{image.format(n)}")
        write(
            f"data/{folder}/{mask.format(n)}", _mask(folder == "crack" and n > 3, Path(mask).suffix)
        )


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("Imgs/p{}.jpg", "Imgs/p{}.png"),
        ("Part{}.jpg", "Part{}_label.bmp"),
        ("p{}.png", "p{}_m.png"),
        ("p{}.jpg", "p{}.jpg.png"),
        ("p{}.png", "bw_p{}.jpg"),
        ("p{}.jpg", "binary/p{}.jpg"),
        ("raw/in{}.jpg", "drawn/out00{}.tif"),
        ("case{}/scan.png", "case{}/flaw.png"),
    ],
)
def test_masks_among_photos(image, mask):
    _defects(image, mask)
    found = read(kind=LabelKind.CLASS).found
    right = {Path("data", c, image.format(n)) for c in ("crack", "free") for n in range(6)}
    assert found.labels == ["crack", "free"] and {path for path, _ in found.entries} == right
    assert {path for path, _ in read().found.entries} == right


def test_masks_among_photos_serve_the_tasks_that_take_masks():
    _defects("p{}.jpg", "p{}.png")
    Path("data/free").rename("data/good")
    for kind in (LabelKind.LABEL_MAP, LabelKind.CONDITION):
        entries = read(kind=kind).found.entries
        assert [image.suffix for image, _ in entries] == [".jpg"] * 12
        defects = [(image, target) for image, target in entries if image.parent.name == "crack"]
        assert all(target.path == image.with_suffix(".png") for image, target in defects)


def test_a_folder_of_mostly_blank_masks_is_no_class():
    for n in range(20):
        photo(f"data/scans/scan_{n}.png")
        write(f"data/flaws/flaw_{n}.png", _mask(n == 7, ".png"))
    with pytest.raises(DataError, match="looks like the mask"):
        read()


def test_photos_in_two_formats_are_no_masks():
    assert read(build(photos("a/p{}.jpg", "a/p{}.png", "b/q{}.jpg"))).sizes == {"train": 12}


# Classes within classes.

GOODS = ("fruit/apple/gala", "fruit/apple/fuji", "fruit/pear", "dairy/milk", "dairy/cream", "bread")


@pytest.mark.parametrize("splits", [[""], ["train/", "val/"]])
def test_classes_within_classes(splits):
    build(photos(*(f"{split}{good}/p{{}}.jpg" for split in splits for good in GOODS)), count=2)
    with pytest.raises(DataError, match=r"folders learns the outer 3 .*subfolders the innermost 6"):
        read()
    assert read(format="folders").found.labels == ["bread", "dairy", "fruit"]
    found = read(format="subfolders").found
    assert all(found.labels[n] == image.parent.name for image, n in found.entries)
    assert len(found.entries) == 12 * len(splits) and len(found.splits) == len(splits)
    write("data/classes.csv", "\n".join(f"{Path(good).name},{n}" for n, good in enumerate(GOODS)))
    assert read().found.labels == found.labels


def test_lists_with_a_fine_and_a_coarse_id_split_the_innermost_classes():
    lists = {
        f"{split}.txt": "\n".join(f"{g}/p{n}.jpg, {i}, {i // 3}" for i, g in enumerate(GOODS))
        for n, split in enumerate(("train", "val"))
    }
    names = "\n".join(Path(good).name for good in GOODS)
    build(
        {**photos(*(f"{good}/p{{}}.jpg" for good in GOODS)), **lists, "classes.txt": names}, count=2
    )
    got = read()
    assert (len(got.found.labels), got.sizes) == (6, {"train": 6, "val": 6})
    write("data/val.txt", "bread/p1.jpg, 9, 9")
    with pytest.raises(DataError, match="otherwise than their folders"):
        read()


def test_masks_in_a_geotiff_whose_nodata_may_be_the_background_stop():
    build({"images/a{}.png": None})
    Path("data/masks").mkdir()
    pixels = np.tile(np.repeat(np.uint8([0, 0, 1, 2]), 25), (80, 1))
    for n in range(4):
        tifffile.imwrite(f"data/masks/a{n}.tif", pixels, extratags=[(42113, "s", 0, "0")])
    with pytest.raises(DataError, match="declare 0 as nodata"):
        read()
    for first, value in (("background", 0), ("ignore", 255)):
        write("data/labels.txt", f"{first}\nroad\nroof")
        assert pdx.datasets.load("data", "all").truth(0)[0, 0] == value


def test_coco_boxes_that_were_moved_without_their_masks_stop():
    content = json.loads((labelled("coco", PARTS * 2) / "all.json").read_text("utf-8"))
    for record in content["annotations"]:
        record["bbox"] = [70, 2, 11, 9]
    write("data/all.json", content)
    with pytest.raises(DataError, match=r"8 of 8 boxes .* lie far from their own masks"):
        read()


def test_an_image_labelled_in_a_turned_view_is_left_out():
    tasks = json.loads((labelled("labelstudio", PARTS) / "export.json").read_text("utf-8"))
    tasks[0]["annotations"][0]["result"][0]["image_rotation"] = 90
    write("data/export.json", tasks)
    assert sorted(boxes("data")) == ["p1", "p2", "p3"]


@pytest.mark.parametrize(
    "inner",
    [
        ("session_1", "session_2"),
        ("2024-05-01", "2024-05-09 lab"),
        ("front", "back"),
        ("P07", "P12"),
    ],
)
def test_sessions_within_classes_are_no_classes(inner):
    files = photos(
        *(f"{name}/{session}/{name}{{}}.jpg" for name in ("cat", "dog") for session in inner)
    )
    got = read(build(files))
    assert (got.found.labels, got.said) == (["cat", "dog"], "")


def test_unnamed_folders_are_not_all_taken_for_good_parts():
    with pytest.raises(DataError, match="within a folder `good`"):
        read(build(photos("clean/a{}.jpg", "dented/b{}.jpg")), LabelKind.CONDITION)
    build(photos("lot_1/a{}.jpg", "lot_2/b{}.jpg"), "lots")
    assert read("lots", LabelKind.CONDITION).sizes == {"train": 8}


# Keypoints.


def _coco_keypoints():
    content = json.loads((labelled("coco", PARTS) / "all.json").read_text("utf-8"))
    for record in content["annotations"]:
        record.update(segmentation=None, bbox=[20, 20, 40, 40], keypoints=[30, 30, 2, 50, 50, 2])
    write("data/all.json", content)


_RECTANGLE = {"label": "part", "shape_type": "rectangle", "points": [[20, 20], [60, 60]]}
_POINT = {"label": "tip", "shape_type": "point", "points": [[30, 30]]}
WITH_POINTS = {
    "yolo": {
        "p{}.txt": "0 .4 .5 .4 .5 .3 .3 2",
        "data.yaml": "names: [part]\nkpt_shape: [1, 3]",
    },
    "labelme": {"p{}.json": {"shapes": [_RECTANGLE, _POINT]}, "labels.txt": "part\ntip"},
    "table": {
        "x.csv": rows("file,class,x1,y1,x2,y2,tip_x,tip_y", "p{}.png,part,20,20,60,60,30,31")
    },
    "cvat": {
        "annotations.xml": rows(
            "<annotations>",
            '<image name="p{}.png"><box label="part" xtl="20" ytl="20" xbr="60" ybr="60"/>'
            '<points label="tip" points="30,30"/></image>',
        )
        + "</annotations>"
    },
}


@pytest.mark.parametrize("format", ["coco", *WITH_POINTS])
def test_a_detector_takes_the_boxes_beside_keypoints(format):
    if format == "coco":
        _coco_keypoints()
    else:
        build({"p{}.png": None, **WITH_POINTS[format]})
    checked = pdx.check("data", task="det")
    assert ("only the boxes, and not the keypoints" in str(checked)) == (format == "table")
    assert not checked.errors
    assert checked.facts["labels"] == ["part"] and first_box() == (20, 20, 60, 60)


def test_points_alone_are_no_background():
    build({"p{}.png": None, "p{}.json": {"shapes": [_POINT]}})
    write("data/p0.json", {"shapes": [_RECTANGLE]})
    found = read_folder("data", context=ReadContext(wants_keypoints=False))
    assert len(found.entries) == 1 and found.labels == ["part"]


def test_an_object_drawn_as_a_line_is_no_background():
    line = {"label": "part", "shape_type": "line", "points": [[1, 1], [9, 9]]}
    build({"p{}.png": None, "p{}.json": {"shapes": [_RECTANGLE]}})
    write("data/p0.json", {"shapes": [_RECTANGLE, line]})
    assert sorted(boxes("data")) == ["p1", "p2", "p3"]


# Archives.


def _zip(names, encoding):
    class Unmarked(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    photo("p.png")
    with zipfile.ZipFile("data.zip", "w") as archive:
        for name in names:
            archive.writestr(Unmarked(name), Path("p.png").read_bytes())
    return "data.zip"


def test_zip_from_chinese_windows():
    names = [f"{'猫狗'[n % 2]}/{'图片' * (n > 5)}{n}.png" for n in range(12)]
    assert read(_zip(names, "gbk")).found.labels == ["狗", "猫"]


@pytest.mark.parametrize(
    ("classes", "encoding"),
    [("猫 dog", "gbk"), ("猫 狗", "gbk"), ("貓 狗", "big5"), ("niño piña", "cp850")],
)
def test_unsure_class_names_stop_and_the_encoding_decides(classes, encoding):
    archive = _zip([f"{name}/{n}.png" for n, name in enumerate(classes.split())], encoding)
    for _ in range(2):  # the second time from the cache
        with pytest.raises(DataError, match="--encoding"):
            read(archive)
    assert pdx.check(archive, encoding=encoding).facts["labels"] == sorted(classes.split())


@pytest.mark.parametrize("classes", ["café thé", "猫 狗", "кот пёс"])
@pytest.mark.parametrize("named", [None, "gbk"])
def test_utf8_names_are_never_garbled(classes, named):
    archive = _zip([f"{name}/{n}.png" for n, name in enumerate(classes.split())], "utf-8")
    assert read(archive, encoding=named).found.labels == sorted(classes.split())


def test_unsure_names_of_files_alone_do_no_harm():
    assert read(_zip(["cat/猫.png", "dog/狗.png"], "gbk")).found.labels == ["cat", "dog"]


@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_a_tar_has_one_encoding_too(encoding):
    photo("p.png")
    data = Path("p.png").read_bytes()
    with tarfile.open("data.tar", "w", format=tarfile.GNU_FORMAT, encoding=encoding) as archive:
        for name in ("合格/a.png", "不合格/b.png"):
            (entry := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    assert read("data.tar").found.labels == ["不合格", "合格"]


# The verdict of `check`.


@pytest.mark.parametrize(("split", "stops"), [("train", True), ("val", True), ("test", False)])
def test_a_damaged_image_stops_only_where_training_opens_it(split, stops):
    build(photos(*(f"{s}/{c}/{s}{c}{{}}.jpg" for s in ("train", "val", "test") for c in "ab")))
    write(f"data/{split}/a/cut.jpg", b"\xff\xd8\xff")
    checked = pdx.check("data")
    assert ("would stop" in checked.verdict()) is stops and "cut.jpg" in str(checked)
