"""With no option, a score covers all that it should, and nothing that would flatter it."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from data_support import photo
from labelling_support import Colours
from support import Smooth

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.splits.choosing import with_sound_splits, with_val
from paddlekit.data.splits.memory import digests_of, packed, unpacked
from paddlekit.data.splits.trained import trained_among
from paddlekit.errors import DataError, ModelError, UsageError
from paddlekit.inference.methods import run_evaluation
from paddlekit.io.imaging.images import write_image
from paddlekit.io.imaging.label_maps import write_label_map
from paddlekit.paddlex.methods import SegmenterMethods
from paddlekit.stored.card import ModelCard

QUICK = {"epochs": 1, "image_size": 32, "batch_size": 8, "use_vdl": False}


def fill(folder, count=10):
    for name in "ab":
        for number in range(count):
            photo(f"{folder}/{name}/{number}.png")
    return Path(folder)


def save_again(source, target, size=(70, 56)):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(
        str(target), cv2.resize(cv2.imread(str(source)), size), [cv2.IMWRITE_JPEG_QUALITY, 70]
    )


def train(data, **options):
    return pdx.train(data, Smooth(2), **{**QUICK, "pretrain_weights": None, **options})


def images_of(data, split):
    return [Path(image) for image, _ in pdx.datasets.load(data, split).file_list]


def val_files(run):
    return json.loads(Path(run, "best_model/eval_details.json").read_bytes())["files"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A folder without a split, and the checkpoint that it trained."""
    folder = tmp_path_factory.mktemp("run")
    train(data := fill(folder / "data"), save_dir=folder / "output")
    return data, folder / "output/best_model"


def test_copies_in_other_sizes_do_not_lie_on_both_sides():
    rng, photo_of = np.random.default_rng(0), {}
    names = iter(rng.permutation(999))
    for number in range(24):
        photo(original := f"originals/{number}.png", (112, 112))
        for side in (112, 104, 96):
            save_again(
                original, path := Path("data", "ab"[number % 2], f"{next(names)}.jpg"), (side, side)
            )
            photo_of[path] = number
    known = unpacked(train("data").card.trained_on)
    digests = digests_of(list(photo_of))
    trained = {
        own for own, digest in zip(photo_of.values(), digests, strict=True) if digest in known
    }
    scored = {photo_of[Path("data", file)] for file in val_files("output")}
    assert 3 <= len(scored) <= 8 and trained == set(range(24)) - scored


def test_a_new_folder_is_scored_whole(run):
    assert len(pdx.evaluate(run[1], fill("new")).details["files"]) == 20


def test_a_folder_of_the_models_val_images_is_scored_whole(run):
    held = images_of(run[0], "val")
    for image in held:
        write_image(Path("held", image.parent.name, image.name), cv2.imread(str(image)))
    assert len(pdx.evaluate(run[1], "held").details["files"]) == len(held) == 4


def test_trained_images_and_their_copies_are_left_out_and_counted(run):
    (data, model), new = run, fill("new")
    first, *others = images_of(data, "train")[:6]
    shutil.copyfile(first, new / "a/same.png")
    for number, image in enumerate(others):
        save_again(image, new / f"b/smaller_{number}.jpg")
    for given in (new, pdx.datasets.load(new)):
        details = pdx.evaluate(model, given).details
        assert details["left_out"]["trained"] == 6 and len(details["files"]) == 20
    compared = pdx.compare([model, model], new)
    assert compared["images"] == 20 and compared["left_out"]["trained"] == 6


def test_a_folder_of_nothing_but_copies_is_refused(run):
    for image in images_of(run[0], "train"):
        save_again(image, Path("smaller", image.parent.name, f"{image.stem}.jpg"))
    with pytest.raises(DataError, match=r"All 16 images .* --split train"):
        pdx.evaluate(run[1], "smaller")
    assert pdx.evaluate(run[1], "smaller", split="train").details["trained_on"] == 16


def test_an_export_has_no_fingerprints_and_still_knows_copies_beside_their_originals(run):
    card, original = ModelCard.read(run[1]), images_of(run[0], "train")[0]
    save_again(original, "copy.jpg")
    assert trained_among(["copy.jpg"], card) == {0}
    card.export = {"format": "onnx", "file": "model.onnx"}
    exported = ModelCard.from_file(Path("model.yml"), card.to_text())
    assert exported.trained_fingerprints is None and exported.trained_on is None
    exported.trained_on = card.trained_on  # as on the machine that made it
    assert trained_among(["copy.jpg"], exported, [original]) == {0}
    card.trained_fingerprints = card.trained_fingerprints[:-8]
    with pytest.raises(ModelError, match="trained_fingerprints"):
        trained_among(["copy.jpg"], card)


def test_fine_tuning_is_not_scored_on_what_trained_its_start(run):
    fill("data/train"), fill("data/val", 3)
    save_again(images_of(run[0], "train")[0], "data/val/a/old.jpg")
    train("data", pretrain_weights=run[1])
    assert len(val_files("output")) == 6
    assert pdx.evaluate("output/best_model", "data").details["left_out"]["trained"] == 1


