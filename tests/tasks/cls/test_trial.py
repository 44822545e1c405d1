"""The trial that chooses between frozen features and a fine-tuned ResNet."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from paddlekit.datasets.generated import generate_shapes
from paddlekit.tasks.cls import probe, trial
from paddlekit.tasks.cls.embedding import Embedder
from paddlekit.weights.pretrained import Weights
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import make_plan


def test_left_out_scores_are_those_of_a_fit_without_the_image(monkeypatch):
    monkeypatch.setattr(probe, "_PENALTIES", [0.5])
    rng = np.random.default_rng(0)
    features, marks = rng.normal(size=(20, 6)), np.eye(3)[rng.integers(3, size=20)]
    rows, scores = probe.standardised(features), probe.left_out_scores(features, marks)
    for index in (0, 7):
        fit = Ridge(0.5 * 6).fit(np.delete(rows, index, 0), np.delete(marks, index, 0))
        assert scores[index] == pytest.approx(fit.predict(rows[[index]])[0])


@pytest.mark.parametrize(
    ("are_features_good", "tuned_share", "expected"),
    [(True, None, "DINOv2_small"), (False, 1, "ResNet18"), (False, 0.45, "DINOv2_small")],
)
def test_a_rival_must_win_clearly(
    are_features_good, tuned_share, expected, tmp_path, monkeypatch, narrow_dinov2, caplog
):
    data, rng = (
        generate_shapes(tmp_path / "data", train=21, val=1, side=24),
        np.random.default_rng(0),
    )

    def features(self, images, transforms):
        assert not {f"{p.parent.name}/{p.name}" for p in images} & set(val)
        classes = np.unique([image.parent.name for image in images], return_inverse=True)[1]
        return rng.normal(size=(len(images), 3)) + 9 * are_features_good * np.eye(3)[classes]

    val = (data / "val_list.txt").read_text().split()
    monkeypatch.setattr(Embedder, "__call__", features)
    monkeypatch.setattr(trial, "_tuned_hits", lambda r, o, n, s: np.arange(n) < n * tuned_share)
    monkeypatch.setattr(Weights, "fetch", lambda record: None)
    monkeypatch.setattr(Embedder, "__init__", lambda self: None)
    request = FolderRequest(data=data, settings={}, save_dir="output", devices="cpu")
    assert make_plan(request).model.card.model == expected
    assert "Right in the trial, of 63 training images" in caplog.text
