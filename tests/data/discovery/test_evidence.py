"""Class folders are taken where nothing speaks against them, and every file is accounted for."""

import random
import re
import shutil
from pathlib import Path

import cv2
import pytest
from data_support import FILES, checked, write
from discovery_support import build, photos, read, rows

import paddlekit as pdx
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.errors import DataError
from paddlekit.runtime import checks

PETS = photos("cat/c{}.jpg", "dog/d{}.jpg")
BOX = "10,10,50,40"


def classes(*names, file="{}.jpg"):
    return photos(*(f"{name}/{file}" for name in names))


@pytest.mark.parametrize(
    "files",
    [
        classes("cat", "dog"),
        classes("cat", "dog", file="Image_10{}.png"),
        classes("cat", "dog", file="images ({}).jpg"),
        {**classes("a", "b", file="front.jpg"), **classes("a", "b", file="side.jpg")},
        classes("bus", "train"),
        classes("freight_train", "test tube", "toy_train"),
        classes("valid", "invalid"),
        classes("gloves", "masks", file="{}.png"),
        classes("with_mask", "without_mask", file="{}.png"),
        classes("photo", "drawing"),
        {**classes("a", "b", file="0_{}.jpg"), **classes("a", "b", file="1_{}.jpg")},
        classes("0", "1"),
        classes("class_0", "class_1"),
        classes("n01443537", "n01629819"),
        classes("cat/day", "cat/night", "dog/day"),
        {**PETS, "README.txt": "See cat/c0.jpg: 1 2 3 4", "LICENSE": "", "notes.txt": "1 2 3 4"},
        {**PETS, "labels.txt": "cat\ndog", "info.json": {"name": "pets"}, "x.json": "{"},
    ],
    ids=lambda files: " ".join(list(files)[-2:]),
)
def test_ordinary_class_folders_read_without_a_word(files):
    got = read(build(files))
    assert got.found.labels == sorted({name.split("/")[0] for name in files if "/" in name})
    assert (got.found.format, got.said) == ("folders", "")


STRAYS = {
    "metadata.csv": rows("file,width,height,author", "c{}.jpg,100,80,a{}", "d{}.jpg,100,80,a{}"),
    "sources.csv": rows("file,source", "c{}.jpg,web{}", "d{}.jpg,web{}"),
    "gone.csv": rows("file,date", "c{}.jpg,1 May", "deleted{}.jpg,2 May"),
    "labels.csv": rows("file,label", "c{}.jpg,0", "d{}.jpg,1"),
    "marks.csv": rows("file,cat,dog", "c{}.jpg,1,0", "d{}.jpg,0,1"),
    "boxes.csv": rows("file,x1,y1,x2,y2,ClassId", f"c{{}}.jpg,{BOX},7", f"d{{}}.jpg,{BOX},8"),
    "breeds.csv": rows("file,breed", "c{}.jpg,tabby{}", "d{}.jpg,pug{}"),
    "all.txt": rows("", "cat/c{}.jpg 0", "dog/d{}.jpg 1"),
    "scans.csv": rows("file,x_dpi,y_dpi,sharp,seen", "c{}.jpg,72,72,{},yes", "d{}.jpg,72,72,{},no"),
    "log.json": rows("", '{{"file": "c{}.jpg"}}').strip().encode(),
    "doubtful.csv": "file,label\nc1.jpg,dog",
    "splits/train.txt": rows("", "cat/c{}.jpg"),
    "credits.json": {"images": [{"file": "cat/c0.jpg", "by": "me"}]},
    "cat/c0.txt": "a cat on 2 chairs",
    "labels.mat": b"MAT",
}


@pytest.mark.parametrize("name", STRAYS)
@pytest.mark.parametrize("kind", [None, LabelKind.CLASS])
def test_a_stray_file_is_named_and_changes_nothing(name, kind):
    got = read(build({**PETS, name: STRAYS[name]}), kind)
    assert (got.found.labels, got.sizes) == (["cat", "dog"], {"train": 8})
    assert name in got.said and "Not used: 0 images and 1 label file " in got.said


