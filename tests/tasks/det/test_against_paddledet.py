"""PaddleDetection's own networks write the checkpoints and the outputs that ours must match."""

import re
from dataclasses import replace

import numpy as np
import pytest
from parity_support import TOLERANCE, batch_of, publish, relative_error, run_official, two_scenes
from support import plant_change, weights

import paddlekit as pdx
from paddlekit.structures.standard_fields import MASKS
from paddlekit.tasks.zoo import model_classes

pytestmark = pytest.mark.parity

QUICK = ["FCOS ResNet50"]
# test_against_paddlex2.py proves these, with the PaddleDetection of their time.
OLDER = r"PPYOLOv2|PPYOLOTiny|PicoDetV1|YOLOv3 .*_ssld"
FORMS = [
    f"{name} {key.removeprefix('COCO for ')}"
    for name, model in model_classes("detector").items()
    for key, record in model.weights.items()
    if key.startswith("COCO") and record.host
]
FORMS = [form for form in FORMS if not re.match(OLDER, form)]


def build(form, classes, **options):
    family, _, variant = form.partition(" ")
    kind = getattr(pdx.det, family)
    if family.endswith("RCNN"):
        classes, options = classes + 1, {"keep_top_k": 20, "test_post_nms_top_n": 30}
    return kind(classes, **kind.published_arguments(variant), **options)


def cell_error(model, images, expected):
    boxes, scores = model.pipeline().runner(images)
    if isinstance(model, pdx.det.PPYOLOE):  # whose official levels come coarsest first
        ends = np.cumsum(model.grid_of(images).counts)[:-1]
        boxes, scores = (np.hstack(np.split(a, ends, axis=1)[::-1]) for a in (boxes, scores))
    sides = np.abs(expected["boxes"][..., 2:] - expected["boxes"][..., :2]).max(axis=2)
    box_error = np.abs(boxes - expected["boxes"]).max(axis=2) / np.maximum(sides, 8)
    return max(box_error.max(), relative_error(scores, expected["scores"]))


def region_error(model, images, expected):
    """For each official result, how far our nearest candidate is: box, score and mask."""
    boxes, scores, *masks = (output[0] for output in model.pipeline().runner(images))
    kept = model.pipeline().decoder.suppress(boxes, scores, {MASKS: np.arange(len(boxes))})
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
    peaks = model.pipeline().decoder._peaks(scores)[0]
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


@pytest.mark.slow
def test_ppyoloes_loss_is_the_official_one_with_either_assigner(peer, mirror):
    form, objects = "PPYOLOE CSPResNet_S", two_scenes()
    truth = {
        "gt_bbox": np.stack([np.resize(own.boxes, (3, 4)) for own in objects]),
        "gt_class": np.stack([np.resize(own.classes, (3, 1)) for own in objects]),
        "pad_gt_mask": np.float32([np.arange(3)[:, None] < len(own) for own in objects]),
    }
    np.savez("truth.npz", **{**truth, "gt_bbox": truth["gt_bbox"] * truth["pad_gt_mask"]})
    images = run_official("paddledet", form, (2, 3, 256, 320), peer)[0]
    model = build(form, 5, static_assigner_epoch=1)
    publish(model.published_weights("COCO"), mirror)
    model.net_initialize("COCO")
    batch = batch_of(model, images, objects)
    outputs = model.build_program(compile=False).test.raw_for_testing()(images)
    ours = [model.loss(outputs, replace(batch, epoch=epoch))["loss"].item() for epoch in (0, 1)]
    print(f"{form}: losses {ours} against {np.load('losses.npy')}")
    assert ours == pytest.approx(np.load("losses.npy"), rel=TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("size", "SMLX")
def test_ppyoloe_r_gives_the_official_outputs(size, peer, mirror):
    images, expected = run_official(
        "paddledet", f"PPYOLOE_R CSPResNet_{size}", (2, 3, 128, 192), peer
    )
    model, boxes = pdx.det.PPYOLOE_R(5, size), expected["boxes"]
    publish(model.published_weights("DOTA"), mirror)
    model.net_initialize("DOTA")
    ends = np.cumsum(model.grid_of(images).counts)[:-1]

    def error():
        outputs = model.pipeline().runner(images)
        shapes, scores = (np.hstack(np.split(a, ends, axis=1)[::-1]) for a in outputs)
        turns = shapes[..., 4] + 1j * shapes[..., 5] - np.exp(2j * boxes[..., 4])
        shifts = (shapes[..., :4] - boxes[..., :4]) / boxes[..., 2:4].max(-1, keepdims=True).clip(8)
        return max(
            *(np.abs(gap).max() for gap in (turns, shifts)),
            relative_error(scores, expected["scores"]),
        )

    print(f"PPYOLOE_R-{size}: error {error():.1e}, over angles {np.ptp(boxes[..., 4]):.2f} apart")
    assert error() < TOLERANCE
    plant_change(model.net.backbone)
    assert error() > 10 * TOLERANCE
