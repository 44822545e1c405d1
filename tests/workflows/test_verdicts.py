"""The opening sentence leads with what matters, and promises no more than new images will give."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import Smooth

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.io.imaging.images import write_image
from paddlekit.structures.operating_point import ClassScores
from paddlekit.tasks.cls.metrics import score_classes
from paddlekit.tasks.cls.review import ClassReview
from paddlekit.tasks.intervals import share_interval
from paddlekit.tasks.multilabel.metrics import score_tags
from paddlekit.tasks.multilabel.review import TagReview
from paddlekit.tasks.seg.review import MapReview
from paddlekit.workflows import remarks


def classified(pairs, labels=("ok", "scratch"), **noted):
    """`pairs` counts the images of each true and given class."""
    truths, given = np.array([pair for pair, count in pairs.items() for _ in range(count)]).T
    details = score_classes(truths, np.eye(len(labels))[given], labels)[1]
    return ClassReview({**details, "files": list(map(str, range(len(truths)))), **noted})


def test_a_rare_class_comes_before_the_accuracy():
    said = classified({(0, 0): 94, (0, 1): 1, (1, 1): 1, (1, 0): 4}).verdict()
    assert said.startswith("Of the weakest class, scratch, found 1 of 5 images (20%), with 1 false")
    assert "expect 4% to 62% of it" in said and said.endswith("got 95 of 100 images right (95.0%).")


def test_even_classes_lead_with_the_accuracy_unless_one_fails():
    said = classified({(0, 0): 46, (0, 1): 4, (1, 1): 44, (1, 0): 6}).verdict()
    assert said.startswith("Got 90 of 100 images right") and "weakest class, scratch" in said
    assert classified({(0, 0): 50, (1, 1): 20, (1, 0): 30}).verdict().startswith("Of the weakest")


def test_one_image_against_two_makes_no_class_rare():
    pairs = {(0, 1): 1, **{(n, n): 2 for n in range(1, 6)}}
    assert classified(pairs, list("abcdef")).verdict().startswith("Got 10 of 11 images right")


def test_among_many_uneven_classes_each_counts_alike():
    pairs = {(0, 0): 200, **{(n, n * (n % 2)): 2 for n in range(1, 30)}}
    said = classified(pairs, list(map(str, range(30)))).verdict()
    assert said.startswith("On average, found 53.3% of each class's images. Got 230 of 258")


def test_a_label_map_is_not_praised_for_its_background():
    rows = [[[0, 937, 937, 1000], [1, 0, 63, 0]]] * 4
    details = {"labels": ["background", "vessel"], "files": list("abcd"), "image_pixels": rows}
    said = MapReview(details).verdict()
    assert said.startswith("The weakest class, vessel, overlaps its true area by 0%")
    assert "93" not in said and "classes is 47%" in said and said.endswith("never found vessel.")


def test_look_alikes_and_a_chosen_epoch_widen_the_interval():
    pairs = {(0, 0): 40, (1, 1): 40, (1, 0): 20}
    low, high = classified(pairs).recall_interval()
    grouped = classified(pairs, groups=np.arange(100) // 10).recall_interval()
    chosen = classified(pairs, chosen_among=10).recall_interval()
    assert grouped[0] < low - 0.2 and grouped[1] > high
    assert chosen[0] < low - 0.03 and chosen[1] == high


@pytest.mark.parametrize("images", [4, 30])
def test_an_interval_of_pixels_holds_the_true_share(images):
    shares = np.random.default_rng(0).beta(6, 4, (300, images))
    intervals = [share_interval(1000 * own, np.full(images, 1000)) for own in shares]
    assert np.mean([low <= 0.6 <= high for low, high in intervals]) > 0.92


def test_thresholds_that_val_chose_do_not_flatter_the_interval():
    rng, images, gaps = np.random.default_rng(0), np.arange(40), []
    for _ in range(40):
        truth = images < 12
        scores = rng.normal(0.4 + 0.2 * truth, 0.1).clip(0.01, 0.99)
        details = score_tags(truth[:, None], scores[:, None], ["dent"], None)[1]
        details["files"] = list(map(str, images))
        own = ClassScores(scores[truth], images[truth], scores[~truth], images[~truth], 40)
        fair = {**details, "hits_as_if_new": remarks.hits_as_if_new({0: own}, images, None)}
        gaps.append(TagReview(details).recall_interval()[0] - TagReview(fair).recall_interval()[0])
    assert min(gaps) >= 0 and np.mean(gaps) > 0.02


def photograph(folder, scenes, shots):
    """Each scene has its own colours, which every shot of it shows in another arrangement."""
    rng, paths = np.random.default_rng(0), []
    for scene in range(scenes):
        colours = rng.integers(256, size=(40, 3), dtype=np.uint8)
        for shot in range(shots):
            image = cv2.resize(colours[rng.integers(40, size=(16, 16))], (32, 32), interpolation=0)
            paths.append(Path(folder, "ab"[scene % 2], f"{scene}-{'wxyz'[shot]}.png"))
            write_image(paths[-1], image)
    return paths


def test_val_from_the_scenes_of_train_is_said_to_flatter():
    paths = photograph("data", 30, 4)
    noted = remarks.resemblance_of(paths[::4], sorted({*paths} - {*paths[::4]}), is_drawn=False)
    said = classified({(0, 0): 15, (1, 1): 15}, **noted).verdict()
    assert "may score far lower: 100% of these resemble a training photo" in said
    assert not remarks.resemblance_of(paths[:32], paths[32:], is_drawn=False)


def test_a_drawn_split_keeps_the_shots_of_a_scene_together():
    photograph("data", 30, 4)
    splits = read_folder("data").with_val_split(0).splits
    train, val = ({image.stem[:-2] for image, _ in splits[name]} for name in ("train", "val"))
    assert not train & val and 3 <= len(val) <= 9


def test_unrelated_photos_are_neither_grouped_nor_doubted():
    paths = photograph("data", 100, 1)
    found = read_folder("data")
    assert len(set(found.photos(found.entries))) == 100
    assert not remarks.resemblance_of(paths[:20], paths[20:], is_drawn=True)


def test_training_and_evaluate_say_the_same(capsys):
    photograph("data", 16, 4)
    usual = {"epochs": 1, "image_size": 32, "pretrain_weights": None, "use_vdl": False}
    model = pdx.train("data", Smooth(2), augment="none", **usual)
    verdict = pdx.evaluate("output/best_model", "data").verdict
    assert "New photos may score lower" in verdict and verdict in capsys.readouterr().err
    assert "New photos may score lower" in Path("output/report.html").read_text("utf-8")
    model.card.folder = None  # As for an export, nothing that training noted is at hand.
    assert "New photos may score lower" in pdx.evaluate(model, "data").verdict
    trained = pdx.evaluate(model, "data", split="train").verdict
    assert re.match(r"The model was trained on \d+ of the scored images", trained)


@pytest.mark.slow
def test_real_shelves_are_noticed_and_real_splits_are_not(reference):
    def images(name):
        splits = read_folder(reference / "data" / name).splits
        return ([image for image, _ in splits[split]] for split in ("val", "train"))

    val, train = images("groceries_cls")
    assert remarks.resemblance_of(train[::5], sorted({*train} - {*train[::5]}), is_drawn=False)
    assert not remarks.resemblance_of(val, train, is_drawn=False)
    assert not remarks.resemblance_of(*images("clothing_cls"), is_drawn=False)
