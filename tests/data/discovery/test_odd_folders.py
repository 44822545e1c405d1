import cProfile
import os
import pstats
from pathlib import Path

import pytest
from data_support import FILES, checked, photo, write
from discovery_support import build, needs_any_bytes, needs_links, photos, read, rows
from public_layouts import mask

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import DataError

PETS = photos("cat/c{}.jpg", "dog/d{}.jpg")


@needs_links
@pytest.mark.parametrize(
    ("link", "target"), [("cat/up", ".."), ("cat/me", "."), ("all", "."), ("cat/far", "../..")]
)
def test_a_link_to_a_parent_relabels_nothing(link, target):
    (build(PETS) / link).symlink_to(target)
    found, said = read()
    assert [image.name[0] for image, _ in found.entries] == list("ccccdddd")
    assert found.labels == ["cat", "dog"] and f"holds them: data/{link}" in said


@needs_links
def test_a_link_that_puts_a_folder_in_two_classes_is_refused():
    (build(PETS) / "cat/more").symlink_to("../dog")
    with pytest.raises(DataError, match="one folder, in two classes"):
        read()


@needs_links
def test_classes_may_be_links_into_a_pool():
    build(photos("pool/1/c{}.jpg", "pool/2/d{}.jpg")).joinpath("train").mkdir()
    Path("data/train/cat").symlink_to("../pool/1")
    Path("data/train/dog").symlink_to("../pool/2")
    got = read()
    assert (got.found.labels, got.sizes) == (["cat", "dog"], {"train": 8})
    assert "Not used" not in got.said


@needs_links
@pytest.mark.parametrize(
    "command", ["check", "split", "train", "convert --to folders --save-dir out"]
)
def test_a_looping_link_is_one_error_line(command, capsys):
    Path("data").symlink_to("data")
    assert main([*command.split(), "data"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "data is a link that leads back to itself" in line


@needs_links
def test_a_link_that_leads_nowhere_is_named():
    (build(PETS) / "bird").symlink_to("/unmounted/birds")
    Path("data/cat/loop").symlink_to("loop")
    assert "data/bird" in read().said and "data/cat/loop" in read().said


def test_a_hidden_folder_of_images_gets_a_notice():
    build({**PETS, **photos(".22 cal/{}.jpg", ".git/a.png", "cat/.ipynb_checkpoints/c0.jpg")})
    found, said = read()
    assert found.labels == ["cat", "dog"] and "data/.22 cal/0.jpg" in said
    assert "Not used: 4 images" in said


@pytest.mark.parametrize("other", ["Red Fox", "red fox.", "\uff52ed fox", "red fox\u200b"])
def test_names_that_look_alike_are_one_class(other):
    table = rows("image,label", "a{}.jpg,red fox", f"b{{}}.jpg,{other}")
    build({**photos("images/a{}.jpg", "images/b{}.jpg"), "labels.csv": table})
    assert len(read().found.labels) == 1


def test_a_val_class_that_differs_by_a_no_break_space_is_trains():
    found = read(
        build(photos("train/red fox/a.jpg", "train/owl/b.jpg", "val/red\xa0fox/c.jpg"))
    ).found
    assert found.labels == ["owl", "red fox"] and found.splits["val"][0][1] == 1


def _labelled(format, stem, number):
    photo(made := Path(f"made {number}.jpg"), (100, 80))  # one picture in four sizes would leak
    folder = "ab"[number % 2] if format == "folders" else "images"
    write(f"data/{folder}/{stem}.jpg", made.read_bytes())
    if format == "masks":
        mask(f"data/masks/{stem}.png", 1)
    elif format != "folders":
        name, content = FILES[format]
        write(f"data/labels/{stem}{Path(name).suffix}", content)


@pytest.mark.parametrize("format", ["folders", "voc", "yolo", "labelme", "masks"])
@pytest.mark.parametrize(
    "stem",
    [
        pytest.param("caf\udce9 ", marks=needs_any_bytes, id="not UTF-8"),
        pytest.param(
            "猫" * 75,
            marks=pytest.mark.skipif(os.name == "nt", reason="paths end at 260 characters"),
            id="long",
        ),
    ],
)
def test_odd_names_go_through_split(format, stem, capsys):
    for number in range(4):
        _labelled(format, f"{stem}{number}" if number else "Größe", number)
    images = sorted(image for image, _ in read().found.entries)
    assert pdx.tools.split_folder("data", 0.5) == {"train": 2, "val": 2, "test": 0}
    assert sorted(image for image, _ in read().found.entries) == images
    status, facts = checked(capsys, "data")
    assert (status, facts["unused"]["images"]) == (0, 0)


@pytest.mark.parametrize("name", ["0.xml", "0_mask.png"])
def test_pairing_files_of_one_name_takes_linear_work(name):
    def calls(count):
        photo("one.jpg")
        mask("one.png", 1)
        label = FILES["voc"][1] if name == "0.xml" else Path("one.png").read_bytes()
        for number in range(count):
            write(f"{count}/clip{number}/0.jpg", Path("one.jpg").read_bytes())
            write(f"{count}/clip{number}/{name}", label)
        with cProfile.Profile() as profile:
            assert read(str(count)).sizes == {"train": count}
        return pstats.Stats(profile).total_calls

    assert calls(120) < 4.5 * calls(30)
