"""Folders that PaddleX 1.3 wrote give its results here.

The slow tests run the original. They need PADDLEX_PYTHON, a Python 3.7 that has it.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from det_support import assert_same_objects
from support import TESTS, fit, shape_set

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import ModelError, UsageError
from paddlekit.structures.sample import Sample
from paddlekit.tasks.ins.paddlex_exports import _pasted


@pytest.fixture
def stored(reference):
    return reference / "paddlex-1.3/models"


def assert_same_result(found, expected):
    if isinstance(expected, dict):
        scores, labels = np.array(expected["score_map"]), np.array(expected["label_map"])
        np.testing.assert_allclose(found["score_map"], scores, atol=1e-4)
        # PaddleX blends ids at borders, against its own scores.
        assert (found["label_map"] == labels)[labels == scores.argmax(2)].mean() > 0.999
    elif expected and "bbox" in expected[0]:
        assert_same_objects(found, expected)
    else:
        assert expected and [e["category"] for e in found] == [e["category"] for e in expected]
        scores = [entry["score"] for entry in expected]
        assert [entry["score"] for entry in found] == pytest.approx(scores, rel=1e-3)


@pytest.mark.parametrize("name", ["cls_MobileNetV2", "seg_FastSCNN"])
def test_stored_exports(name, stored):
    folder, expected = (
        stored / name,
        json.loads((stored / name / "predict.json").read_text("utf-8")),
    )
    found = pdx.deploy.Predictor(folder / "inference").predict(folder / "input.jpg", topk=3)
    if name.startswith("cls"):
        assert_same_result(found, expected)
    else:
        labels = np.array(expected["label_map"], np.uint8)
        is_inner = cv2.erode(labels, None, iterations=2) == cv2.dilate(labels, None, iterations=2)
        assert (found["label_map"] == labels)[is_inner].all() and is_inner.mean() > 0.7
    raw = np.load(folder / "raw_io.npz")
    outputs = pdx.load_model(folder / "inference").pipeline().runner(raw["in_image"])
    np.testing.assert_allclose(outputs[-1], raw[f"out_{len(outputs) - 1}"], atol=1e-4)


def test_a_box_that_covers_no_pixel_has_an_empty_mask():
    sample, grid = Sample.of(np.zeros((87, 131, 3))), np.ones((28, 28), np.float32)
    thin, flat = (_pasted(grid, np.array([5, 85.997, 53, y2]), sample) for y2 in (86.2, 85.85))
    assert thin.dense(sample.size).any() and not flat.dense(sample.size).any()


def test_tuples_in_model_yml(stored):
    shutil.copytree(stored / "seg_FastSCNN/inference", "model", copy_function=shutil.copyfile)
    shutil.copyfile(stored / "seg_FastSCNN/tuple_tag_model.yml", "model/model.yml")
    assert pdx.load_model("model").predict(np.zeros((50, 70, 3), "u1"))["label_map"].shape == (
        50,
        70,
    )


def test_its_flags_convert_its_classifier(stored):
    folder = stored / "cls_MobileNetV2"
    assert main(["--export_onnx", f"--model_dir={folder / 'inference'}", "-s", "onnx"]) == 0
    assert Path("onnx/paddle2onnx_model.onnx").is_file()
    found = pdx.load_model("onnx").predict(folder / "input.jpg", topk=3)
    assert_same_result(found, json.loads((folder / "predict.json").read_text("utf-8")))
    with pytest.raises(UsageError, match="only classifiers convert"):
        pdx.load_model(stored / "seg_FastSCNN/inference").export_onnx_model("other")


def test_a_checkpoint_of_another_network_gives_the_command(stored):
    Path("my run").mkdir()
    shutil.copyfile(stored / "seg_FastSCNN/checkpoint_model.yml", "my run/model.yml")
    Path("my run/model.pdparams").touch()
    with pytest.raises(ModelError, match="paddlex --export_inference '--model_dir=my run' '--save"):
        pdx.load_model("my run")


SAME = ["ResNet18", "ResNet50", "ResNet50_vd", "DarkNet53", "MobileNetV1", "MobileNetV2"]
SAME += ["MobileNetV3_small", "MobileNetV3_large_ssld", "DenseNet121", "ShuffleNetV2"]
SAME += [f"YOLOv3 {name}" for name in ("MobileNetV1", "MobileNetV3_large", "ResNet34", "DarkNet53")]
OTHERS = ["HRNet_W18", "PPYOLO ResNet50_vd_ssld", "FasterRCNN FPN", "FasterRCNN C4", "MaskRCNN FPN"]
OTHERS += ["MaskRCNN C4", "UNet", "DeepLabv3p", "HRNet", "AlexNet", "Xception41"]


@pytest.mark.slow
@pytest.mark.parametrize("form", SAME + OTHERS)
def test_what_the_original_saves(form, shapes, scenes, instances, label_maps):
    python = os.environ.get("PADDLEX_PYTHON") or pytest.skip("PADDLEX_PYTHON is not set")
    cv2.imwrite(
        "a.png", cv2.resize(cv2.imread(str(scenes / "JPEGImages/train_002.png")), (131, 87))
    )
    shutil.copyfile(TESTS / "oracles/paddlex.py", "original.py")
    arguments = [shapes, scenes, instances, label_maps, "a.png", *form.split()]
    subprocess.run([python, "original.py", *arguments], check=True, timeout=600)
    expected = json.loads(Path("result.json").read_text("utf-8"))
    assert_same_result(pdx.deploy.Predictor("exported").predict("a.png", topk=3), expected)
    if form in OTHERS:
        with pytest.raises(ModelError, match="paddlex --export_inference"):
            pdx.load_model("run/epoch_1")
        return
    found = pdx.deploy.Predictor("run/epoch_1").predict("a.png", topk=3)
    if form.startswith("YOLO"):  # whose boxes PaddleX makes a pixel too large
        best = max(expected, key=lambda entry: entry["score"])
        assert found[0]["score"] == pytest.approx(best["score"], rel=1e-3)
        assert found[0]["bbox"] == pytest.approx(best["bbox"], abs=1.01)
        return
    assert_same_result(found, expected)
    if form == "ResNet18":
        resumed = fit(
            pdx.cls.ResNet18, shapes, 2, shape_set(shapes, "train"), resume_checkpoint="run/epoch_1"
        )
        assert resumed.completed_epochs == 2 and not Path("output/epoch_1").exists()
        pdx.det.FCOS(2, "ResNet18").net_initialize("run/epoch_1")
