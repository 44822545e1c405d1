"""PaddleX 2.1's own classes write checkpoints, and the outputs and losses that ours must match."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from det_support import mask_iou
from parity_support import TOLERANCE, batch_of, publish, relative_error, two_scenes
from support import TESTS, distance, paddle, plant_change, script_environment

import paddlekit as pdx
from paddlekit.paddlex.second_models import NAMES, native_form
from paddlekit.structures.sample import Sample
from paddlekit.tasks.zoo import model_classes
from paddlekit.weights.state import read_state

pytestmark = [pytest.mark.parity, pytest.mark.slow]

FOLDER = Path("best_model")
FEW = {"test_post_nms_top_n": 30, "keep_top_k": 20}
CLASSIFIERS = [
    *[(name, {}) for name in ("ResNet18", "ResNet18_vd", "ResNet152", "AlexNet", "DarkNet53")],
    *[(name, {}) for name in ("DenseNet169", "HRNet_W30_C", "Xception41", "Xception71")],
    ("MobileNetV1", {"scale": 0.25}),
    ("MobileNetV2", {"scale": 1.5}),
    ("MobileNetV3_small", {}),
    ("MobileNetV3_small_ssld", {"scale": 0.35}),
    ("MobileNetV3_large", {"scale": 1.25}),
    ("PPLCNet", {"scale": 0.35}),
    ("PPLCNet_ssld", {"scale": 0.5}),
    ("ShuffleNetV2", {"scale": 0.33}),
    ("ShuffleNetV2", {"scale": 2.0}),
    ("ShuffleNetV2_swish", {}),
]
DETECTORS = [
    ("PPYOLOv2", {}),
    ("PPYOLOTiny", {}),
    ("PPYOLO", {}),
    ("PPYOLO", {"backbone": "ResNet18_vd", "use_coord_conv": False}),
    ("PPYOLO", {"backbone": "MobileNetV3_small"}),
    ("YOLOv3", {"backbone": "MobileNetV1_ssld", "label_smooth": True}),
    ("YOLOv3", {"backbone": "ResNet50_vd_dcn"}),
    *[("PicoDet", {"backbone": f"ESNet_{size}"}) for size in "sml"],
    *[("PicoDet", {"backbone": name}) for name in ("LCNet", "MobileNetV3", "ResNet18_vd")],
]
RCNNS = [
    ("FasterRCNN", {"backbone": "ResNet34_vd", "with_fpn": False, "with_dcn": True, **FEW}),
    ("FasterRCNN", {"with_fpn": False, **FEW}),
    ("MaskRCNN", FEW),
]
SEGMENTERS = [
    ("BiSeNetV2", {}),
    ("FastSCNN", {}),
    ("DeepLabV3P", {}),
    ("HRNet", {"width": 18}),
    ("UNet", {}),
]
# 2.1 stores none of these arguments, and the weights don't show them.
UNSTORED = [
    *[(name, {"align_corners": True}) for name in ("BiSeNetV2", "FastSCNN", "UNet")],
    ("HRNet", {"width": 18, "align_corners": True}),
    ("DeepLabV3P", {"output_stride": 16, "aspp_ratios": [1, 2, 3], "align_corners": True}),
]


def each(forms):
    ids = ["-".join(map(str, [name, *arguments.values()])) for name, arguments in forms]
    return pytest.mark.parametrize(("name", "arguments"), forms, ids=ids)


class Oracle:
    """One process serves all tests, as it takes seconds to start."""

    def __init__(self, packages, folder):
        script = shutil.copy(TESTS / "oracles/paddlex2.py", folder / "script.py")
        self.errors = folder / "errors.txt"
        self.process = subprocess.Popen(
            [sys.executable, script],
            env=script_environment(PYTHONPATH=f"{TESTS}{os.pathsep}{packages}"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors.open("w"),
            text=True,
        )
        self.addresses = json.loads(self.answer())

    def answer(self):
        line = self.process.stdout.readline()
        assert line.strip() not in ("", "failed"), self.errors.read_text("utf-8")[-3000:]
        return line

    def __call__(self, name, arguments):
        coarse = np.random.default_rng(0).integers(0, 256, (3, 12, 16, 3), np.uint8)
        photos = np.stack([cv2.resize(own // (n + 1), (384, 256)) for n, own in enumerate(coarse)])
        np.save("photos.npy", photos)
        print(json.dumps([str(Path.cwd()), name, arguments]), file=self.process.stdin, flush=True)
        self.answer()
        return photos[0], pickle.loads(Path("official.pickle").read_bytes())


@pytest.fixture(scope="module")
def running(peer, tmp_path_factory):
    oracle = Oracle(peer("paddlex2", "--no-deps paddlex==2.1.0"), tmp_path_factory.mktemp("oracle"))
    yield oracle
    oracle.process.communicate()


@pytest.fixture
def official(running):
    yield running
    shutil.rmtree(FOLDER, ignore_errors=True)


def built(name, arguments, classes=5):
    ours, given = native_form(name, {"num_classes": classes, **arguments})
    return model_classes()[ours](**given)


def raw_outputs(model, images):
    return model.build_program(compile=False).test.raw_for_testing()(images)


def check_outputs(model, measure):
    print(f"{model.card.model} {model.backbone}: error {(error := measure()):.1e}")
    assert error < TOLERANCE
    plant_change(model.net)
    assert measure() > max(TOLERANCE, 10 * error)


def check_published(name, arguments, source, loaded, mirror):
    """The same file serves as the published one, also for a model of other classes."""
    model = built(name, arguments)
    if source in model.stand_ins or f"{source} for {model.backbone}" in model.stand_ins:
        return
    shutil.copy(FOLDER / "model.pdparams", ".")
    publish(model.published_weights(source), mirror)
    model.net_initialize(source)
    assert distance(model, loaded) == 0 or model.adapts_to_normalisation
    built(name, arguments, 2).net_initialize(source)


@each(CLASSIFIERS)
def test_a_classifiers_checkpoint(name, arguments, official):
    photo, expected = official(f"cls.{name}", arguments)
    model = pdx.load_model(FOLDER)
    assert model.card.init_params == built(name, arguments).card.init_params
    for ours, theirs in zip(model.predict(photo, topk=5), expected["predicted"], strict=True):
        assert ours == {**theirs, "score": pytest.approx(theirs["score"], abs=1e-3)}
    images, logits = expected["images"], expected["logits"]
    check_outputs(model, lambda: relative_error(raw_outputs(model, images).numpy(), logits))


def assert_found(model, photo, wanted, first_class=0):
    found = model.predict(photo)

    def row_of(entry, first):
        x, y, width, height = entry["bbox"]
        far = np.subtract(photo.shape[1::-1], 1)  # where 2.1's YOLOs end their boxes
        corner = np.minimum([x + width, y + height], far)
        return [entry["category_id"] - first, entry["score"], x, y, *corner]

    table = np.array([row_of(entry, first_class) for entry in found])
    for entry in wanted:
        row = row_of(entry, 0)
        gaps = (np.abs(table - row) / [0.1, 1e-3, 0.5, 0.5, 0.5, 0.5]).max(axis=1)
        twin = found[gaps.argmin()]
        assert gaps.min() < 1 and twin["category"] == entry["category"], (entry, twin)
        if "mask" in entry:
            assert mask_iou(twin["mask"], entry["mask"]) > 0.95


@each(DETECTORS)
def test_a_detectors_checkpoint_and_loss(name, arguments, official, mirror):
    photo, expected = official(f"det.{name}", arguments)
    model = pdx.load_model(FOLDER)
    check_published(name, arguments, "COCO", model, mirror)
    # The best box of each class, which no kind of suppression changes.
    best = {e["category"]: e for e in sorted(expected["predicted"], key=lambda e: e["score"])}
    assert len(best) > 1
    assert_found(model, photo, best.values())

    batch = batch_of(model, expected["scenes"], two_scenes())
    losses = model.loss(raw_outputs(model, expected["scenes"]), batch)
    wanted = {key.replace("vfl", "cls"): value for key, value in expected["loss"].items()}
    found = {key: losses[key].item() for key in wanted}
    print(f"{name}: losses {found} against {wanted}")
    assert len(wanted) >= 3 and found == pytest.approx(wanted, rel=TOLERANCE)

    def measure():
        boxes, scores = model.pipeline().runner(expected["images"])
        sides = np.abs(expected["boxes"][..., 2:] - expected["boxes"][..., :2]).max(axis=2)
        boxes = boxes.clip(0) if name == "PicoDet" else boxes  # as its decoding does
        box_error = np.abs(boxes - expected["boxes"]).max(axis=2) / np.maximum(sides, 8)
        return max(box_error.max(), relative_error(scores, expected["scores"]))

    check_outputs(model, measure)


@each(RCNNS)
def test_an_rcnns_checkpoint_gains_a_background(name, arguments, official):
    photo, expected = official(f"det.{name}", arguments)
    model = pdx.load_model(FOLDER)
    assert model.labels == ["background", "ant", "bee", "cat", "dog", "eel"]
    assert len({entry["category"] for entry in expected["predicted"]}) > 1
    assert_found(model, photo, expected["predicted"], first_class=1)
    plant_change(model.net)
    with pytest.raises(AssertionError):
        assert_found(model, photo, expected["predicted"], first_class=1)


def check_segmenter(model, expected):
    def measure():
        found = raw_outputs(model, expected["images"])
        found = found[0] if isinstance(found, list) else found
        return relative_error(found.numpy(), expected["logits"])

    pairs = zip(expected["images"], expected["labels"].astype(np.uint8), strict=True)
    samples = [Sample.of(image.transpose(1, 2, 0), label_map=own) for image, own in pairs]
    batch = model.collate(samples, None, None)
    model.net.eval()
    model.net.training = True  # for the auxiliary heads alone
    loss = model.loss(model.net(paddle.to_tensor(batch.images)), batch)
    print(f"{model.card.model}: loss {loss['loss'].item()} against {expected['loss']['loss']}")
    assert loss["loss"].item() == pytest.approx(expected["loss"]["loss"], rel=TOLERANCE)
    check_outputs(model, measure)


@each(SEGMENTERS)
def test_a_segmenters_checkpoint_and_loss(name, arguments, official, mirror):
    photo, expected = official(f"seg.{name}", arguments)
    model = pdx.load_model(FOLDER)
    assert model.card.init_params == built(name, arguments).card.init_params
    check_published(name, arguments, "CITYSCAPES", model, mirror)
    found, wanted = model.predict(photo), expected["predicted"]
    assert len(np.unique(wanted["label_map"])) > 1
    # 2.1 enlarges the scores to the photo by the nearest pixel, and we bilinearly.
    assert (found["label_map"] == wanted["label_map"]).mean() > 0.8
    np.testing.assert_allclose(model.test_transforms(photo)[0], expected["images"][0], atol=1e-5)
    check_segmenter(model, expected)


@each(UNSTORED)
def test_a_segmenters_other_arguments(name, arguments, official):
    expected, model = official(f"seg.{name}", arguments)[1], built(name, arguments)
    state = read_state(FOLDER / "model.pdparams")
    model.load_pretrained(model.convert_state(state), "The file")
    check_segmenter(model, expected)


def test_the_names_and_the_addresses_of_whole_models_are_its_own(official):
    other = {}
    for key, address in official.addresses.items():
        form, _, source = key.rpartition("_")
        name, _, backbone = form.partition("_")
        if source == "IMAGENET":
            continue
        assert name in NAMES
        arguments = {"backbone": backbone.removesuffix("_fpn")} if backbone else {}
        if name == "HRNet":
            arguments = {"width": int(backbone[-2:])}
        if name.endswith("RCNN"):
            arguments["with_fpn"] = backbone.endswith("_fpn")
        record = built(name, arguments).published_weights(source)
        if record is None or record.address != address:
            other[form] = record and record.data.name
    assert other == {
        "FasterRCNN_ResNet50_vd": None,  # whose head is not a `_vd` one
        "FasterRCNN_ResNet50_vd_ssld_fpn": "COCO",  # at PaddleDetection's later address
        "FasterRCNN_ResNet101_vd_fpn": "COCO",  # of a longer run
        "PPYOLO_ResNet18_vd": "ImageNet",
        "PPYOLO_MobileNetV3_large": "ImageNet",
        "PPYOLO_MobileNetV3_small": "ImageNet",
    }


def test_each_classifiers_address_is_its_own(official):
    ours = {record.address for kind in model_classes().values() for record in kind.weights.values()}
    theirs = {url for url in official.addresses.values() if re.search("imagenet-models|ESNet", url)}
    assert len(theirs) > 70 and not theirs - ours
