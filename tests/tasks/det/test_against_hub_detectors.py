"""transformers' DETR and D-FINE give the outputs and losses that ours must match."""

import os
from dataclasses import replace

import numpy as np
import pytest
from parity_support import TOLERANCE, batch_of, two_scenes
from support import TESTS, plant_change, run_script

import paddlekit as pdx
from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.det.families.queries import centred

pytestmark = [pytest.mark.slow, pytest.mark.parity]

PHOTOS = ("shoes", 0), ("shirt", 0), ("hat", 1), ("dress", 2)


def run_oracle(peer, images, sizes, classes, *arguments):
    np.save("images.npy", images)
    truth = {}
    for number, (own, size) in enumerate(zip(two_scenes(), sizes, strict=True)):
        truth[f"boxes{number}"] = centred(own.boxes / np.tile(size, 2)).astype(np.float32)
        truth[f"classes{number}"] = classes[own.classes]
    np.savez("truth.npz", **truth)
    paths = peer("transformers", "transformers"), peer("timm", "torch==2.13.0", "--no-deps timm")
    script = (TESTS / "oracles/hub_detectors.py").read_text("utf-8")
    run_script(script, *arguments, PYTHONPATH=os.pathsep.join(map(str, paths)))
    return np.load("outputs.npz")


@pytest.mark.parametrize("size", "NSM")
def test_dfine_gives_the_same_outputs_and_loss(size, peer):
    images = np.random.default_rng(0).normal(size=(2, 3, 256, 320)).astype(np.float32)
    expected = run_oracle(peer, images, [(320, 256)] * 2, np.arange(5), "dfine", size)
    model = pdx.det.DFINE(5, size)
    model.net_initialize("saved/model.safetensors")

    def measure():
        boxes, scores = model.pipeline().runner(images)
        ours = np.dstack([centred(boxes / [320, 256, 320, 256]), scores])
        theirs = np.dstack([expected["boxes"], expected["scores"]])
        return np.abs(ours[:, :, None] - theirs[:, None]).max(axis=3).min(axis=2).max()

    error, batch = measure(), batch_of(model, images, two_scenes())
    noisy = {key: expected[key].reshape(own.shape) for key, own in batch.targets.items()}
    program = model.build_program(compile=False).train
    with program.active():
        loss = model.loss(program(images), replace(batch, targets=noisy))["loss"].item()
    print(f"D-FINE {size}: error {error:.1e}; loss {loss} against {expected['loss']}")
    assert error < TOLERANCE and loss == pytest.approx(expected["loss"], rel=TOLERANCE)
    model.net_initialize("saved/model.safetensors")
    plant_change(model.net.backbone)
    assert measure() > 10 * TOLERANCE


def test_detr_finds_the_same_objects_and_ignores_padding_alike(peer, reference):
    photos = [sorted((reference / "data/clothing_cls" / k).iterdir())[n] for k, n in PHOTOS]
    images = np.random.default_rng(0).normal(size=(2, 3, 256, 320)).astype(np.float32)
    mask = np.ones((2, 256, 320), np.int64)
    mask[1, 200:] = mask[1, :, 270:] = 0
    np.save("mask.npy", mask)
    images, sizes = images * mask[:, None].astype(np.float32), [(320, 256), (270, 200)]
    expected = run_oracle(peer, images, sizes, np.arange(5) + 1, "detr", *photos)

    model, count = pdx.load_model("DETR"), 0
    model.export_onnx_model("onnx")
    for predictor in (model, pdx.deploy.Predictor("onnx")):
        for number, photo in enumerate(photos):
            found = predictor(photo, score_threshold=0.29)
            boxes = expected[f"boxes{number}"].clip(0, found.size * 2)
            for box, name in zip(boxes, expected[f"names{number}"], strict=True):
                twin, count = box_ops.iou(found.boxes, box).argmax(), count + 1
                print(name, np.abs(found.boxes[twin] - box).max())
                assert np.abs(found.boxes[twin] - box).max() < 0.5
                assert found.to_json()[twin]["category"] == name
    assert count >= 2 * len(photos)

    batch = batch_of(model, [images[0], images[1, :, :200, :270]], two_scenes())
    program = model.build_program(compile=False).test.raw_for_testing()
    with program.active():
        loss = model.loss(program(images), batch)["loss"].item()
    print(f"DETR: loss {loss} against {expected['loss']}")
    assert loss == pytest.approx(expected["loss"], rel=1e-3)
