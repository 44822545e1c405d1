"""Several folders are read as one dataset."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from data_support import write

from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.formats.voc import voc_xml
from paddlekit.data.labels.annotations import Object
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.data.several.classes import absent_classes, sparing
from paddlekit.data.splits.choosing import with_sound_splits, with_val
from paddlekit.errors import DataError, UsageError
from paddlekit.io.imaging.images import read_image, write_image
from paddlekit.stored.paths import names_within

BOX = (8, 8, 24, 24)


def picture(path, seed):
    """Writes a photo that only the same `seed` gives again."""
    blocks = np.random.default_rng(seed).integers(0, 255, (8, 8, 3), np.uint8)
    write_image(path := Path(path), blocks.repeat(8, axis=0).repeat(8, axis=1))
    return path


def voc(folder, seeds, *names):
    for number, seed in enumerate(seeds):
        image = picture(f"{folder}/{number}.png", seed)
        objects = [Object(name, BOX) for name in names]
        image.with_suffix(".xml").write_bytes(voc_xml(image.name, (64, 64), objects))


def yolo(folder, seeds, labels, class_id):
    if labels:
        write(Path(folder, "classes.txt"), "\n".join(labels))
    for number, seed in enumerate(seeds):
        picture(f"{folder}/images/{number}.png", seed)
        write(Path(folder, f"labels/{number}.txt"), f"{class_id} 0.75 0.75 0.25 0.25")


def maps(folder, seeds, labels, row):
    """Each mask has the ids of `row`, in stripes of equal width."""
    write(Path(folder, "labels.txt"), "\n".join(labels))
    for number, seed in enumerate(seeds):
        picture(f"{folder}/images/{number}.png", seed)
        mask = np.tile(np.repeat(np.uint8(row), 64 // len(row)), (64, 1))
        write_image(Path(folder, f"masks/{number}.png"), mask)


def class_folders(folder, **seeds):
    for name, own in seeds.items():
        for seed in own:
            picture(f"{folder}/{name}/{seed}.png", seed)


def summary(found):
    """The distinct rows of an image's folder, its classes and those that it has no labels for."""
    return {
        (
            image.parts[0],
            " ".join(sorted(found.class_names(target))),
            " ".join(sorted(found.unannotated.get(image, ()))),
        )
        for image, target in found.entries
    }


def stripes(mask):
    return mask.read(mask.ids)[0, ::16].tolist()


def split(*folders, seed=0):
    return with_val(with_sound_splits(read_folder(folders)), seed)


def test_classes_are_matched_by_name_across_formats_and_spellings(capsys):
    voc("A", range(3), "dent", "scratch")
    yolo("B", range(3, 6), ["rust", "dent", "Scratch"], 2)
    yolo("C", range(6, 9), ["dent", "rust"], 1)
    found = read_folder(["A", "B", "C"])
    assert found.labels == ["dent", "scratch", "rust"] and len(found.entries) == 9
    assert summary(found) == {
        ("A", "dent scratch", "rust"),
        ("B", "scratch", "dent rust"),
        ("C", "rust", "dent scratch"),
    }
    said = capsys.readouterr().err
    assert "'Scratch' as 'scratch'" in said and "Not taking 'rust' for background" in said
    assert read_folder(["A", "B"], format="yolo").layout.startswith("VOC and YOLO")


def test_a_folder_without_objects_is_background_for_the_classes_that_it_lists():
    voc("A", range(3), "dent")
    voc("B", range(3, 6))
    write(Path("B/labels.txt"), "dent")
    assert summary(read_folder(["A", "B"])) == {("A", "dent", ""), ("B", "", "")}


def test_a_photo_in_two_folders_gets_the_labels_of_both_and_keeps_its_stated_split():
    voc("A/train", range(4), "dent")
    voc("A/val", range(4, 6), "dent")
    yolo("B", [5, 4, 3, 2, 1, 0], ["rust"], 0)
    found = split("A", "B")
    assert {name: len(part) for name, part in found.splits.items()} == {"train": 4, "val": 2}
    assert summary(found) == {("B", "dent rust", "")}
    assert {image.stem for image, _ in found.splits["val"]} == {"0", "1"}


