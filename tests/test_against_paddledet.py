"""PaddleDetection's own networks write the checkpoints and the outputs that ours must match."""

import numpy as np
import pytest
from support import TESTS, plant_change, run_script, weights

import paddlekit as pdx
from paddlekit.errors import ModelError

QUICK = ["YOLOv3 MobileNetV1", "PPYOLO ResNet50_vd_ssld", "FCOS ResNet50", "PicoDet S"]
SLOW = ["YOLOv3 MobileNetV3_large", "YOLOv3 DarkNet53", "YOLOv3 ResNet34", "PicoDet M", "PicoDet L"]


def run_official(name, peer, shape):
    packages = peer("paddledet", "--no-deps paddledet==2.6.0")
    images = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    np.save("images.npy", images)
    run_script((TESTS / "ppdet_oracle.py").read_text(), name, PYTHONPATH=f"{TESTS}:{packages}")
    return images


def errors(model, images, expected):
    boxes, scores = model.pipeline().runner(images)
    sides = np.abs(expected["boxes"][..., 2:] - expected["boxes"][..., :2]).max(axis=2)
    box_error = np.abs(boxes - expected["boxes"]).max(axis=2) / np.maximum(sides, 8)
    return box_error.max(), np.abs(np.log((scores + 1e-4) / (expected["scores"] + 1e-4))).max()


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_official_checkpoint_gives_the_official_outputs(name, peer, monkeypatch, tmp_path):
    images = run_official(name, peer, (2, 3, 128, 192))
    family, form = name.split()
    model, expected = getattr(pdx.det, family)(5, form), np.load(f"{name}.npz")
    model.net_initialize(f"{name}.pdparams")
    found = errors(model, images, expected)
    print(f"{name}: relative error {found[0]:.1e} in boxes, {found[1]:.1e} in scores")
    assert max(found) < 5e-4

    plant_change(model.net.backbone)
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


def region_errors(model, images, expected):
    """For each official result, how far our nearest candidate is: box, score and mask."""
    boxes, scores, *masks = (output[0] for output in model.pipeline().runner(images))
    kept = model.pipeline().task.suppress(boxes, scores, np.arange(len(boxes)))
    assert len(kept.scores) == len(expected["found"]) == 20
    gaps = []
    for number, (label, score, *box) in enumerate(expected["found"]):
        apart = np.abs(kept.boxes - box).max(axis=1) + 100 * (kept.classes != label)
        twin = apart.argmin()
        mask_gap = (
            np.abs(masks[0][kept.masks[twin]] - expected["masks"][number]).max() if masks else 0
        )
        gaps.append([apart[twin] / 100, abs(kept.scores[twin] / score - 1), mask_gap])
    return np.max(gaps)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MaskRCNN FPN", {}),
        pytest.param("MaskRCNN C4", {"with_fpn": False}, marks=pytest.mark.slow),
        pytest.param("FasterRCNN HRNet", {"backbone": "HRNet_W18"}, marks=pytest.mark.slow),
        pytest.param(
            "FasterRCNN DCN", {"backbone": "ResNet50_vd", "with_dcn": True}, marks=pytest.mark.slow
        ),
    ],
)
def test_official_rcnn_gives_the_official_objects(name, options, peer):
    images, build = run_official(name, peer, (1, 3, 256, 320)), getattr(pdx.det, name.split()[0])
    model, expected = (
        build(6, keep_top_k=20, test_post_nms_top_n=30, **options),
        np.load(f"{name}.npz"),
    )
    model.net_initialize(f"{name}.pdparams")
    error = region_errors(model, images, expected)
    print(f"{name}: error {error:.1e}")
    assert error < 2e-3 and model.published_weights("COCO")
    plant_change(model.net.backbone)
    assert region_errors(model, images, expected) > 2e-2

    other = build(3, **options)
    other.net_initialize(f"{name}.pdparams")
    assert (weights(other)["proposer.conv.weight"] == weights(model)["proposer.conv.weight"]).all()


def test_official_solov2_gives_the_official_outputs(peer):
    images, model = run_official("SOLOv2", peer, (1, 3, 128, 192)), pdx.det.SOLOv2(5)
    model.net_initialize("SOLOv2.pdparams")
    expected = np.load("SOLOv2.npz")

    def error():
        scores, kernels, features = (output[0] for output in model.pipeline().runner(images))
        ours = {"kernels": kernels, "features": features}
        peaks = model.pipeline().task._peaks(scores)[0]
        both = (peaks > 0) & (expected["peaks"] > 0)
        return max(
            *(np.abs(ours[key] - expected[key]).max() / expected[key].std() for key in ours),
            np.abs(peaks[both] / expected["peaks"][both] - 1).max(),
            ((peaks > 0) != (expected["peaks"] > 0)).mean(),
        )

    print(f"SOLOv2: error {error():.1e}")
    assert error() < 2e-3
    plant_change(model.net.backbone)
    assert error() > 2e-2