DOUBTS = [
    ({**PETS, "x.txt": rows("", "c{}.jpg k{}", "d{}.jpg k{}")}, r"x\.txt gives the images other"),
    ({**PETS, "labels.json": {f"c{n}.jpg": n % 2 for n in range(4)}}, r"labels\.json gives"),
    (
        {**PETS, "x.jsonl": rows("", '{{"file": "c{}.jpg", "label": {}}}').encode()},
        r"x\.jsonl gives",
    ),
    ({**PETS, "y.json": '{"info": {"year": 20'}, r"y\.json is not valid JSON"),
    (classes("cat", "dog", "test"), "named like splits: data.test"),
    (classes("train_images", "val_images"), "named like splits"),
    (classes("cat", "dog", "unlabeled"), "not named like classes: data.unlabeled"),
    (classes("rgb", "depth"), "named for what their files are"),
    (classes("batch 1", "batch 2"), "parts of one set"),
    (classes("cat", "dog", "assets"), "of a project: data.assets"),
    (classes("old/cat", "old/dog", "new/cat", "new/dog"), r"innermost 2 classes \(cat, dog"),
    ({**PETS, "labels.xlsx": b"PK"}, r"labels\.xlsx can't be opened"),
    (classes("hazy", "clear"), "names pair up"),
    (classes("left", "right", file="20240105_1{0}3{0}.jpg"), "names pair up"),
    ({"scans/{}.jpg": None, "roads/{}.png": "mask"}, r"roads.0\.png looks like the mask"),
    (classes("a/train/cat", "a/train/dog", "b/train/cat"), "like a whole dataset"),
    ({**PETS, "x.csv": rows("file,label", "c{}.jpg,{}", "d{}.jpg,{}")}, "--format table or"),
    ({**PETS, "x.csv": rows("file,mood", "c{}.jpg,m{}", "d{}.jpg,m{}")}, "--format table or"),
    ({**PETS, "x.csv": rows("file,eye_x,eye_y", "c{}.jpg,4,5", "d{}.jpg,4,5")}, "keypoints"),
    ({**PETS, "x.json": '{"images": [{"file_name": "c0.jpg"'}, r"x\.json is not valid JSON"),
    ({**PETS, "x.json": [{"name": "c0.jpg", "box2d": [1, 2, 3, 4]}]}, r"x\.json"),
    ({**PETS, "x.txt": rows("", f"cat/c{{}}.jpg {BOX},0")}, r"x\.txt"),
    ({**PETS, **dict.fromkeys(["cat/c{}.pts", "dog/d{}.pts"], "1 2")}, r"c0\.pts"),
]


@pytest.mark.parametrize(("files", "seen"), DOUBTS, ids=[seen for _, seen in DOUBTS])
def test_a_doubt_stops_the_reading_and_the_option_settles_it(files, seen):
    with pytest.raises(DataError, match=seen) as error:
        read(build(files))
    assert "--format folders" in str(error.value)
    assert len(read(format="folders").found.labels) > 1


@pytest.mark.parametrize(
    ("files", "seen"),
    [
        (classes("left", "right"), "names pair up"),
        (classes("a", "b", file="scene_{}.jpg"), "names pair up"),
    ],
)
def test_a_slight_doubt_is_a_warning(files, seen):
    assert seen in read(build(files)).said and not read(format="folders").said


def test_a_classifier_is_not_given_folders_of_annotated_images():
    build({**photos("train2017/a{}.jpg", "val2017/b{}.jpg"), "annotations/train.json": _COCO})
    with pytest.raises(DataError, match=r"has coco annotations.*--task det"):
        read(kind=LabelKind.CLASS)


@pytest.mark.parametrize("column", ["label", "target"])
def test_a_competitions_table_with_images_nested_twice(column):
    tables = {
        "train.csv": rows(f"id,site,{column}", "a{},here,{}"),
        "test.csv": rows("id,site", "b{},there"),
    }
    got = read(build({**photos("train/train/a{}.jpg", "test/test/b{}.jpg"), **tables}))
    assert (got.found.labels, got.sizes) == (["0", "1"], {"train": 4})


