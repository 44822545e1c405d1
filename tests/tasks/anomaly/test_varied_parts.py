"""Good parts that vary: a distance at each of DINOv2's stages, its weights, and a common scale."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import paddle
import pytest

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.errors import UsageError
from paddlekit.io.imaging.images import read_image, write_image
from paddlekit.structures.sample import Sample
from paddlekit.tasks.anomaly import memory_bank, scale
from paddlekit.tasks.anomaly.families.patch_networks import AllStages
from paddlekit.tasks.anomaly.recipe import FrozenAnomalyRecipe
from paddlekit.tasks.anomaly.transforms import Rescale
from paddlekit.tasks.search import Budget

DATA = tasks.named("anomaly").data


def unit_levels(rows):
    """From [patches, levels, width] to the rows that a network gives."""
    return np.float32(rows / np.linalg.norm(rows, axis=2, keepdims=True)).reshape(len(rows), -1)


def distances(patches, bank):
    return memory_bank.patch_distances(patches, bank, np.ones(len(bank.owners), bool))


def test_each_level_finds_its_own_nearest_patch():
    a, b = np.eye(2, dtype=np.float32)
    bank = memory_bank.MemoryBank(np.array([[*a, *a], [*b, *b]]), np.arange(2), np.ones((2, 2)))
    assert distances(np.array([[*a, *b], [*a, *-b]]), bank) == pytest.approx([0, 1])


@pytest.mark.parametrize("seed", range(3))
def test_a_level_that_varies_much_does_not_drown_a_steady_one(seed):
    rng = np.random.default_rng(seed)
    looks = rng.normal(size=(2, 32))

    def image(steady=0.1):
        return unit_levels(looks + rng.normal(size=(40, 2, 32)) * [[steady], [1.0]])

    bank = memory_bank.build_bank([image() for _ in range(20)], 400, rng, levels=2)
    good, faint = distances(image(), bank), distances(image(steady=0.3), bank)
    assert faint.min() > good.max()


@pytest.mark.parametrize("seed", range(3))
def test_a_change_counts_more_on_a_plain_face_than_in_grain(seed):
    rng = np.random.default_rng(seed)
    plain, grain = rng.normal(size=(2, 2, 64))

    def patches(look, spread):
        return unit_levels(look + rng.normal(size=(20, 2, 64)) * spread)

    images = [np.vstack([patches(plain, 0.1), patches(grain, 0.4)]) for _ in range(20)]
    bank = memory_bank.build_bank(images, 800, rng, levels=2)
    flawed, good = patches(plain, 0.4), patches(grain, 0.4)
    even = bank._replace(weights=np.ones_like(bank.weights))
    assert distances(flawed, even).mean() < distances(good, even).mean()
    assert distances(flawed, bank).mean() > 1.2 * distances(good, bank).mean()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_identical_images_give_usable_weights(count):
    rng = np.random.default_rng(0)
    image = unit_levels(rng.normal(size=(3, 4, 8)))
    bank = memory_bank.build_bank([image] * count, 64, rng, levels=4)
    assert ((bank.weights > 0) & (bank.weights < 2)).all()
    assert distances(image, bank) == pytest.approx(0, abs=1e-5)


def test_the_network_scores_as_training_does(narrow_dinov2):
    rng, net = np.random.default_rng(0), AllStages("DINOv2_small", 3, 100)
    *images, new = (unit_levels(rng.normal(size=(30, 4, 64))) for _ in range(4))
    net.remember(bank := memory_bank.build_bank(images, 100, rng, net.levels))
    score, heat = net.scores(paddle.to_tensor(np.ascontiguousarray(new.T).reshape(1, -1, 5, 6)))
    expected = distances(new, bank)
    assert heat.numpy().ravel() == pytest.approx(expected / (expected + 1), abs=1e-5)
    worst = np.sort(expected)[-4:].mean()
    assert memory_bank.image_distance(expected, least_top=net.least_top) == pytest.approx(worst)
    assert score.item() == pytest.approx(worst / (worst + 1), abs=1e-5)


def test_only_dinov2_has_the_levels():
    with pytest.raises(UsageError, match="needs a DINOv2 backbone"):
        pdx.anomaly.NearestPatch(backbone="ResNet18", multi_level=True)


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((100, 50), (160, 80)),
        ((50, 200), (80, 320)),
        ((3, 90), (32, 144)),
        ((900, 900), (320, 320)),
    ],
)
def test_a_rescaled_image_keeps_its_shape_within_the_limit(size, expected):
    sample = Sample.of(np.zeros((*size[::-1], 3), np.uint8))
    assert Rescale(1.6, 320**2).apply(sample, np.random.default_rng(0)).size == expected


def test_one_odd_photo_changes_neither_the_stretch_nor_the_scale():
    assert not scale.shapes_vary(np.array([(400, 300)] * 30 + [(800, 600)] * 9 + [(100, 900)]))
    assert scale.shapes_vary(np.array([(400, 300)] * 30 + [(300, 400)] * 10))
    shapes = np.array([(100, 100)] * 99 + [(4000, 4000)])
    assert scale.common_factor(shapes, 200**2, 2) == pytest.approx(2, rel=0.01)


def recipe_for(side, count, seconds):
    write_image(Path("data/train/good/0.png"), np.zeros((side, side), np.uint8))
    found = DATA.read("data", None)
    found = replace(found, splits={"train": found.splits["train"] * count})
    return FrozenAnomalyRecipe(found, "cpu", budget=Budget(seconds))


def test_a_short_budget_costs_the_enlargement_first_and_then_training_photos():
    def planned(count, seconds=600):
        recipe = recipe_for(280, count, seconds)
        return (size := recipe.image_size()), len(recipe.training_entries(size))

    # An image of 400 patches takes about 40 GFLOP, and the budget has 100 for each second.
    assert planned(50) == (448, 50) and planned(500) == (384, 500)
    assert planned(1000) == (320, 1000) and planned(100_000, 1) == (320, 100)
    for seconds in (600, 2400):
        assert planned(100_000, seconds) == (320, pytest.approx(seconds * 100 / 40, rel=0.02))


def strip(rng, width, height):
    grain = 120 + 10 * np.sin(np.arange(width) * 0.8 + rng.uniform(0, 7))
    return (grain[:, None] + rng.normal(0, 3, (height, width, 1)) + np.zeros(3)).astype(np.uint8)


@pytest.fixture
def strips(narrow_dinov2):
    """Parts of many shapes, of which the defective ones have a red spot at (30, 20)."""
    rng = np.random.default_rng(0)
    for place, count in (("train/good", 10), ("test/good", 3), ("test/spot", 3)):
        for number in range(count):
            image = strip(rng, *rng.integers(50, 150, 2))
            if "spot" in place:
                image[10:30, 20:40] = (20, 30, 220)
            write_image(Path(f"strips/{place}/{number}.png"), image)
    return Path("strips")


def assert_the_one_file_agrees(model, photos):
    model.export_onnx_model("one", end_to_end=True)
    session = onnxruntime.InferenceSession("one/model.onnx")
    for photo in photos:
        score, _, heat = session.run(None, {"image": photo[..., ::-1].copy()})
        expected = model(photo)
        assert score[0] == pytest.approx(expected.score, abs=5e-3)
        assert np.abs(heat - expected.heat_map).max() < 0.02


def test_by_default_parts_of_many_shapes_keep_their_scale_in_every_form(strips):
    pdx.train(strips, image_size=128, save_dir="run")
    model = pdx.load_model("run/best_model")
    assert model.card.init_params["multi_level"] and "Rescale" in model.card.transforms[0]
    assert pdx.evaluate(model, strips)["image_auroc"] == 1
    x1, y1, x2, y2 = model(spot := read_image(strips / "test/spot/0.png")).regions.boxes[0]
    assert x1 < 30 < x2 < 75 and y1 < 20 < y2 < 65
    rng = np.random.default_rng(1)
    assert_the_one_file_agrees(model, [spot, strip(rng, 500, 333), strip(rng, 9, 140)])


@pytest.mark.slow
def test_the_levels_work_in_tiles_and_in_int8(strips):
    model = pdx.train(strips, tile=64, save_dir="run")
    assert model.card.windows and pdx.evaluate(model, strips)["image_auroc"] == 1
    assert_the_one_file_agrees(model, [read_image(strips / "test/spot/0.png")])
    options = ["--format", "int8", "--data", str(strips), "--max-drop", "100"]
    assert not main(["export", "run/best_model", *options, "--save-dir", "small"])
    assert pdx.evaluate("small", strips)["image_auroc"] == 1
