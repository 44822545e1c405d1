"""PaddleDetection's own networks write the checkpoints and the outputs that ours must match."""

import numpy as np
import pytest
from support import TESTS, nn, run_script, weights

import paddlekit as pdx
from paddlekit.errors import ModelError

QUICK = ["YOLOv3 MobileNetV1", "PPYOLO ResNet50_vd_ssld", "FCOS ResNet50", "PicoDet S"]
SLOW = ["YOLOv3 MobileNetV3_large", "YOLOv3 DarkNet53", "YOLOv3 ResNet34", "PicoDet M", "PicoDet L"]


def errors(model, images, expected):
    boxes, scores = model.pipeline().runner(images)
    sides = np.abs(expected["boxes"][..., 2:] - expected["boxes"][..., :2]).max(axis=2)
    box_error = np.abs(boxes - expected["boxes"]).max(axis=2) / np.maximum(sides, 8)
    return box_error.max(), np.abs(np.log((scores + 1e-4) / (expected["scores"] + 1e-4))).max()


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_official_checkpoint_gives_the_official_outputs(name, peer, monkeypatch, tmp_path):
    packages = peer("paddledet", "--no-deps paddledet==2.6.0")
    images = np.random.default_rng(0).normal(size=(2, 3, 128, 192)).astype(np.float32)
    np.save("images.npy", images)
    run_script((TESTS / "ppdet_oracle.py").read_text(), name, PYTHONPATH=f"{TESTS}:{packages}")
    family, form = name.split()
    model, expected = getattr(pdx.det, family)(5, form), np.load(f"{name}.npz")
    model.net_initialize(f"{name}.pdparams")
    found = errors(model, images, expected)
    print(f"{name}: relative error {found[0]:.1e} in boxes, {found[1]:.1e} in scores")
    assert max(found) < 5e-4

    norm = [layer for layer in model.net.backbone.sublayers() if isinstance(layer, nn.BatchNorm2D)][
        3
    ]
    norm.bias.set_value(norm.bias.numpy()[::-1].copy())
    assert max(errors(model, images, expected)) > 1e-2

    # The same file, put where 'COCO' looks, starts a model for other classes.
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path))
    other = getattr(pdx.det, family)(2, form)
    place = other.published_weights("COCO").manual_path
    with pytest.raises(ModelError, match=f"Fetch https://.* and put it at {place}"):
        other.net_initialize("COCO")
    place.parent.mkdir(parents=True)
    (tmp_path / f"{name}.pdparams").rename(place)
    other.net_initialize("COCO")
    place.unlink()
    ours, theirs = weights(other), weights(model)
    differing = {key for key in ours if not np.array_equal(ours[key], theirs[key])}
    assert len(differing - set(other.head_names())) == 1  # the planted change