def test_masks_named_with_a_prefix():
    found = read(build({"images/img_{}.jpg": None, "masks/mask_{}.png": "mask"})).found
    pairs = [(image.stem, mask.path.stem) for image, mask in found.entries]
    assert pairs == [(f"img_{n}", f"mask_{n}") for n in range(4)]


def test_a_readme_beside_a_wrapped_dataset_does_not_hide_its_classes():
    build({**VALID["masks"], "labels.txt": "sky\nroad"}, "data/set")
    write("data/README.md", "About the data")
    assert read().found.labels == ["sky", "road"]


def test_counted_files_that_show_the_same_scenes_get_a_warning():
    build(classes("sharp"))
    for path in Path("data/sharp").iterdir():
        blurred = cv2.blur(cv2.imread(str(path)), (5, 5))
        write(f"data/soft/{path.name}", cv2.imencode(".jpg", blurred)[1].tobytes())
    assert "show one scene" in read().said and not read(format="folders").said


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train_set", "val_set"),
        ("TrainData", "ValidationData"),
        ("pets-train", "pets-valid"),
        ("train2017", "val2017"),
        ("training_set/training_set", "val_set/val_set"),
        ("train/train", "valid/valid"),
        ("train/images", "val/images"),
        ("trainset", "val"),
        ("augmented_train", "clean_val"),
        ("训练集", "验证集"),
    ],
)
def test_split_folders_by_other_names(train, val):
    got = read(build(classes(*(f"{s}/{c}" for s in (train, val) for c in "ab")), count=2))
    assert (got.found.labels, got.sizes, got.said) == (["a", "b"], {"train": 4, "val": 4}, "")


def test_splits_within_the_classes():
    got = read(build(classes("a/train", "a/val", "b/train", "b/val")))
    assert (got.found.labels, got.sizes) == (["a", "b"], {"train": 8, "val": 8})


def test_lists_of_names_alone_split_class_folders():
    lists = {"train.txt": rows("", "cat/c{}.jpg", "d{}", count=3), "val.txt": "C:\\x\\cat\\c3.jpg"}
    got = read(build({**PETS, **lists}))
    assert got.sizes == {"train": 6, "val": 1} and "no list names: data/dog/d3.jpg" in got.said


@pytest.mark.parametrize("start", ["/home/me/pets/", "D:\\pets\\", "../../old/data/", "~/data/"])
def test_a_list_from_another_machine(start):
    text = rows("", start + "cat/{}.jpg 0", start + "dog/{}.jpg 1")
    found = read(build({**classes("cat", "dog"), "train_list.txt": text, "labels.txt": "cat\ndog"}))
    assert [(i.parent.name, n) for i, n in found.found.entries] == [("cat", 0)] * 4 + [
        ("dog", 1)
    ] * 4
    Path("data/dog/2.jpg").unlink()
    with pytest.raises(DataError, match=r"dog/2\.jpg \(line 8\)"):
        read()


@pytest.mark.parametrize("seed", range(12))
def test_a_table_of_classes_as_people_save_it(seed):
    rng = random.Random(seed)
    mark = rng.choice(",;\t|")
    cells = [["Image", "Label"], *([f"p{n // 2}/A{n}.jpg", "xy"[n % 2]] for n in range(4))]
    cells = [[rng.choice([str.upper, str.lower])(a), b] for a, b in cells]
    cells[0][1] = rng.choice(["LABEL", "Class Name", "diagnosis"])
    lines = [mark.join(row[:: 1 if seed % 2 else -1]) for row in cells]
    lines.insert(rng.randrange(5), rng.choice(["", mark]))
    title = rng.choice(["", "Photos of May", f"Photos of May{mark}", f"Photos{mark}May\n"])
    files = photos(*(f"images/p{n // 2}/A{n}.jpg" for n in range(4)))
    name = rng.choice(["labels.csv", "LABELS.TSV"])
    found = read(build({**files, name: "\r\n".join([title, *lines])}), format="table").found
    assert [found.labels[n] for _, n in found.entries] == list("xyxy")


