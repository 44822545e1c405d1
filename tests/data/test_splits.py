"""The val split that is drawn in memory, and the copies that it keeps together."""

import random
import shutil
from pathlib import Path

import pytest
from data_support import checked, photo

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.class_ids import in_earlier_order
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.splits import copies, memory
from paddlekit.data.splits.remembered import held_out_record, refuse_lost_split, with_models_split
from paddlekit.errors import DataError, ModelError
from paddlekit.stored.card import ModelCard

UUID = "0a1b2c3d-0000-4000-8000-00000000000f"
COPIES = [
    "{}_jpg.rf.9f8e7d6c5b4a.png",
    "{}_png.rf.00aa_jpg.rf.11bb.png",
    f"cat_original_{{}}.png_{UUID}.png",
    "{} - Copy.png",
    "{} - Copy (2).png",
    "{} copy 3.png",
    "{} (copy).png",
    "Copy of {}.png",
    "{} - 副本.png",
    "{}_aug_7.png",
    "{}_hflip_rot90.png",
    "aug_3_{}.png",
    "flipped_{}.png",
    "{}.jpg",
]


def listed(names, kind=LabelKind.CLASS):
    """Images that only have names. The folder is the class."""
    labels = sorted({name.split("/")[0] for name in names})
    ids = [labels.index(name.split("/")[0]) for name in names]
    targets = ids if kind is LabelKind.CLASS else [(number,) for number in ids]
    entries = [(Path("data", name), target) for name, target in zip(names, targets, strict=True)]
    return FolderData(ReadContext(), Path("data"), "", kind, labels, {"train": entries})


def val_of(found):
    return {image.relative_to(found.root).as_posix() for image, _ in found.splits["val"]}


def val(names, seed=0, **options):
    return val_of(listed(names, **options).with_val_split(seed))


@pytest.mark.parametrize("kind", [LabelKind.CLASS, LabelKind.TAGS])
@pytest.mark.parametrize("seed", range(6))
def test_an_image_keeps_its_side_as_others_come_and_go(seed, kind):
    rng = random.Random(seed)
    stems = [f"IMG_{n}" if seed % 2 else f"{rng.getrandbits(64):x}" for n in range(600)]
    names = [f"{rng.choice('abc')}/{stem}.jpg" for stem in stems]
    some = rng.sample(names, 200)
    assert val(some, seed, kind=kind) == val(names, seed, kind=kind) & set(some)
    assert 90 < len(val(names, seed)) < 150


@pytest.mark.parametrize("seed", range(5))
def test_numbered_images_give_exactly_a_fifth(seed):
    held = val([f"{name}/frame{n:03}_left.png" for name in "ab" for n in range(50)], seed)
    assert len(held) == 20 and len({int(name[7:10]) % 5 for name in held}) > 2  # no fixed stride


@pytest.mark.parametrize("seed", range(20))
def test_a_small_class_is_on_both_sides_unless_it_has_one_image(seed):
    held = val(["one/x.png", "two/x.png", "two/y.png", *(f"six/{c}.png" for c in "abcdef")], seed)
    counts = [sum(name.startswith(start) for name in held) for start in ("one", "two", "six")]
    assert counts[:2] == [0, 1] and 0 < counts[2] < 6


def test_unlucky_lots_leave_training_two_thirds_of_a_few_images():
    names = [f"cat/{letter}.png" for letter in "abcdefghijklmnopqrstu"]
    assert max(len(val(names, seed)) for seed in range(200)) == 7


@pytest.mark.parametrize("form", COPIES)
def test_a_copy_goes_with_its_photo_and_moves_nothing(form):
    stems = [f"p{n}" for n in range(30)]
    photos, made = ([f"cat/{f.format(stem)}" for stem in stems] for f in ("{}.png", form))
    before, after = val(photos), val(photos + made)
    assert after == before | {c for p, c in zip(photos, made, strict=True) if p in before}


@pytest.mark.parametrize("form", ["cat ({})", "cat_aug_{}", "aug_{}", "parrot{}", "photocopy {}"])
def test_unrelated_photos_are_not_taken_for_copies(form):
    stems = [form.format(n) for n in range(20)]
    assert len(set(copies.photo_names(["par", "photo", *stems]))) == 22


def fill(numbers, names=("cat", "dog")):
    for name in names:
        for number in numbers:
            photo(f"data/{name}/{name}{number}.bmp", (16, 16))