def test_a_class_that_both_folders_label_on_one_photo_is_not_doubled():
    voc("A", range(2), "dent", "scratch")
    yolo("B", [0], ["dent"], 0)
    objects = next(
        own.objects for image, own in read_folder(["A", "B"]).entries if "B" in str(image)
    )
    assert [(item.name, item.box) for item in objects] == [
        ("scratch", BOX),
        ("dent", (40, 40, 56, 56)),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_folder_without_splits_gives_a_share_to_the_others_val(seed):
    voc("A/train", range(10), "dent")
    voc("A/val", range(10, 13), "dent")
    voc("B", range(20, 30), "rust")
    found = split("A", "B", seed=seed)
    val = [image.parent.as_posix() for image, _ in found.splits["val"]]
    assert val == ["A/val"] * 3 + ["B"] * 2 and len(found.splits["train"]) == 18
    shutil.copytree("A", "moved/A")
    shutil.copytree("B", "moved/B")
    again = split("moved/A", "moved/B", seed=seed).splits["val"]
    assert [image.name for image, _ in again] == [image.name for image, _ in found.splits["val"]]


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_no_photo_is_in_one_folders_train_and_anothers_val(is_saved_again):
    voc("A/train", range(6), "dent")
    voc("A/val", [6, 7], "dent")
    voc("B/train", [6, *range(10, 15)], "rust")
    voc("B/val", [15], "rust")
    if is_saved_again:
        write_image(Path("B/train/0.png"), read_image("B/train/0.png") | 1)
    found = split("A", "B")
    assert Path("B/train/0.png") not in dict(found.splits["train"])
    assert (len(found.splits["train"]), len(found.splits["val"])) == (11, 3)


def test_files_are_named_from_their_folder_on():
    roots = Path("/x/jan/data"), Path("/y/z/feb/data"), Path("/y/new")
    names = names_within(roots, [f"{root}/a/1.png" for root in roots])
    assert names == ["jan/data/a/1.png", "feb/data/a/1.png", "new/a/1.png"]


def test_class_folders_take_a_folder_of_one_new_class_whose_word_is_the_last():
    class_folders("A", good=range(3), scratch=range(3, 6))
    class_folders("B", dent=[0, 10, 11])
    found = read_folder(["A", "B"])
    assert found.labels == ["good", "scratch", "dent"] and not found.unannotated
    assert np.bincount([label for _, label in found.entries]).tolist() == [2, 3, 3]


def test_class_folders_and_a_table_of_tags_give_tags():
    class_folders("A", dent=range(2), rust=range(2, 4))
    for seed in (4, 5):
        picture(f"B/{seed}.png", seed)
    write(Path("B/_classes.csv"), "filename,stain,rust\n4.png,1,1\n5.png,0,0\n")
    found = read_folder(["A", "B"])
    assert found.kind is LabelKind.TAGS and summary(found) == {
        ("A", "dent", "stain"),
        ("A", "rust", "stain"),
        ("B", "rust stain", "dent"),
        ("B", "", "dent"),
    }


def test_an_added_folder_of_defects_is_tested_on_and_never_learned_as_good():
    class_folders("A/train", good=range(20))
    class_folders("B", dent=[20, 21])
    class_folders("C/test", dent=[0, 21])
    with pytest.raises(DataError, match="'dent' may hold good parts or a kind of defect"):
        read_folder(["A", "B"])
    train, test = map(read_folder(["A", "C"]).splits.get, ["train", "test"])
    assert len(train + test) == 21 and not any(own.defect or i.stem == "0" for i, own in train)
    assert [own.defect for _, own in test][:3] == ["dent", "dent", None]


def test_label_maps_get_one_background_and_are_laid_over_each_other():
    maps("A", [0, 1], ["background", "crack"], [0, 1, 0, 0])
    maps("B", [1, 2], ["_background_", "rust"], [0, 0, 1, 0])
    found = read_folder(["A", "B"])
    assert found.labels == ["background", "crack", "rust"]
    rows = [(stripes(mask), {*found.unannotated.get(image, ())}) for image, mask in found.entries]
    assert rows == [([0, 1, 0, 0], {"rust"}), ([0, 1, 2, 0], set()), ([0, 0, 2, 0], {"crack"})]


def test_a_new_folders_background_is_any_class_of_one_that_has_none():
    maps("A", [0], ["road", "field"], [0, 1, 0, 1])
    maps("B", [1], ["background", "car"], [0, 0, 1, 0])
    found = read_folder(["A", "B"])
    image, mask = found.entries[1]
    assert found.labels == ["road", "field", "car"] and stripes(mask) == [0, 0, 2, 0]
    assert found.unannotated[image] == {"road", "field"}


def test_a_models_classes_are_spared_where_the_data_only_lists_them(capsys):
    yolo("B", range(2), ["dent", "scratch", "rust"], 2)
    absent = absent_classes(found := read_folder("B"), ["dent", "rust", "stain"])
    assert summary(sparing(found, absent)) == {("B", "rust", "dent")}
    assert "train OLD NEW" in capsys.readouterr().err


def test_folders_that_cannot_be_matched_are_refused():
    voc("A", range(2), "dent")
    yolo("ids", range(2, 4), None, 0)
    class_folders("classes", cat=[4, 5], dog=[6, 7])
    with pytest.raises(DataError, match=r"ids has ids but no names.*labels\.txt"):
        read_folder(["A", "ids"])
    with pytest.raises(DataError, match="A gives objects; classes gives one class"):
        read_folder(["A", "classes"])
    with pytest.raises(DataError, match="missing does not exist"):
        read_folder(["A", "missing"])
    for data in ([], ["A", 3]):
        with pytest.raises(UsageError, match="a folder or a list of folders"):
            read_folder(data)
    assert read_folder(["A", "./A/"]) == read_folder("A")
