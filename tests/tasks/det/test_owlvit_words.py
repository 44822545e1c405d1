"""How `find` is read: words, lists, and example crops."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from paddlekit.errors import DataError, UsageError
from paddlekit.options.find import Wanted, is_readable, named, phrase_of, wanted_in


def crops(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(name, np.zeros((4, 4, 3), np.uint8))
    return tuple(map(Path, names))


@pytest.mark.parametrize(
    "find",
    [
        "raccoon,tabby cat",
        " raccoon ,  tabby   cat, ",
        "raccoon; tabby cat",
        "raccoon\r\ntabby cat\r\n",
        "raccoon . tabby cat .",
        "'raccoon'\uff0c'tabby cat'",
        "raccoon,tabby cat,Raccoon,tabby_cat,a raccoon",
        ["raccoon", "tabby cat"],
        ("raccoon,tabby cat", "raccoon"),
    ],
)
def test_words_are_read_however_they_are_typed(find):
    assert wanted_in(find) == [Wanted(name, (name,)) for name in ("raccoon", "tabby cat")]


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        *(
            (name, "traffic light")
            for name in ("traffic_light", "TrafficLight", "03_traffic-light")
        ),
        ("a photo of a cat.", "cat"),
        ("RBC", "rbc"),
        ("RBCs", "rbcs"),
        ("iPhone", "iphone"),
        ("3D printer", "3d printer"),
        ("tv/monitor", "tv/monitor"),
        ("Jalapeño", "jalapeño"),
    ],
)
def test_a_class_name_becomes_a_phrase(name, phrase):
    assert wanted_in(name) == [Wanted(name, (phrase,))] and is_readable(phrase)


@pytest.mark.parametrize("name", ["0", "class_12", "猫", "кошка", "?"])
def test_some_names_say_nothing_in_english(name):
    assert not is_readable(phrase_of(name))


def test_a_class_takes_other_words_and_a_dataset_keeps_its_names_apart():
    assert wanted_in("RBC=red blood cell, RBC = erythrocyte") == [
        Wanted("RBC", ("red blood cell", "erythrocyte"))
    ]
    names = ["Cat", "cat", "tench, Tinca tinca"]
    assert [own.name for own in wanted_in(list(map(named, names)))] == names


def test_many_words_come_in_one_text_or_in_a_file():
    words = [f"long thing number {number}" for number in range(500)]
    Path("words.txt").write_text("\n".join(words))
    for find in (",".join(words), "words.txt", Path("words.txt")):
        assert [own.name for own in wanted_in(find)] == words


def test_crops_are_given_as_files_folders_or_patterns():
    a, b, nut = crops("crops/bolt/a.png", "crops/bolt/b,c.png", "crops/nut/a.png")
    for find in ("bolt=crops/bolt", "crops/bolt", "bolt=crops/bolt/*.png", {"bolt": [a, str(b)]}):
        assert wanted_in(find) == [Wanted("bolt", (), (a, b))]
    assert wanted_in("./crops") == [Wanted("bolt", (), (a, b)), Wanted("nut", (), (nut,))]
    assert wanted_in("cat,bolt=crops/bolt") == [named("cat"), Wanted("bolt", (), (a, b))]
    assert wanted_in(f"part={b}") == [Wanted("part", (), (b,))]
    assert wanted_in(f"cat,part={a},{nut},dog")[1] == Wanted("part", (), (a, nut))


def test_a_word_stays_a_word_beside_a_folder_of_its_name():
    crops("raccoon/a.png")
    assert wanted_in("raccoon") == [named("raccoon")]


@pytest.mark.parametrize(
    ("find", "error", "words"),
    [
        (" , ", UsageError, "names nothing"),
        ("bolt=", UsageError, "NAME=WORDS"),
        (3, UsageError, "not int"),
        ({"bolt": []}, UsageError, "neither words nor examples"),
        ("bolt=lost.png", DataError, "does not exist"),
        ("bolt=lost/bolts", DataError, "does not exist"),
        ("bolt=empty", DataError, "holds no images"),
        ("lost.txt", DataError, "does not exist"),
    ],
)
def test_mistakes_are_named(find, error, words):
    Path("empty").mkdir()
    with pytest.raises(error, match=words):
        wanted_in(find)