@pytest.mark.parametrize("gap", ["", "NaN", "n/a"])
def test_a_row_without_a_class_is_left_out(gap):
    table = rows("id,label", "a{},{}") + f"\nb,{gap}"
    got = read(build({**photos("images/a{}.jpg", "images/b.jpg"), "x.csv": table}))
    assert (got.found.kind, got.found.labels) == (LabelKind.CLASS, ["0", "1"])
    assert "without a class: data/images/b.jpg" in got.said


def test_measurements_are_no_classes():
    build(
        {"images/a{}.jpg": None, "x.csv": rows("file,weight", "a{0}.jpg,{0}.5", count=20)}, count=20
    )
    with pytest.raises(DataError, match="a value of its own"):
        read()


def test_cityscapes_label_maps_are_chosen_among_its_other_masks():
    kinds = ("color", "instanceIds", "labelIds")
    files = {f"gtFine/train/ulm/ulm_0{{}}_gtFine_{kind}.png": "mask" for kind in kinds}
    build({**files, "leftImg8bit/train/ulm/ulm_0{}_leftImg8bit.png": None})
    got = read()
    assert [m.path.name for _, m in got.found.entries] == [
        f"ulm_0{n}_gtFine_labelIds.png" for n in range(4)
    ]
    assert "Not used: 0 images and 8 label files" in got.said
    build({"gtFine/train/ulm/ulm_0{}_gtFine_labelTrainIds.png": "mask"})
    assert all("TrainIds" in mask.path.name for _, mask in read().found.entries)


def test_two_masks_for_one_image_are_refused():
    with pytest.raises(DataError, match="several masks for one image"):
        read(build({"images/a{}.jpg": None, "masks/a{}.png": "mask", "labels/a{}.png": "mask"}))


_COCO = {
    **FILES["coco"][1],
    "images": [{"id": n + 1, "file_name": f"a{n}.jpg"} for n in range(4)],
}
VALID = {
    "folders": PETS,
    "splits": classes("train/cat", "train/dog", "val/cat", "val/dog"),
    "lists": {
        **PETS,
        "train_list.txt": rows("", "cat/c{}.jpg 0", "dog/d{}.jpg 1"),
        "labels.txt": "cat\ndog",
    },
    "table": {"images/a{}.jpg": None, "labels.csv": rows("image,label", "a{}.jpg,c{}")},
    "voc": {"JPEGImages/a{}.jpg": None, "Annotations/a{}.xml": FILES["voc"][1]},
    "coco": {"images/a{}.jpg": None, "annotations.json": _COCO},
    "yolo": {"images/a{}.jpg": None, "labels/a{}.txt": "0 .5 .5 .2 .2", "classes.txt": "cat"},
    "labelme": {"a{}.jpg": None, "a{}.json": {**FILES["labelme"][1], "imagePath": ""}},
    "masks": {"images/a{}.jpg": None, "masks/a{}.png": "mask"},
}


@pytest.mark.parametrize("name", VALID)
def test_a_clean_dataset_leaves_nothing_unused(name, capsys):
    build(VALID[name], "data/wrapped")
    write("data/README.md", "About the data")
    unused = checked(capsys, "data")[1]["unused"]
    assert unused == {"images": 0, "label_files": 0, "reasons": {}}


@pytest.mark.parametrize("name", ["folders", "table", "voc", "coco", "yolo", "labelme", "masks"])
def test_check_names_an_image_added_after_the_split(name):
    build(VALID[name])
    pdx.tools.split_folder("data", 0.5)
    build({path.format(9): content for path, content in VALID[name].items() if "{" in path})
    result = pdx.check("data")
    added = [p.message for p in result.problems if p.file.endswith("9.jpg")]
    assert added and all("--overwrite" in message for message in added)
    assert f"Not used: {len(added)} image" in repr(result)


def test_unused_files_are_counted_by_reason(capsys):
    build({**VALID["voc"], **photos("JPEGImages/b{}.jpg", "spare/c.jpg")})
    write("data/Annotations/lost.xml", FILES["voc"][1])
    assert checked(capsys, "data")[1]["unused"] == {
        "images": 5,
        "label_files": 1,
        "reasons": {
            "images without an XML file": 4,
            "images that get no label when the data is read as VOC": 1,
            "XML files with no image of their name": 1,
        },
    }
    assert "Not used: 5 images and 1 label file (images without an XML file: 4; " in read().said


