"""Real networks keep their tiles through every kind of export, and can be given tiles there."""

import cv2
import numpy as np
import onnxruntime
import pytest
from counts_support import decoder, discs, write_yolo
from det_support import lively

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import ExportError, UsageError
from paddlekit.export import tiles
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.scales import training_record, windows_to_try
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.cls.decoder import Classification
from paddlekit.tasks.det import graph_windows
from paddlekit.tasks.det.decoder import Detection

WINDOWS = {"tile": 131, "tile_overlap": 40, "tile_overview": True}


@pytest.fixture
def board(scenes):
    """A photo of several tiles."""
    images = [cv2.imread(str(path)) for path in sorted((scenes / "JPEGImages").iterdir())]
    rows = [np.hstack(images[start : start + 4]) for start in (0, 4, 8)]
    return np.vstack(rows)


def with_some_objects(model, photo, **asked):
    scores = model(photo, score_threshold=0, **asked).scores
    model.card.score_threshold = float(scores[11:13].mean())
    return model(photo, **asked)


def alone(folder, photo):
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    (boxes,) = session.run(["boxes"], {"image": np.ascontiguousarray(photo[..., ::-1])})
    return boxes, session.get_modelmeta().custom_metadata_map


@pytest.mark.usefixtures("shallow_backbone")
def test_tiles_are_given_to_a_model_that_has_none(scenes, board):
    model = lively("FCOS", scenes)
    expected = with_some_objects(model, board, tile=96)
    model.export_onnx_model("plain")
    assert main(["export", "plain", "--end-to-end", "--tile", "96", "--save-dir", "one"]) == 0
    boxes, facts = alone("one", board)
    assert facts["tile"] == "96" and len(expected) >= 5 and "tile" not in model.card.recipe
    np.testing.assert_allclose(boxes, expected.boxes, atol=0.05)

    opened = pdx.load_model("one")  # which must not cut each tile again
    np.testing.assert_allclose(opened(board).boxes, expected.boxes, atol=0.05)
    for tile in (None, 160):
        found, wanted = (own(board, tile=tile, score_threshold=0.01) for own in (opened, model))
        np.testing.assert_allclose(found.scores[:5], wanted.scores[:5], rtol=1e-3)


@pytest.mark.usefixtures("shallow_backbone")
def test_windows_survive_float16_and_a_wrong_join_is_caught(scenes, board, monkeypatch):
    model = lively("FCOS", scenes)
    model.card.recipe.update(WINDOWS)
    expected = with_some_objects(model, board)
    model.export_onnx_model("plain")
    plain = pdx.load_model("plain")
    np.testing.assert_allclose(plain(board).boxes, expected.boxes, atol=0.05)
    plain.export_onnx_model("half", end_to_end=True, half=True)
    np.testing.assert_allclose(alone("half", board)[0][0], expected.boxes[0], atol=0.5)

    assert pdx.load_model("plain", [128, 128]).card.fixed_input_shape == [128, 128]
    with pytest.raises(UsageError, match=r"for one tile\. Give 131,131"):
        pdx.load_model("plain", [256, 192])
    monkeypatch.setattr(graph_windows, "merged", lambda rows, _: rows.only(rows.scores < 0))
    monkeypatch.setattr(graph_windows, "_DEEP", -1)
    with pytest.raises(ExportError, match=r"photo of 275x170 .* other objects"):
        plain.export_onnx_model("wrong", end_to_end=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PicoDet", "DFINE", "FasterRCNN", "MaskRCNN"])
def test_other_families_run_inside_the_loop(name, scenes, board):
    model = lively(name, scenes)
    model.card.recipe.update(WINDOWS)
    expected = with_some_objects(model, board)
    model.export_onnx_model("one", end_to_end=True)
    gaps = np.abs(expected.boxes[:, None] - alone("one", board)[0]).max(axis=2).min(axis=1)
    assert np.mean(gaps <= 1) >= 0.9


def test_which_models_can_be_given_tiles():
    ordinary = decoder(Detection, 64, training_data=training_record([(64, 64)]))
    assert windows_to_try(ordinary.card, (640, 640))
    assert not windows_to_try(tiles.with_tile(ordinary, None), (640, 640))
    own = decoder(Detection, 64, recipe=WINDOWS)
    assert tiles.with_tile(own, 131).windows == own.card.windows
    assert tiles.with_tile(own, 200).recipe == {"tile": 200}
    classifier = Classification(ModelCard("M", "classifier", 2))
    for model, tile, words in [(own, None, "shrunken"), (classifier, 64, "not for a classifier")]:
        with pytest.raises(UsageError, match=words):
            tiles.with_tile(model, tile)
    with pytest.raises(UsageError, match="tile"):
        tiles.with_tile(ordinary, 8)


def test_int8_calibrates_on_windows_with_and_without_objects():
    centres, size = np.array([[700, 90]]), (800, 600)
    folder = write_yolo("boards", [(centres, size), (centres[:, ::-1] // 2, size)])
    own = decoder(Detection, 64, labels=["disc"], recipe={"tile": 64, "tile_overlap": 16})
    chain = Pipeline(own, list).arranged(None, "eval")
    dataset = pdx.datasets.load(folder, "train", chain)
    inputs = tiles.calibration_inputs(own.card, dataset, [0], 24, chain)
    assert len(inputs) == 24 and {batch.shape for batch in inputs} == {(1, 3, 64, 64)}
    disc = (discs(centres, size)[..., 0] > 127).sum()
    bright = [(batch[0, 0] > 127).sum() for batch in inputs]
    assert bright.count(disc) >= 8 and bright.count(0) >= 2
