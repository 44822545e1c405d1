"""PaddleDetection's own networks write the checkpoints and the outputs that ours must match."""

import numpy as np
import pytest
from parity_support import TOLERANCE, publish, relative_error, run_official
from support import plant_change, weights

import paddlekit as pdx
from paddlekit.tasks.zoo import model_classes

pytestmark = pytest.mark.parity

QUICK = ["YOLOv3 MobileNetV1", "FCOS ResNet50", "PicoDet PPLCNet_x0.75"]
FORMS = [
    f"{name} {key.removeprefix('COCO for ')}"
    for name, model in model_classes("detector").items()
    for key in model.weights
    if key.startswith("COCO")
]


def build(form, classes):
    family, backbone, *_ = form.split()
    if family == "PicoDet":
        return pdx.det.PicoDet(classes, {"0.75": "S", "1.5": "M", "2.0": "L"}[backbone[9:]])
    if not family.endswith("RCNN"):
        return getattr(pdx.det, family)(classes, backbone)
    options = {"with_dcn": "DCN" in form, "keep_top_k": 20, "test_post_nms_top_n": 30}
    return getattr(pdx.det, family)(classes + 1, backbone, "without" not in form, **options)


def cell_error(model, images, expected):
    boxes, scores = model.pipeline().runner(images)
    sides = np.abs(expected["boxes"][..., 2:] - expected["boxes"][..., :2]).max(axis=2)
    box_error = np.abs(boxes - expected["boxes"]).max(axis=2) / np.maximum(sides, 8)
    return max(box_error.max(), relative_error(scores, expected["scores"]))


def region_error(model, images, expected):
    """For each official result, how far our nearest candidate is: box, score and mask."""
    boxes, scores, *masks = (output[0] for output in model.pipeline().runner(images))
    kept = model.pipeline().postprocessor.suppress(boxes, scores, np.arange(len(boxes)))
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


def solo_error(model, images, expected):
    scores, kernels, features = (output[0] for output in model.pipeline().runner(images))
    peaks = model.pipeline().postprocessor._peaks(scores)[0]
    both = (peaks > 0) & (expected["peaks"] > 0)
    assert both.sum() > 100
    return max(
        relative_error(kernels, expected["kernels"]),
        relative_error(features, expected["features"]),
        np.abs(peaks[both] / expected["peaks"][both] - 1).max(),
        ((peaks > 0) != (expected["peaks"] > 0)).mean() > 0.01,  # neighbours may tie
    )


@pytest.mark.parametrize(
    "form", [pytest.param(f, marks=[] if f in QUICK else pytest.mark.slow) for f in FORMS]
)
def test_official_checkpoint_gives_the_official_outputs(form, peer, mirror):
    measure = region_error if "RCNN" in form else solo_error if "SOLO" in form else cell_error
    shape = (1, 3, 256, 320) if "RCNN" in form else (2 - ("SOLO" in form), 3, 128, 192)
    (images, expected), model = run_official("paddledet", form, shape, peer), build(form, 5)
    publish(model.published_weights("COCO"), mirror)
    model.net_initialize("COCO")
    print(f"{form}: error {(error := measure(model, images, expected)):.1e}")
    assert error < TOLERANCE

    other = build(form, 2)
    other.net_initialize("COCO")
    ours, theirs = weights(other), weights(model)
    assert all((ours[key] == theirs[key]).all() for key in ours.keys() - other.head_names())
    plant_change(model.net.backbone)
    assert measure(model, images, expected) > 10 * TOLERANCE and len(mirror.requests) == 1
