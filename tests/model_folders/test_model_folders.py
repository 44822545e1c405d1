import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from damage_support import drop_checksums
from support import Tiny, distance, fit, paddle, snapshot

import paddlekit as pdx
from paddlekit.errors import ModelError, UsageError
from paddlekit.io import atomic, pickles
from paddlekit.stored.card import ModelCard
from paddlekit.weights.state import read_state


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    fit(Tiny, shapes, 1, save_dir=folder)
    return folder / "best_model"


@pytest.fixture
def saved(trained):
    return shutil.copytree(trained, Path("saved"))


def test_layout_is_paddlexs(saved):
    names = {"model.pdparams", "model.pdopt", "model.yml", "eval_details.json", ".success"}
    assert {path.name for path in saved.iterdir()} == {*names, "train_state.json"}
    card = yaml.safe_load((saved / "model.yml").read_text("utf-8"))
    assert (card["format_version"], card["status"], card["completed_epochs"]) == (1, "Normal", 1)
    assert card["_Attributes"]["labels"] == ["circle", "cross", "triangle"]
    assert card["Transforms"][0] == {"ResizeByShort": {"short_size": 24, "max_size": -1}}


def test_weights_go_both_ways_through_paddles_own_functions(saved):
    model = Tiny(3)
    model.net.set_state_dict(paddle.load("saved/model.pdparams"))
    assert distance(model, saved) == 0
    for protocol in (2, 4):
        paddle.save(model.net.state_dict(), "own/model.pdparams", protocol=protocol)
        assert distance("own", saved) == 0


def test_labels_stay_text():
    model = Tiny(5)
    model.card.labels = ["猫", "no", "1", "a: b", "!!python/name:os.system"]
    model.save_model("saved")
    assert pdx.load_model("saved").labels == model.labels


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text.replace("format_version: 1", "format_version: 9"), "format_version 9"),
        (lambda text: text + "a: !!python/object/apply:os.mkdir [ran]", "damaged"),
        (lambda text: text + "a: " + "[" * 9000, "nests"),
        (lambda text: text + "a: &a [*a]", "aliases"),
        (lambda text: text.replace("  - cross\n", ""), "2 labels for 3"),
        (lambda text: text.replace("Model: Tiny", "Model: os.system"), "class of your own"),
        (lambda text: "", "damaged"),
        (lambda text: text.replace("  - cross\n", "  - no\n"), "put quotes around"),
        (lambda text: text.replace("upright: true", "upright: 3"), "bool.*upright"),
        (lambda text: text.replace("Mode: RGB", "Mode: GRB"), "GRB.*TransformsMode"),
        (lambda text: text.replace("Model: Tiny", "Name: Tiny"), "missing.*Model"),
        (lambda text: text + "score_threshold: 50", "score_threshold"),
    ],
)
def test_bad_cards(change, words, saved):
    card = saved / "model.yml"
    card.write_text(change(card.read_text("utf-8")))
    with pytest.raises(ModelError, match=words):
        pdx.load_model(saved)
    assert not Path("ran").exists()


def test_weights_never_run_code(saved):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    drop_checksums(saved)
    for content in (Payload(), np.array([None], object)):
        (saved / "model.pdparams").write_bytes(pickle.dumps({"weight": content}))
        with pytest.raises(ModelError, match=r"model\.pdparams"):
            pdx.load_model(saved)
    assert not Path("ran").exists()


def test_truncated_weights_are_refused(saved):
    whole = (saved / "model.pdparams").read_bytes()
    for length in np.random.default_rng(0).integers(len(whole), size=40):
        Path("cut").write_bytes(whole[:length])
        with pytest.raises(ModelError, match="damaged"):
            read_state(Path("cut"))


def test_wrong_folder_points_to_the_right_one(trained):
    with pytest.raises(ModelError, match=r"Did you mean .*best_model"):
        pdx.load_model(trained.parent)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_saving_again_keeps_the_users_files(can_exchange, saved, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr(atomic, "_exchange", lambda first, second: False)
    (saved / "notes.txt").write_text("mine")
    model = Tiny(3)
    model.save_model(saved)
    assert distance(model, saved) == 0
    assert (saved / "notes.txt").read_text("utf-8") == "mine"
    assert not (saved / "model.pdopt").exists()
    assert os.listdir() == ["saved"]  # noqa: PTH208


def test_a_failed_save_changes_nothing(saved, monkeypatch):
    def fail(path, value):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    before = snapshot(".")
    monkeypatch.setattr(pickles, "write", fail)
    with pytest.raises(ModelError, match="No space"):
        Tiny(3).save_model(saved)
    assert snapshot(".") == before


def test_an_export_never_replaces_a_checkpoint(saved):
    before = snapshot(saved)
    with pytest.raises(UsageError, match="holds a checkpoint"):
        pdx.load_model(saved).export_inference_model(saved)
    assert snapshot(saved) == before


def test_a_threshold_of_zero_is_kept(tmp_path):
    card = ModelCard("FCOS", "detector", 2, score_threshold=0.0, class_thresholds=[0.0, 0.4])
    card.write(tmp_path)
    assert ModelCard.read(tmp_path) == card
