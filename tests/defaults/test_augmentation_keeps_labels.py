"""No default augmentation gives an image a label that is no longer true."""

import csv
from pathlib import Path

import cv2
import numpy as np
import pytest

import paddlekit as pdx
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import make_plan

SIDE, REACH = 96, 13
PLACES = [(24, 24), (72, 24), (24, 72), (72, 72)]
ARROWS = [[(1, 0), (-1, -1), (-1, 1)], [(-1, 0), (1, -1), (1, 1)]]
PEAKS = [[(0, -1), (-1, 1), (1, 1)], [(0, 1), (-1, -1), (1, -1)]]
SQUARE, DIAMOND = [(-1, -1), (1, -1), (1, 1), (-1, 1)], [(0, -1), (1, 0), (0, 1), (-1, 0)]


def plan(data, task=None, **choices):
    usual = {"save_dir": "output", "devices": "cpu"}
    request = FolderRequest(
        data=data, task=task, settings={"pretrain_weights": None}, **usual, **choices
    )
    return make_plan(request)


def kinds_for(data, task=None, **choices):
    return set(plan(data, task, **choices).model.card.recipe["augment"])


def scenes(outlines, count, seed=0, place_of=None, lamp=0):
    """Images, each with its label map and a row of class and centre for each of its shapes."""
    rng = np.random.default_rng(seed)
    for _ in range(40):
        image = rng.integers(110, 160, (SIDE, SIDE, 3)) + np.linspace(0, lamp, SIDE)[:, None]
        image, label_map, rows = image.astype("u1"), np.zeros((SIDE, SIDE), "u1"), []
        for place in rng.permutation(4)[:count]:
            number = int(place_of(place) if place_of else rng.integers(len(outlines)))
            centre = PLACES[place] + rng.integers(-6, 7, 2)
            points = [np.multiply(outlines[number], REACH) + centre]
            cv2.fillPoly(image, points, (20, 20, 20))
            cv2.fillPoly(label_map, points, number + 1)
            rows.append((number, *centre))
        yield image, label_map, rows


def yolo_shape(task, centre):
    tilted = np.multiply([(-1.2, -1), (1, -1.2), (1.2, 1), (-1, 1.2)], REACH) + centre
    numbers = tilted.ravel() if task == "obb" else np.r_[centre, 2 * REACH, 2 * REACH]
    return " ".join(map(str, (numbers / SIDE).clip(0, 1)))


def saved(task, drawn, names=("first", "second")):
    """Shapes of a class that has no name get no label."""
    root, table = Path("data"), [("image", "labels")]
    for number, (image, label_map, rows) in enumerate(drawn):
        rows = [row for row in rows if row[0] < len(names)]
        files = {f"{names[rows[0][0]] if task == 'cls' else 'images'}/{number}.png": image}
        if task == "seg":
            files[f"masks/{number}.png"] = label_map * (label_map <= len(names))
        for name, pixels in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(root / name), pixels)
        table.append((f"images/{number}.png", ";".join({names[row[0]] for row in rows})))
        if task in ("det", "obb"):
            (root / "labels").mkdir(exist_ok=True)
            boxes = (f"{n} {yolo_shape(task, centre)}\n" for n, *centre in rows)
            (root / f"labels/{number}.txt").write_text("".join(boxes))
            (root / "classes.txt").write_text("\n".join(names))
    if task == "multilabel":
        with (root / "labels.csv").open("w", newline="") as file:
            csv.writer(file).writerows(table)
    return root


@pytest.mark.parametrize(
    ("task", "count"), [("cls", 1), ("multilabel", 1), ("det", 4), ("obb", 4), ("seg", 4)]
)
@pytest.mark.parametrize(("outlines", "is_flipped"), [(ARROWS, False), (PEAKS, True)])
def test_mirror_images_are_not_flipped_whatever_their_names(task, count, outlines, is_flipped):
    kinds = kinds_for(saved(task, scenes(outlines, count)), task)
    assert ("flip" in kinds) == is_flipped and "turn" not in kinds