def test_a_leaking_split_trains_without_the_copies_and_resumes_so():
    fill("data/train"), fill("data/val", 3), fill("data/test", 1)
    shutil.copyfile("data/val/a/0.png", "data/train/a/same.png")
    save_again("data/val/b/1.png", "data/train/b/smaller.jpg")
    save_again("data/test/a/0.png", "data/train/a/larger.jpg", (150, 120))
    clean = set(digests_of([p for p in Path("data/train").glob("*/*") if p.stem.isdigit()]))
    assert (
        unpacked(train("data").card.trained_on)
        == clean
        == set(digests_of(images_of("data", "train")))
    )
    assert unpacked(pdx.train("data", Smooth(2), resume=True, epochs=2).card.trained_on) == clean
    assert len(pdx.evaluate("output/best_model", "data").details["files"]) == 6


def test_a_flaw_on_the_same_photo_makes_no_copy():
    fill("data/train"), fill("data/val", 3)
    image = cv2.imread("data/train/a/0.png")
    image[40:42, 40:44] = 255 * (image[40, 40].mean() < 128)
    write_image(Path("data/val/a/flawed.png"), image)
    assert len(unpacked(train("data").card.trained_on)) == 20
    assert len(pdx.evaluate("output/best_model", "data").details["files"]) == 7


def test_a_val_split_that_repeats_train_is_drawn_anew():
    shutil.copytree(fill("data/train"), "data/val")
    train_set, val_set = (set(digests_of(images_of("data", split))) for split in ("train", "val"))
    assert (len(train_set), len(val_set), len(train_set | val_set)) == (16, 4, 20)


def test_a_model_keeps_a_split_that_parted_look_alikes():
    fill("data")
    save_again("data/a/0.png", held := Path("data/a/other.jpg"))
    val = [held, *Path("data/b").glob("[01].png")]
    trained = [image for image in Path("data").glob("*/*") if image not in val]
    recipe = {"split_digest": "0", "held_out": packed(digests_of(val))}
    card = ModelCard("M", "classifier", 2, recipe=recipe, trained_on=packed(digests_of(trained)))
    found = with_val(with_sound_splits(read_folder("data"), card), 0, card)
    assert {image for image, _ in found.splits["val"]} == set(val)


def test_a_model_that_cannot_say_what_trained_it_is_not_scored_on_a_guess(run):
    model = pdx.load_model(run[1])
    model.card.trained_on = model.card.recipe["held_out"] = None
    with pytest.raises(DataError, match="--split all"):
        pdx.evaluate(model, fill("new", 7))
    assert len(pdx.evaluate(model, "new", split="all").details["files"]) == 14


def test_miou_leaves_out_absent_classes_and_paddlex_keeps_its_own():

    class Segmenter(Colours, SegmenterMethods):
        pass

    model, image = Segmenter("seg"), np.zeros((32, 32, 3), np.uint8)
    image[8:20, 8:20, 2] = 255
    write_image(Path("data/images/0.png"), image)
    Path("data/masks").mkdir()
    write_label_map(Path("data/masks/0.png"), model(image).label_map)
    Path("data/labels.txt").write_text("\n".join(model.card.labels), "utf-8")
    assert pdx.evaluate(model, "data")["miou"] == 1
    assert model.evaluate(pdx.datasets.load("data"))["miou"] == 0.5
    # Training chooses its best epoch by the metrics that the pipeline sums up.
    assert run_evaluation(model, pdx.datasets.load("data"), 1)[0]["miou"] == 1
    # A class that the model gives where there is none does count.
    image[24:, 24:, 1] = 255
    write_image(Path("data/images/0.png"), image)
    compared = pdx.compare([model, model], "data")["models"][0]
    assert (
        compared["score"] == pytest.approx(compared["metrics"]["miou"])
        and compared["score"] < 2 / 3
    )


def test_a_dataset_of_another_seed_takes_the_models_split(run):
    other = pdx.datasets.load(run[0], "val", seed=3)
    details = pdx.load_model(run[1]).evaluate(other, return_details=True)[1]
    others = [Path(image).relative_to(run[0]).as_posix() for image, _ in other.file_list]
    assert details["files"] == val_files(run[1].parent) != others


def test_val_without_transforms_is_refused_beside_a_train_set_with_some(run):
    steps = pdx.cls.transforms
    training = pdx.datasets.load(
        run[0], "train", steps.Compose([steps.RandomCrop(24), steps.Normalize()])
    )
    with pytest.raises(UsageError, match="eval_dataset has none"):
        Smooth(2).train(1, training, eval_dataset=pdx.datasets.load(run[0], "val"))


def test_only_the_train_split_is_shuffled(run):
    def is_shuffled(*split, **options):
        order = pdx.datasets.load(run[0], *split, **options).order(np.random.default_rng(0))
        return order.tolist() != sorted(order)

    assert is_shuffled("train")
    assert not (is_shuffled("train", shuffle=False) or is_shuffled("val") or is_shuffled("all"))


def test_the_printed_table_is_at_the_models_thresholds(scenes):
    """The best threshold for the scored images would promise what no prediction gives."""
    small = {"backbone": "PPLCNet_x0.75", "image_size": 64, "pretrain_weights": None}
    model = pdx.train(scenes, epochs=1, use_vdl=False, **small)
    model.card.class_thresholds = [0.97, 0.98, 0.99]
    header, *rows = (line.split() for line in str(pdx.evaluate(model, scenes)).splitlines()[:4])
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    assert list(map(float, columns["threshold"])) == [0.97, 0.98, 0.99]
    assert not any(map(float, columns["recall"]))
