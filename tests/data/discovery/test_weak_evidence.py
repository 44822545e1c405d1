"""Weak evidence against class folders is a warning, and pixels count where names say nothing."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from discovery_support import build, photos, read, rows

from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.errors import DataError

PETS = photos("cat/c{}.jpg", "dog/d{}.jpg")


@pytest.mark.parametrize(
    ("files", "seen"),
    [
        (photos("part_1/a{}.jpg", "part_2/b{}.jpg"), "parts of one set"),
        (photos("Spare Part 1/a{}.jpg", "Spare Part 2/b{}.jpg"), "parts of one set"),
        (photos("cat/IMG_204{}.jpg", "dog/IMG_204{}.jpg"), "names pair up"),
        (photos("a/P101034{}.jpg", "b/P101034{}.jpg", "c/P101034{}.jpg"), "names pair up"),
        (photos("a/Screenshot (14{}).png", "b/Screenshot (14{}).png"), "names pair up"),
        ({"photo/p{}.png": None, "shape/s7{}.png": "mask"}, "data/shape looks like masks"),
    ],
)
def test_classes_that_only_may_be_something_else_are_read_with_a_warning(files, seen):
    got = read(build(files))
    assert got.found.labels == sorted(name.split("/")[0] for name in files)
    assert got.sizes == {"train": 4 * len(files)} and seen in got.said
    assert not read(format="folders").said


def test_parts_give_way_to_a_table():
    table = rows("image,label", "a{}.jpg,k{}", "b{}.jpg,k{}")
    build({**photos("part_1/a{}.jpg", "part_2/b{}.jpg"), "x.csv": table})
    assert read().found.labels == ["k0", "k1"]


def test_camera_names_that_show_the_same_scenes_are_refused():
    build(photos("before_wash/IMG_204{}.jpg"))
    shutil.copytree("data/before_wash", "data/washed")
    with pytest.raises(DataError, match="names pair up"):
        read()


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("scans/scan_{}.png", "outlines/outline_{}.png"),
        ("raw/{}-raw.jpg", "cracks/crack00{}.png"),
        ("train/ct/ct{}.png", "train/liver/liver{}.png"),
        ("case{}/image.png", "case{}/label.png"),
        ("case{}/scan.jpg", "case{}/tumour.png"),
    ],
)
@pytest.mark.parametrize("kind", [None, LabelKind.CLASS])
def test_masks_are_known_by_their_pixels(image, mask, kind):
    with pytest.raises(DataError) as error:
        read(build({image: None, mask: "mask"}), kind)
    image, mask = (Path("data", name.format(0)) for name in (image, mask))
    assert f"{mask} looks like the mask of {image}" in str(error.value)


def _flat_images_beside_photos(ground, figure, suffix=".png", blur=1):
    build({"scans/scan_{}.png": None})
    pixels = np.full_like(cv2.imread("data/scans/scan_0.png"), ground)
    cv2.circle(pixels, (30, 30), 9, figure, -1)
    encoded = cv2.imencode(suffix, cv2.GaussianBlur(pixels, (blur, blur), 0))[1].tobytes()
    build({f"other/other_{{}}{suffix}": encoded})


@pytest.mark.parametrize(
    "look",
    [
        (1, (3, 3, 3)),
        ((0, 255, 0), (255, 0, 0)),
        (0, (255,) * 3, ".png", 9),
        (0, (255,) * 3, ".jpg"),
    ],
)
def test_masks_need_no_black_ground_and_no_sharp_edges(look):
    _flat_images_beside_photos(*look)
    with pytest.raises(DataError, match=r"other_0\.\w+ looks like the mask"):
        read()


def test_pages_beside_photos_get_a_warning():
    _flat_images_beside_photos(255, (0, 0, 0))
    got = read()
    assert got.found.labels == ["other", "scans"] and "looks like the mask" in got.said


def test_classes_that_are_all_silhouettes_are_no_masks():
    got = read(build({"disc/disc_{}.png": "mask", "ring/ring_{}.png": "mask"}))
    assert (got.found.labels, got.said) == (["disc", "ring"], "")


def test_a_dataset_unpacked_twice_is_no_third_class():
    build(PETS)
    with pytest.raises(DataError, match="pets holds the classes cat, dog once more"):
        read(build(PETS, "data/pets").parent)
    assert read("data/pets").found.labels == ["cat", "dog"]


def test_an_archive_that_was_never_unpacked_is_named():
    said = read(build({**PETS, "bird.zip": b"PK", "cat.zip": b"PK", "dog.tar.gz": b"x"})).said
    assert "data/bird.zip" in said and "cat.zip" not in said and "dog.tar" not in said


@pytest.mark.parametrize("folder", ["", "images/", "photos/"])
@pytest.mark.parametrize(
    ("kind", "format"), [(None, None), (LabelKind.OBJECTS, None), (None, "labelstudio")]
)
@pytest.mark.parametrize("text", ['[{"id": 1, "data": {"image": "/up/9f-x.jpg"}},]', ""])
def test_a_broken_export_is_the_reason_given(folder, kind, format, text):
    build({f"{folder}a.jpg": None, "export.json": text})
    with pytest.raises(DataError, match=r"^data.export\.json"):
        read(kind=kind, format=format)


@pytest.mark.parametrize("title", ["id", "Image ID"])
@pytest.mark.parametrize("stems", [("0001", "0002", "0003"), ("0999", "1000", "1001")])
def test_names_whose_zeros_a_spreadsheet_dropped(title, stems):
    lines = [f"{int(stem)},{label}" for stem, label in zip(stems, "aba", strict=True)]
    table = "\n".join([f"{title},label", *lines])
    found = read(build({**photos(*(f"images/{s}.jpg" for s in stems)), "x.csv": table})).found
    got = [(image.stem, found.labels[number]) for image, number in found.entries]
    assert got == list(zip(stems, "aba", strict=True))


def test_a_list_of_classes_names_no_images_by_its_ids():
    build({**photos("cat/000{}.jpg", "dog/001{}.jpg"), "classes.csv": "id,label\n0,x\n1,y\n2,z\n"})
    assert read().found.labels == ["cat", "dog"]


def test_a_table_saved_as_text_is_told_how_to_be_read():
    table = rows("Image\tLabel", "a{}.jpg\tk{}").encode("utf-16")
    with pytest.raises(DataError, match=r"give it the ending \.csv"):
        read(build({"images/a{}.jpg": None, "labels.txt": table}))
    Path("data/labels.txt").rename("data/labels.csv")
    assert read().found.labels == ["k0", "k1"]


LISTED = rows("", "cat/c{}.jpg 0", "dog/d{}.jpg 1")


def test_a_list_that_contradicts_its_folders_is_refused():
    build({**PETS, "labels.txt": "dog\ncat", "train_list.txt": LISTED})
    with pytest.raises(DataError, match=r"the folder 'cat' are 'dog'.*--format lists"):
        read()
    assert read(format="lists").found.labels == ["dog", "cat"]


def test_a_list_that_contradicts_itself_gets_a_warning():
    files = {**PETS, "labels.txt": "cat\ndog", "train_list.txt": LISTED + "\ncat/c2.jpg 1"}
    assert "gives one image: data/cat/c2.jpg" in read(build(files)).said


def test_a_corrected_label_in_a_list_gets_none():
    lines = LISTED.replace("c2.jpg 0", "c2.jpg 1")
    assert not read(build({**PETS, "labels.txt": "cat\ndog", "train_list.txt": lines})).said
