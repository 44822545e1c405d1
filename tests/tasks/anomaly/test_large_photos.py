"""Anomalies in large photos: the scale of the windows, their stitching and the threshold."""

from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from fastapi.testclient import TestClient

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Tiles
from paddlekit.io.imaging.images import write_image
from paddlekit.serving.server import create_app
from paddlekit.stored.card import ModelCard
from paddlekit.stored.windows import Windows
from paddlekit.structures.sample import Sample
from paddlekit.tasks.anomaly import scale
from paddlekit.tasks.anomaly.decoder import AnomalyScoring
from paddlekit.tasks.anomaly.recipe import AnomalyRecipe
from paddlekit.tasks.anomaly.windows import stitched, views_of

DATA = tasks.named("anomaly").data


@pytest.mark.parametrize("seed", range(20))
def test_a_stitched_map_has_each_patch_in_its_place(seed):
    rng = np.random.default_rng(seed)
    size, side = tuple(rng.integers(60, 700, 2).tolist()), int(rng.integers(48, 200))
    windows, places = Windows(side, side // 12), np.dstack(np.meshgrid(*map(np.arange, size)))
    views = views_of(places.astype(np.float32), windows)
    maps = np.stack([cv2.resize(view, (12, 10), interpolation=cv2.INTER_AREA) for view in views])
    found, cell = stitched(maps, windows, size), np.minimum(side, size) / (12, 10)
    assert np.abs(found.shape[1::-1] - size / cell).max() <= 0.5 + 1e-9
    expected = cv2.resize(np.float32(places), found.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert (np.abs(found - expected) <= cell / 2 + 1).all()


@pytest.mark.parametrize(("speck", "whole", "expected"), [(0.8, 0.5, 0.8), (0.3, 0.75, 0.6)])
def test_a_photo_gets_the_higher_score_of_its_windows_and_the_whole(speck, whole, expected):
    """The whole photo's limit is twice the windows', so its odds of 3 count as 1.5."""
    recipe = {"tile": 100, "tile_overlap": 10, "tile_overview": True}
    card = ModelCard("", "", 2, recipe=recipe, postprocess={"overview_limit": 2})
    photo = np.full((460, 460, 1), 0.2, np.float32)
    photo[200:210, 300:310] = speck  # one patch of 2,116, which their farthest 1% would drown

    def look(view):
        heat = view[5::10, 5::10, 0] if len(view) == 100 else np.full((10, 10), whole, np.float32)
        return [heat.max()[None], heat], Sample.of(view)

    tiles = Tiles(np.full(2, 90), np.full(2, 5), 8, lambda views: map(look, views), card.windows)
    assert AnomalyScoring(card).result_of_tiles(photo, tiles, False).score == pytest.approx(
        expected
    )


def recipe_for(side, defect, tile=None):
    """For blank photos of that side, one of which has a mask with a defect of that side."""
    for name in ("train/good/1", "train/good/2", "test/good/3", "test/pit/4"):
        write_image(Path(f"data/{name}.png"), np.full((side, side), ord(name[-1]), np.uint8))
    if defect:  # The mask has half the photo's size.
        mask = np.zeros((side // 2, side // 2), np.uint8)
        mask[: defect // 2, : defect // 2] = 255
        write_image(Path("data/ground_truth/pit/4_mask.png"), mask)
    return AnomalyRecipe(DATA.read("data", None), "cpu", tile=tile)


@pytest.mark.parametrize(
    ("side", "defect", "tile", "expected"),
    [
        (3200, 36, None, 696),
        (3200, None, None, 600),
        (3200, 300, None, None),
        (1024, None, None, None),
        (1024, 10, None, 336),
        (560, 4, None, None),
        (1024, 10, 0, None),
        (1024, 300, 400, 400),
        (300, None, 400, None),
    ],
)
def test_the_scale_follows_the_defects_or_else_the_photos(side, defect, tile, expected):
    assert recipe_for(side, defect, tile).tile_size() == expected


def test_a_short_budget_costs_training_photos_first_and_never_the_defects():
    def planned(training, scored):
        work = scale.Workload(3200**2, training, scored, 800_000)
        return (cell := scale.cell_for(100, 36, work)), work.training_photos(cell)

    assert planned(20, 20) == (29, 20) and planned(500, 20) == (29, 35)
    assert planned(500, 80) == (37, 12) and planned(500, 5000) == (45, 12)


def sheet(rng):
    across, down = (np.sin(np.arange(side) * 0.8 + rng.uniform(0, 7)) for side in (400, 280))
    weave = 14 * (across + down[:, None])[..., None] + rng.normal(0, 4, (280, 400, 3))
    return (weave + np.array([120, 105, 90])).astype(np.uint8)


@pytest.fixture(scope="module")
def sheets(tmp_path_factory):
    """Specks of 8 px, the first of which lies where four windows meet."""
    root, rng = tmp_path_factory.mktemp("sheets"), np.random.default_rng(0)
    for place, count in (("train", 8), ("test", 5)):
        for number in range(count):
            write_image(root / place / "good" / f"{number}.png", sheet(rng))
    for number, (x, y) in enumerate([(105, 98), (330, 40), (20, 250)]):
        image = sheet(rng)
        image[y : y + 8, x : x + 8] = (20, 30, 220)
        write_image(root / "test/speck" / f"{number}.png", image)
    return root


@pytest.fixture(scope="module")
def model(sheets, tmp_path_factory):
    network = pdx.anomaly.NearestPatch(backbone="ResNet18", store_size=512)
    run = tmp_path_factory.mktemp("run")
    return pdx.train(sheets, network, tile=128, image_size=128, pretrain_weights=None, save_dir=run)


def test_every_command_sees_the_same_windows(model, sheets):
    assert model.card.windows == Windows(128, 10, overview=True)
    scores = pdx.evaluate(model, sheets)
    assert scores["image_auroc"] == scores["recall"] == 1 and scores["false_alarms"] == 0
    predicted = [model(sheets / name).score for name in scores.details["files"]]
    assert predicted == pytest.approx(scores.details["scores"])
    assert not pdx.audit(sheets / "test", model)["suspects"]
    x1, y1, x2, y2 = model(sheets / "test/speck/0.png").regions.boxes[0]
    assert x1 < 109 < x2 < x1 + 100 and y1 < 102 < y2 < y1 + 100


def test_the_limit_is_that_of_whole_photos_and_not_of_single_windows(model):
    rng = np.random.default_rng(1)
    assert np.mean([model(sheet(rng)).score > 0.5 for _ in range(5)]) <= 0.2


def test_other_tiles_than_those_of_training_are_refused(model, sheets):
    with pytest.raises(UsageError, match="only for tiles of 128 px"):
        model(sheets / "test/good/0.png", tile=200)


def test_the_one_file_cuts_and_stitches_the_same_windows(model, sheets):
    model.export_onnx_model("one", end_to_end=True)
    session, opened = onnxruntime.InferenceSession("one/model.onnx"), pdx.load_model("one")
    speck, good = (cv2.imread(str(sheets / f"test/{kind}/0.png")) for kind in ("speck", "good"))
    for photo in (speck, good, speck[:100, :333], speck[50:150, 60:170]):
        score, verdict, heat = session.run(None, {"image": photo[..., ::-1].copy()})
        expected = model(photo)
        assert score[0] == pytest.approx(expected.score, abs=5e-3)
        assert verdict[0] == expected.is_anomalous
        assert np.abs(heat - expected.heat_map).max() < 0.02
        assert opened(photo).score == pytest.approx(score[0], abs=1e-4)


@pytest.mark.slow
def test_int8_is_measured_on_whole_photos_in_the_same_windows(model, sheets):
    options = ["--format", "int8", "--data", str(sheets), "--max-drop", "100", "--end-to-end"]
    assert not main(["export", model.card.folder, *options, "--save-dir", "small"])
    stored = pdx.load_model("small").card
    assert stored.windows == model.card.windows
    assert stored.quantization["metrics"]["image_auroc"][0] == 1
    assert pdx.evaluate("small", sheets)["image_auroc"] > 0.9


def test_the_server_answers_for_the_whole_photo_and_gives_the_limit(model, sheets):
    photo = sheets / "test/speck/1.png"
    with TestClient(create_app(model.card.folder)) as client:
        (row,) = client.post("/predict", files={"file": photo.read_bytes()}).json()["predictions"]
    assert row["score"] == pytest.approx(model(photo).score, abs=1e-4)
    assert row["threshold"] == model.card.score_threshold and row["category"] == "anomaly"