def _labels(found):
    def plain(target):
        if found.kind is LabelKind.CLASS:
            return found.labels[target]
        if found.kind is LabelKind.OBJECTS:
            return [(item.name, item.box) for item in target.objects]
        return target.path if found.kind is LabelKind.LABEL_MAP else str(found.classes_of(target))

    return {
        (image, split): plain(target)
        for split, part in found.splits.items()
        for image, target in part
    }


def _stray(rng, images):
    """A file of any kind that might find its way into a dataset."""
    image = rng.choice(images)
    folders = ["", "", "old", "images", "masks", "labels", "test", "val", ".hidden", "a/b/c"]
    folder = rng.choice([Path("data", rng.choice(folders)), image.parent, image.parent / "more"])
    stem = rng.choice([image.stem, f"{image.stem}_mask", "extra", "annotations", "train", "gt"])
    table = "\n".join(f"{path.name},{rng.choice('xy')}" for path in images)
    suffix, content = rng.choice(
        [
            *[(".jpg", None), (".png", None), (".png", "mask"), (".mat", b"\0\1")],
            *[(".xml", FILES["voc"][1]), (".xml", "<notes/>"), (".xml", "<annotation>")],
            *[(".txt", "0 .5 .5 .1 .1"), (".txt", "Some words."), (".txt", image.name)],
            *[(".json", _COCO), (".json", FILES["labelme"][1]), (".json", '{"images": [')],
            *[(".csv", f"image,label\n{table}"), (".csv", f"image,author\n{table}")],
            (".csv", f"image,x1,y1,x2,y2,class\n{image.name},{BOX},cat"),
        ]
    )
    return folder / f"{stem}{suffix}", content


def _keeps_its_reading_or_names_the_files(name, seed, trials):
    rng, before = random.Random(seed), _labels(read(build(VALID[name])).found)
    shutil.copytree("data", "clean")
    for _ in range(trials):
        shutil.rmtree("data")
        shutil.copytree("clean", "data")
        added = dict(_stray(rng, [image for image, _ in before]) for _ in range(rng.randint(1, 3)))
        added = {path: content for path, content in added.items() if not path.exists()}
        build({path.as_posix(): content for path, content in added.items()}, ".")
        try:
            found, said = read()
            after = _labels(found)
        except DataError as error:
            found, said, after = None, Path(str(error)).as_posix(), {}
        # A message may name a new folder for the files in it.
        places = {p for path in added for p in (path, *path.parents) if not _was_there(p)}
        assert any(_is_named(place, said) for place in places) or _is_kept(before, after), (
            added,
            said,
        )
        if found:
            used = {
                *(image for image, _ in after),
                *(getattr(target, "path", None) for _, target in found.entries),
            }
            for path in (path for path in added if path.suffix in (".jpg", ".png")):
                assert path in used or path.as_posix() in said, (path, said)


def _is_named(place, said):
    """A folder's bare name proves nothing, since 'images' and 'more' are in many a sentence."""
    name = re.escape(place.name)
    alone = rf"\b{name}\b" if place.suffix else rf"\b{name}/|'{name}'"
    return bool(re.search(rf"{re.escape(place.as_posix())}\b|{alone}", said))


def _was_there(path):
    return not path.parts or Path("clean", *path.parts[1:]).exists()


def _is_kept(before, after):
    return all(after.get(place) == labels for place, labels in before.items())


@pytest.fixture
def whole_lists(monkeypatch):
    """Messages name every file, where they would name five "and 3 more"."""
    monkeypatch.setattr(checks.first_few, "__defaults__", (10_000, ", "))


@pytest.mark.parametrize("name", VALID)
def test_added_files_change_nothing_or_are_named(name, whole_lists):
    _keeps_its_reading_or_names_the_files(name, 0, 15)


@pytest.mark.slow
@pytest.mark.parametrize("name", VALID)
@pytest.mark.parametrize("seed", range(1, 6))
def test_many_added_files_change_nothing_or_are_named(name, seed, whole_lists):
    _keeps_its_reading_or_names_the_files(name, seed, 100)