@pytest.mark.parametrize("task", ["obb", "seg"])
@pytest.mark.parametrize("seed", range(3))
def test_shapes_that_survive_are_flipped_and_turned_under_any_lamp(task, seed):
    data = saved(task, scenes([SQUARE, DIAMOND], 3, seed, lamp=90))
    assert kinds_for(data, task) >= {"flip", "turn"}


@pytest.mark.parametrize("task", ["det", "seg"])
def test_twins_that_differ_only_in_their_side_are_not_flipped(task):
    data = saved(task, scenes([DIAMOND, DIAMOND], 4, place_of=lambda place: place % 2))
    assert "flip" not in kinds_for(data, task)


@pytest.mark.parametrize("task", ["det", "seg"])
def test_a_class_whose_mirror_image_is_background_is_not_flipped(task):
    assert "flip" not in kinds_for(saved(task, scenes(ARROWS, 4), names=["wrong way"]), task)


@pytest.mark.parametrize(
    ("name", "is_flipped"), [("turnLeft", False), ("左手", False), ("bright", True), ("up", True)]
)
def test_a_name_needs_no_evidence(name, is_flipped):
    data = saved("det", scenes([SQUARE, DIAMOND], 2), names=[name, "other"])
    assert ("flip" in kinds_for(data)) == is_flipped


def test_whole_images_are_not_flipped_where_the_test_can_tell_nothing(caplog):
    assert "flip" not in kinds_for(saved("cls", scenes([SQUARE, SQUARE], 1)))
    assert "could not show" in caplog.text


def test_small_mirror_images_in_large_photos_are_not_flipped():
    data, margin = saved("det", scenes(ARROWS, 4)), 1952
    for path in data.glob("labels/*.txt"):
        image = cv2.imread(picture := f"{data}/images/{path.stem}.png")
        cv2.imwrite(picture, np.pad(image, ((0, 0), (margin, margin), (0, 0))))
        rows = np.loadtxt(path)
        rows[:, 1::2] = (rows[:, 1::2] * SIDE + (margin, 0)) / (SIDE + 2 * margin)
        np.savetxt(path, rows, "%g")
    assert "flip" not in kinds_for(data)


def test_the_user_has_the_last_word(caplog):
    assert kinds_for(saved("det", scenes(ARROWS, 4)), augment="flip") == {"flip"}
    assert "No flips" not in caplog.text


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(64, 160), (200, 64), (96, 96)])
def test_a_classifier_always_sees_every_corner(shape, dtype):
    rng, white = np.random.default_rng(0), np.iinfo(dtype).max
    for number in range(10):
        image = rng.integers(white // 8, size=(*shape, 3), dtype=dtype)
        for corner in np.s_[:8, :8], np.s_[:8, -8:], np.s_[-8:, :8], np.s_[-8:, -8:]:
            image[corner] = white
        Path("data", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"data/{'ab'[number % 2]}/{number}.png", image)
    made = plan("data")
    for sample in [made.val_set[0], *(made.train_set[0] for _ in range(30))]:
        is_bright = sample.image[..., 0] > 0.75 * sample.image[..., 0].max()
        assert cv2.connectedComponents(is_bright.astype(np.uint8))[0] == 1 + 4


@pytest.mark.slow
def test_left_and_right_are_learned():
    pdx.train(saved("det", scenes(ARROWS, 4)), epochs=30, keep_checkpoints=1)
    assert pdx.load_details("output/best_model")["summary"]["bbox_ap50"] > 0.98


@pytest.mark.slow
def test_evidence_at_the_edge_is_learned():
    rng = np.random.default_rng(0)
    for number in range(100):
        image, folder = rng.integers(150, 200, (64, 160, 3), "u1"), ("fine", "spot")[number % 2]
        if number % 2:
            cv2.circle(image, (int(rng.choice([14, 146])), 32), 10, (0, 0, 255), -1)
        Path("data", folder).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"data/{folder}/{number}.png", image)
    assert pdx.train("data", "ResNet18", keep_checkpoints=1).card.eval_metrics["acc1"] == 1
