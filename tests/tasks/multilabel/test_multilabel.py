"""What multi-label classification has beyond the contract of every task."""

import numpy as np
import pytest
from backbone_support import REPLACED
from sklearn import metrics as sklearn

import paddlekit as pdx
from paddlekit.tasks.multilabel.metrics import score_tags


@pytest.mark.parametrize("seed", range(12))
def test_the_metrics_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random((80, 4)) < [0.05, 0.3, 0.7, 1]
    truth[0] = True
    # Few digits make ties.
    scores = (0.3 * truth + 0.7 * rng.random(truth.shape)).round(rng.integers(1, 5)).astype("f4")
    found, details = score_tags(truth, scores, list("abcd"), None)
    guessed = scores.astype(float) >= details["class_thresholds"]
    assert found["map"] == pytest.approx(sklearn.average_precision_score(truth, scores), abs=1e-12)
    assert found["f1"] == pytest.approx(sklearn.f1_score(truth, guessed, average="macro"))
    theirs = sklearn.precision_recall_fscore_support(truth, guessed, zero_division=0)
    for key, values in zip(("precision", "recall", "f1", "support"), theirs, strict=True):
        assert details[key] == pytest.approx(values)


def test_each_class_gets_the_threshold_that_separates_it():
    truth = np.arange(60)[:, None].repeat(3, 1) % 2 < [1, 1, 0]
    scores = np.where(truth, [0.9, 0.2, 0], [0.7, 0.1, 0.05])
    found, details = score_tags(truth, scores, list("abc"), None)
    assert found == {"map": 1, "f1": 1}  # the class that is never true is left out
    assert score_tags(truth, scores, list("abc"), [0.5] * 3)[0]["f1"] == pytest.approx(1 / 3)
    assert (
        0.7 < details["class_thresholds"][0] <= 0.9 and 0.1 < details["class_thresholds"][1] <= 0.2
    )


def test_it_learns_which_shapes_are_present_and_keeps_its_thresholds(scenes, shallow_backbone):
    options = {"epochs": 25, "batch_size": 8, "save_interval_epochs": 25, "use_vdl": False}
    pdx.train(scenes, task="multilabel", backbone=REPLACED, pretrain_weights=None, **options)
    model = pdx.load_model("output/best_model")
    assert model.backbone == REPLACED and len(model.card.class_thresholds) == 3
    scored = pdx.evaluate(model, scenes, split="train")
    assert scored["map"] > 0.95 and scored.details["threshold"] == model.card.class_thresholds

    image = scenes / "JPEGImages/train_001.png"
    every = model(image, score_threshold=0).all_scores
    model.card.class_thresholds = [0.0, min(1.0, float(every[1]) + 1e-3), 0.0]
    assert sorted(model(image).class_names) == ["circle", "triangle"]
    assert model.predict(image) == model(image).to_json()