def test_identical_files_stay_together_under_any_name():
    fill(range(20))
    before = val_of(read_folder("data").with_val_split(0))
    twins = {f"cat/cat{n}.bmp": f"cat/download_{7 * n}.bmp" for n in range(20)}
    for source, twin in twins.items():
        shutil.copyfile(f"data/{source}", f"data/{twin}")
    after = val_of(read_folder("data").with_val_split(0))
    assert after == before | {twins[name] for name in before & twins.keys()}


def test_files_that_differ_are_not_read_whole(monkeypatch):
    fill(range(20))
    read = []
    monkeypatch.setattr(copies, "digests_of", lambda images: read.extend(images) or [])
    assert len(read_folder("data").with_val_split(0).splits["val"]) == 8 and not read


def test_copies_that_a_users_splits_part_are_named(capsys):
    for split, mark in (("train", "aa"), ("valid", "bb")):
        for name in ("cat", "dog"):
            photo(f"data/{split}/{name}/0.png")  # each split counts from 0
            photo(f"data/{split}/{name}/{split}_jpg.rf.{mark}.png")
        photo(f"data/{split}/cat/shared_jpg.rf.{mark}.png")
    leaks = [p for p in checked(capsys, "data")[1]["problems"] if "leak" in p["message"]]
    assert len(leaks) == 1 and leaks[0]["message"].count("shared_jpg.rf.") == 2


def test_a_model_keeps_its_sides_through_renaming_and_growth():
    def digests(found, split):
        return set(memory.digests_of([image for image, _ in found.splits[split]]))

    fill(range(10))
    first = read_folder("data").with_val_split(0)
    trained, held = digests(first, "train"), digests(first, "val")
    recipe = {"split_digest": first.split_digest, "held_out": held_out_record(first)}
    card = ModelCard("M", "classifier", 2, recipe=recipe, trained_on=memory.packed(trained))
    for number, path in enumerate(sorted(Path("data").glob("*/*"))):
        path.rename(path.with_name(f"renamed_{3 * number}.bmp"))
    fill(range(10, 20))
    later, is_its_own = with_models_split(read_folder("data"), card, 0)
    assert is_its_own and trained < digests(later, "train") and held < digests(later, "val")


# What the first release drew from fill(range(10)) with seed 0.
RELEASED_DIGEST = "a0f4ce96e7de4301"
RELEASED_VAL = {"cat/cat3.bmp", "cat/cat7.bmp", "dog/dog0.bmp", "dog/dog9.bmp"}


def test_a_released_model_gets_the_split_that_it_drew():
    fill(range(10))
    card = ModelCard("M", "classifier", 2, recipe={"split_digest": RELEASED_DIGEST})
    found, is_its_own = with_models_split(read_folder("data"), card, 0)
    assert is_its_own and val_of(found) == RELEASED_VAL
    assert val_of(read_folder("data").with_val_split(0)) != RELEASED_VAL
    fill(range(10, 30))
    assert not with_models_split(read_folder("data"), card, 0)[1]


def test_a_released_run_does_not_resume_on_a_split_that_is_lost():
    fill(range(10))
    card = ModelCard("M", "classifier", 2, recipe={"split_digest": RELEASED_DIGEST})
    refuse_lost_split(read_folder("data"), card)
    Path("data/cat/cat0.bmp").unlink()
    with pytest.raises(DataError, match="does not record which images it held out"):
        refuse_lost_split(read_folder("data"), card)


def test_memory_takes_eight_characters_an_image_and_refuses_damage():
    digests = {random.Random(n).randbytes(6) for n in range(100)}
    text = memory.packed(digests)
    assert len(text) == 800 and memory.unpacked(text) == digests
    with pytest.raises(ModelError, match="trained_on"):
        memory.unpacked(text[:-1])


def test_an_edited_file_is_another_image():
    photo("a.bmp"), photo("b.bmp")
    before = memory.digests_of(["a.bmp"])
    Path("b.bmp").replace("a.bmp")
    assert memory.digests_of(["a.bmp"]) != before


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("abcd", "bcda"), ("abd", "bad"), ("xyz", "xyz"), ("cb", "bc"), ("bb", "bb")],
)
def test_known_classes_keep_their_places(labels, expected):
    assert in_earlier_order(list(labels), list("bcd")) == list(expected)
