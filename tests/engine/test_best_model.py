"""`best_model` is the best on the val data of the run that is going on."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from support import TESTS, Recorder, Smooth, Tiny, distance, fit, shape_set

import paddlekit as pdx
from paddlekit.errors import TrainingError
from paddlekit.inference.stored_details import details_json
from paddlekit.tasks.cls.evaluator import ClassEvaluator
from paddlekit.tasks.cls.metrics import score_classes
from paddlekit.workflows.evaluation import save_details


def relabelled(shapes, model, is_right):
    """The val images, labelled so that `model` gets all of them right, or none."""
    dataset = shape_set(shapes, "val")
    for entry in dataset.file_list:
        entry[1] = model.predict(entry[0], topk=2)[0 if is_right else 1]["category_id"]
    return dataset


def stored_score(folder="output/best_model"):
    return pdx.load_model(folder).get_model_info()["_Attributes"]["eval_metrics"]["acc1"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        pytest.param({"use_ema": True, "early_stop": True}, marks=pytest.mark.slow),
        pytest.param({"devices": 2}, marks=[pytest.mark.slow, pytest.mark.ranks]),
    ],
)
def test_the_best_is_scored_again_when_val_has_changed(settings, shapes, capfd):
    first = fit(Smooth, shapes, 1, save_dir="trial", **settings)
    easy, hard = (relabelled(shapes, first, is_right) for is_right in (True, False))
    fit(Smooth, shapes, 1, eval_dataset=easy, **settings)
    assert stored_score() == 1
    fit(Smooth, shapes, 3, eval_dataset=hard, resume_checkpoint="latest", **settings)
    scores = [pdx.load_model(f"output/epoch_{n}").evaluate(hard)["acc1"] for n in (1, 2, 3)]
    assert stored_score() == pdx.load_model("output/best_model").evaluate(hard)["acc1"]
    assert stored_score() == max(scores) < 1
    assert "acc1=1.0000, and scores 0.0000" in capfd.readouterr().err


@pytest.mark.slow
def test_the_last_epoch_may_win_on_the_new_val(shapes):
    first = fit(Smooth, shapes, 1, save_dir="trial")
    last = fit(Smooth, shapes, 12, eval_dataset=relabelled(shapes, first, True))
    assert pdx.load_model("output/best_model").completed_epochs == 1
    other = relabelled(shapes, last, True)
    fit(Smooth, shapes, 12, eval_dataset=other, resume_checkpoint="latest")
    assert distance("output/best_model", last) == 0 and stored_score() == 1
    details = json.loads(Path("output/best_model/eval_details.json").read_bytes())
    assert details["true_labels"] == [label for _, label in other.file_list]


@pytest.mark.slow
def test_scoring_again_leaves_the_run_as_it_was(shapes):
    unbroken = fit(Tiny, shapes, 3, save_dir="unbroken", use_ema=True)
    fit(Tiny, shapes, 2, use_ema=True)
    other = relabelled(shapes, unbroken, False)
    assert (
        distance(unbroken, fit(Tiny, shapes, 3, eval_dataset=other, resume_checkpoint="latest"))
        == 0
    )


@pytest.mark.slow
def test_the_best_gets_new_details_though_its_score_is_the_same(shapes):
    fit(Smooth, shapes, 1)
    doubled = shape_set(shapes, "val")
    doubled.file_list *= 2
    fit(Smooth, shapes, 1, eval_dataset=doubled, resume_checkpoint="latest")
    details = json.loads(Path("output/best_model/eval_details.json").read_bytes())
    assert sum(details["support"]) == len(doubled)


@pytest.mark.parametrize("spoiled", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_score_that_is_nan_is_never_the_best(spoiled, shapes):
    class Spoil(Recorder):
        def before_train(self, trainer):
            self.evaluate, scores = trainer._evaluate, iter([0.1, 0.2, 0.3, 0.4])

            def evaluate():
                (metrics, details), score = self.evaluate(), next(scores)
                is_spoiled = trainer.progress.epoch + 1 == spoiled
                return {**metrics, "acc1": math.nan if is_spoiled else score}, details

            trainer._evaluate = evaluate

    fit(Smooth, shapes, 4, callbacks=[Spoil()], early_stop=True, early_stop_patience=2)
    assert stored_score() == 0.4


def test_a_run_with_only_nan_scores_claims_no_best_model(shapes, monkeypatch):
    monkeypatch.setattr(ClassEvaluator, "summarise", lambda *_: ({"acc1": math.nan}, {}))
    with pytest.raises(TrainingError, match="no best_model"):
        pdx.train(shapes, Smooth(3), epochs=1, image_size=32, pretrain_weights=None, use_vdl=False)
    assert Path("output/epoch_1").is_dir() and not Path("output/best_model").exists()


def test_a_large_table_of_scores_is_stored_thin_with_its_shape_and_ranking():
    rng = np.random.default_rng(0)
    scores, truth = rng.dirichlet(np.ones(1000), 300), rng.integers(1000, size=300)
    text = details_json({"pred_scores": scores.tolist(), "true_labels": truth.tolist()})
    stored = np.array(json.loads(text)["pred_scores"])
    assert (
        len(text) < 2.5 * scores.size
        and (stored[range(300), truth] == scores[range(300), truth]).all()
    )
    assert (np.argsort(-stored)[:, :5] == np.argsort(-scores)[:, :5]).all()
    few = {"pred_scores": scores[:9].tolist(), "true_labels": truth[:9].tolist()}
    assert json.loads(details_json(few)) == few


def test_the_details_of_4000_images_and_1000_classes_are_small_and_open_whole():
    rng, labels = np.random.default_rng(0), list(map(str, range(1000)))
    scores = rng.dirichlet(np.ones(1000), 4000).astype(np.float32)
    details = score_classes(rng.integers(1000, size=4000), scores, labels)[1]
    assert Path("eval_details.json").write_text(details_json(details)) < 5e6
    stored = pdx.load_details(".")
    assert stored == {**details, "pred_scores": stored["pred_scores"]}
    kept, whole = np.array(stored["pred_scores"]), np.array(details["pred_scores"])
    assert (np.sort(kept)[:, -10:] == np.sort(whole)[:, -10:]).all()
    assert ((kept == whole) | (kept == 0)).all()


def test_released_details_open_as_they_are_and_damaged_ones_are_named():
    released = TESTS / "stored/release-3d08261/models/cls/checkpoint/eval_details.json"
    assert pdx.load_details(released) == json.loads(released.read_text())
    wide = {"width": 10**12, "columns": [[]], "values": [[]]}
    for damaged in ([], {"pred_scores": {"width": 2}}, {"confusion_matrix": wide}):
        Path("bad.json").write_text(json.dumps(damaged))
        with pytest.raises(pdx.errors.DataError, match=r"bad\.json is damaged"):
            pdx.load_details("bad.json")


def test_a_folder_without_details_is_explained():
    models = TESTS / "stored/release-3d08261/models"
    with pytest.raises(pdx.errors.ModelError, match="Did you mean"):
        pdx.load_details(models / "cls")
    with pytest.raises(pdx.errors.DataError, match="only a checkpoint that training scored"):
        pdx.load_details(models / "cls/onnx")


def test_evaluate_may_replace_the_details_that_training_stored():
    Path("eval_details.json").write_text(details_json({"labels": ["a"], "support": [1]}))
    save_details({"labels": ["b"], "support": [2]}, Path())
    assert pdx.load_details(".")["labels"] == ["b"]
