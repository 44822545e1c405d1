"""Each way of giving an image several classes reads as the same labels."""

from pathlib import Path

import numpy as np
import pytest
from data_support import photo, write

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.errors import DataError

TAGS = {"a": ["cat", "dog"], "b": ["dog"], "c": [], "d": ["bird", "cat"]}
CLASSES = ["bird", "cat", "dog"]


def read(root="data", kind=LabelKind.TAGS):
    found = read_folder(root, kind)
    assert found.kind is LabelKind.TAGS
    return {image.stem: sorted(found.labels[n] for n in tags) for image, tags in found.entries}


def marks(tags, yes="1", no="0", separator=","):
    return separator.join(yes if name in tags else no for name in CLASSES)


def rows(header, row):
    return "\n".join([header, *(row(name, tags) for name, tags in TAGS.items())])


@pytest.fixture(autouse=True)
def photos():
    for name in TAGS:
        photo(f"data/images/{name}.png")


TABLES = {
    "roboflow": rows(
        "filename, bird, cat, dog", lambda n, t: f"{n}.png, {marks(t, separator=', ')}"
    ),
    "minus": rows("image_id,bird,cat,dog", lambda n, t: f"{n}.png,{marks(t, no='-1')}"),
    "crosses": rows("file;bird;cat;dog", lambda n, t: f"{n}.png;{marks(t, 'X', '', ';')}"),
    "spaces": rows("image_name,tags", lambda n, t: f"{n},{' '.join(t)}"),
    "quoted": rows("Labels,Image", lambda n, t: f'"{", ".join(t)}",images/{n}.png'),
    "pandas": rows(",path,labels", lambda n, t: f'{ord(n)},C:\\old\\{n}.PNG,"{t}"'),
    "bars": rows("Image Index,Finding Labels", lambda n, t: f"{n}.png,{'|'.join(t)}"),
    "semicolons": rows("image,labels", lambda n, t: f"{n}.png,{';'.join(t)}"),
    "ragged": rows("", lambda n, t: ",".join([f"{n}.png", *t])),
    "columns": rows(
        "image\ttag 1\ttag 2\tnote", lambda n, t: "\t".join([n, *[*t, "", ""][:2], "ok"])
    ),
    "long": rows("image,label", lambda n, t: "\n".join(f"{n}.png,{tag}" for tag in t or [""])),
}


@pytest.mark.parametrize("kind", [None, LabelKind.TAGS])
@pytest.mark.parametrize("name", TABLES)
def test_tables(name, kind):
    write("data/labels.csv", TABLES[name])
    assert read(kind=kind) == TAGS


@pytest.mark.parametrize("seed", range(20))
def test_a_table_as_people_save_it(seed):
    rng = np.random.default_rng(seed)
    lines = TABLES[rng.choice(["roboflow", "minus", "spaces", "long"])].split("\n")
    separator = rng.choice([",", ";", "\t"])
    lines = [line.replace(",", separator) for line in lines]
    lines.insert(rng.integers(1, len(lines)), rng.choice(["", separator * 2]))
    title = rng.choice(
        ["", "Our animals", f"Our animals{separator}{separator}", f"sep={separator}"]
    )
    text = rng.choice(["\n", "\r\n", "\r"]).join([title, *lines, ""])
    Path("data/Labels.CSV").write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
    assert read() == TAGS


def test_roboflows_splits_and_its_unlabelled_images(capsys):
    for split, names in (("train", "ef"), ("valid", "gh")):
        for name in names:
            photo(f"export/{split}/{name}.png")
        lines = [
            "filename, Unlabeled, x, y",
            f"{names[0]}.png, 0, 1, 1",
            f"{names[1]}.png, 1, 0, 0",
        ]
        write(f"export/{split}/_classes.csv", "\n".join(lines))
    found = read_folder("export")
    assert found.labels == ["x", "y"] and "f.png" in capsys.readouterr().err
    assert {s: [i.stem for i, _ in p] for s, p in found.splits.items()} == {
        "train": ["e"],
        "val": ["g"],
    }


@pytest.mark.parametrize("labels", ["bird\ncat\ndog", "0 bird\n1 cat\n2 dog"])
def test_paddleclas_lists(labels):
    write("data/multilabel_train_list.txt", rows("", lambda n, t: f"{n}.png\t{marks(t)}"))
    write("data/NUS_labels.txt", labels)
    assert read(kind=None) == TAGS


def test_a_tools_tags():
    for name, tags in TAGS.items():
        flags = {label: label in tags for label in CLASSES}
        write(
            f"data/images/{name}.json", {"shapes": [], "flags": flags, "imagePath": f"{name}.png"}
        )
    assert read(kind=None) == read() == TAGS
    with pytest.raises(DataError, match="--task multilabel"):
        read_folder("data", LabelKind.CLASS)


def test_boxes_and_masks_give_the_classes_present(scenes, instances, label_maps):
    boxes = read_folder(scenes)
    wanted = {image.stem: sorted({o.name for o in a.objects}) for image, a in boxes.entries}
    assert read(scenes) == read(instances) == wanted and [] in wanted.values()
    assert read(label_maps) == {name: ["background", *tags] for name, tags in wanted.items()}


def test_an_image_in_two_class_folders_has_both():
    for name, tags in TAGS.items():
        photo(original := Path(f"{name}.png"))
        for tag in tags:
            write(f"folders/{tag}/{name}.png", original.read_bytes())
    assert read("folders") == {name: tags for name, tags in TAGS.items() if tags}


def test_one_class_on_every_row_is_a_classifiers_table():
    write(
        "data/labels.csv", rows("image,label", lambda n, t: f"{n}.png,red {'hat' if t else 'cap'}")
    )
    found = read_folder("data")
    assert (found.kind, found.labels) == (LabelKind.CLASS, ["red cap", "red hat"])


def test_labels_txt_decides_whether_spaces_separate():
    write(
        "data/labels.csv", rows("image,tags", lambda n, t: f"{n}.png,red {'hat' if t else 'cap'}")
    )
    with pytest.raises(DataError, match="'red cap' may be one class or several"):
        read()
    write("data/labels.txt", "red\nhat\ncap")
    assert sorted(read()["a"]) == ["hat", "red"]
    write("data/labels.txt", "red hat\nred cap")
    assert read()["a"] == ["red hat"]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("image,labels\nz.png,cat\na.png,dog", r"not in data: 'z\.png' \(line 2\)"),
        ("image,colour,shape\na.png,red,round", "Call it `labels`"),
        ("image,cat,dog\na.png,-1,1\nb.png,0,1", "unsure"),
        ("a.png,0,1\nb.png,1,1", "no header"),
    ],
)
def test_what_is_unclear_is_refused(table, words):
    write("data/labels.csv", table)
    with pytest.raises(DataError, match=words):
        read()


@pytest.mark.parametrize("file", ["labels.csv", "all_list.txt"])
def test_a_split_keeps_the_labels(file):
    lists = rows("", lambda n, t: f"images/{n}.png\t{marks(t)}")
    write(f"data/{file}", TABLES["roboflow"] if file.endswith("csv") else lists)
    write("data/labels.txt", "\n".join(CLASSES))
    assert pdx.tools.split_folder("data", 0.5) == {"train": 2, "val": 2, "test": 0}
    assert read() == TAGS and len(read_folder("data").splits["val"]) == 2
