"""The trial that chooses between frozen features and a fine-tuned ResNet."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from support import StopAt, distance

import paddlekit as pdx
from paddlekit.datasets.generated import generate_shapes
from paddlekit.models.backbones import dinov2
from paddlekit.tasks.cls import probe, trial
from paddlekit.tasks.cls.embedding import Embedder
from paddlekit.weights.pretrained import Weights
from paddlekit.workflows import training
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
        images = list(map(Path, images))
        assert not {f"{p.parent.name}/{p.name}" for p in images} & set(val)
        classes = np.unique([image.parent.name for image in images], return_inverse=True)[1]
        return rng.normal(size=(len(images), 3)) + 9 * are_features_good * np.eye(3)[classes]

    val = (data / "val_list.txt").read_text().split()
    monkeypatch.setattr(Embedder, "__call__", features)
    monkeypatch.setattr(trial, "_tuned_hits", lambda r, o, n, s: np.arange(n) < n * tuned_share)
    monkeypatch.setattr(Weights, "fetch", lambda w: narrow_dinov2 if "dino" in w.name else None)
    request = FolderRequest(data=data, settings={}, save_dir="output", devices="cpu")
    assert make_plan(request).model.card.model == expected
    assert "Right in the trial, of 63 training images" in caplog.text


# Training shrinks the larger images as it reads them.
@pytest.mark.parametrize(("side", "amp"), [(24, True), (140, False)])
def test_the_run_takes_over_the_trials_network_and_features(
    side, amp, tmp_path, monkeypatch, narrow_dinov2, bfloat16_cpu
):
    data = generate_shapes(tmp_path / "data", train=21, val=1, side=side)
    networks, forward = [], dinov2._Stem.forward
    monkeypatch.setattr(dinov2._Stem, "forward", lambda s, x: networks.append(s) or forward(s, x))
    monkeypatch.setattr(trial, "_GOOD_ENOUGH", -1)
    monkeypatch.setattr(training, "say_cost", lambda *_: None)
    monkeypatch.setattr(training, "judge", lambda *_: None)
    monkeypatch.setattr(training, "_save_report", lambda *_: None)
    options = {"epochs": 2, "image_size": 42, "augment": "none", "devices": "cpu", "use_vdl": False}
    options["amp"] = amp
    pdx.train(data, save_dir="whole", **options)
    assert len(networks) == 63 + 3 and len(set(networks)) == 1
    pdx.train(data, callbacks=[StopAt(3)], **options)
    pdx.train(data, resume=True, devices="cpu")  # which has no trial, and computes them itself
    assert distance("whole/epoch_2", "output/epoch_2") == 0
