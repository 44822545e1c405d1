"""`split --overwrite` on a dataset that has grown, and copies in a written split."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from data_support import FILES, photo, write
from PIL import Image

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.errors import UsageError


def sides():
    splits = read_folder("data").splits
    return {image.name: split for split, part in splits.items() for image, _ in part}


def grow(format, numbers):
    """`data` gets these images too, as if they had been labelled there."""
    if format in ("folders", "table"):
        for n in numbers:
            photo(f"data/{'images' if format == 'table' else 'ab'[n % 2]}/p{n}.png")
        if format == "table":
            rows = "".join(f"p{n}.png,{n % 2},{int(n % 3 == 0)}\n" for n in range(numbers.stop))
            write("data/images/_classes.csv", "filename,cat,dog\n" + rows)
        return
    for n in numbers:
        photo(f"plain/p{n}.png")
        write(f"plain/p{n}.txt", "".join(FILES["yolo"][1].splitlines(True)[: 1 + n % 2]))
    write("plain/classes.txt", "cat\ndog")
    shutil.rmtree("converted", ignore_errors=True)
    pdx.tools.convert_folder("plain", "converted", format)
    shutil.copytree("converted", "data", dirs_exist_ok=True)


@pytest.mark.parametrize("format", ["folders", "table", "voc", "coco", "yolo", "masks"])
def test_added_images_are_taken_and_the_others_keep_their_sides(format, capsys):
    command = ["split", "data", "--val", "0.2", "--test", "0.1", "--seed", "3", "--overwrite"]
    grow(format, range(20))
    assert main(command[:-1]) == 0
    before = sides()
    grow(format, range(20, 40))
    capsys.readouterr()
    assert main(command) == 0
    said, after = capsys.readouterr().err, sides()
    assert "20 new images" in said and "WARNING" not in said
    assert len(after) == 40 and before.items() < after.items()
    counts = [list(after.values()).count(split) for split in ("val", "test")]
    assert counts == pytest.approx([8, 4], abs=1)
    assert main(command) == 0 and sides() == after
    assert main([*command, "--seed", "4"]) == 0 and sides() != after
    assert "have changed sides" in capsys.readouterr().err


@pytest.mark.parametrize("format", ["folders", "coco"])
def test_sides_are_kept_in_another_save_dir_too(format):
    def val():
        pdx.tools.split_folder("data", save_dir="lists", overwrite=True)
        return set(re.findall(r"p(\d+)\.png", next(Path("lists").glob("val*")).read_text()))

    grow(format, range(20))
    before = val()
    grow(format, range(20, 60))
    assert len(before) == 4 and {n for n in val() if int(n) < 20} == before


def test_a_share_that_the_kept_sides_deny_is_named(capsys):
    grow("folders", range(20))
    pdx.tools.split_folder("data")
    grow("folders", range(20, 22))
    assert pdx.tools.split_folder("data", 0.5, overwrite=True)["val"] == 6
    assert "val has 27% of the images, not 50%" in capsys.readouterr().err
    assert pdx.tools.split_folder("data", 0.5, seed=1, overwrite=True)["val"] == 11


@pytest.mark.parametrize("format", ["folders", "yolo"])
@pytest.mark.parametrize("name", [b"caf\xe9", "猫咪".encode("gbk"), "猫".encode() * 75])
def test_any_name_is_read_back_from_the_lists(name, format):
    try:
        stems = [os.fsdecode(name), "狗", *"abcdefgh"]
        Path(stems[0]).touch()
    except (OSError, UnicodeError):
        pytest.skip("This file system takes only Unicode names.")
    for n, stem in enumerate(stems):
        folder = Path("data", "images" if format == "yolo" else "ab"[n % 2])
        photo(folder / f"{n}.png")
        (folder / f"{n}.png").rename(folder / f"{stem}.png")
        if format == "yolo":
            write(f"data/labels/{stem}.txt", "0 0.5 0.5 0.4 0.4\n")
    pdx.tools.split_folder("data")
    before = sides()
    pdx.tools.split_folder("data", overwrite=True)
    assert before.keys() == {f"{stem}.png" for stem in stems} and sides() == before


def test_lists_do_not_name_the_cached_masks_of_flawless_images():
    for n in range(10):
        photo(f"data/images/good/g{n}.png", (16, 16))
        photo(f"data/images/crack/c{n}.png", (16, 16))
        Path("data/masks/crack").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.eye(16, dtype=np.uint8)).save(f"data/masks/crack/c{n}.png")
    assert pdx.tools.split_folder("data") == {"train": 16, "val": 4, "test": 0}
    assert "empty" not in Path("data/train_list.txt").read_text() and len(sides()) == 20


def test_an_archive_is_not_split():
    grow("folders", range(10))
    with pytest.raises(UsageError, match="Unpack it"):
        pdx.tools.split_folder(shutil.make_archive("packed", "zip", "data"))


def test_a_new_class_comes_last_and_the_lists_own_names_stand():
    grow("folders", range(10))
    pdx.tools.split_folder("data")
    write("data/labels.txt", "Cat\nDog\n")
    for name in ("a/new", "aardvark/x", "aardvark/y"):
        photo(f"data/{name}.png")
    pdx.tools.split_folder("data", overwrite=True)
    found = read_folder("data")
    assert found.labels == ["Cat", "Dog", "aardvark"] and len(found.entries) == 13
    assert {(i.parent.name, n) for i, n in found.entries} == {("a", 0), ("b", 1), ("aardvark", 2)}


def test_classes_that_only_the_lists_know_are_not_guessed():
    for n in range(11):
        photo(f"data/day{n % 2}/p{n}.png")
    for split, numbers in (("train", range(8)), ("val", (8, 9))):
        write(f"data/{split}_list.txt", "".join(f"day{n % 2}/p{n}.png {n % 3}\n" for n in numbers))
    write("data/labels.txt", "a\nb\nc\n")
    before = dict(read_folder("data").entries)
    pdx.tools.split_folder("data", overwrite=True)
    assert dict(read_folder("data").entries) == before


def test_copies_share_a_side_also_when_they_come_later():
    def copy_all(mark):
        for n in range(20):
            photo(f"data/{'ab'[n % 2]}/p{n}_jpg.rf.{mark}.png")

    copy_all("aa"), copy_all("bb")
    assert pdx.tools.split_folder("data") == {"train": 32, "val": 8, "test": 0}
    copy_all("cc")
    shutil.copyfile(twin := next(Path("data/a").iterdir()), "data/a/other.png")
    pdx.tools.split_folder("data", overwrite=True)
    found = sides()
    assert found.pop("other.png") == found[twin.name]
    assert len({(name.split("_")[0], side) for name, side in found.items()}) == 20
