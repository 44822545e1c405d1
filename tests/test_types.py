"""A user's type checker finds misspellings, and passes right calls."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import TESTS

import paddlekit as pdx

RIGHT = """
import paddlekit as pdx
from paddlekit.cls import transforms

model = pdx.train("d", "ResNet18", task="cls", learning_rate=1, lr_schedule="cosine", devices=[0])
result: pdx.Result = pdx.load_model("m")("a.jpg", score_threshold="model")
counts: dict[str, int] = result[result.class_ids == 1].counts()
if result.heat_map is not None and result.regions is not None:
    print(result.heat_map.shape, result.regions.counts(), result.verdict, result.fields)
names: list[str] = [str(r.path) for r in pdx.predict(model, ["a.jpg"], tile=512)]
data = pdx.datasets.load("d", "val", transforms.Compose([transforms.Normalize()]))
pdx.cls.ResNet18(3).train(2, data, train_batch_size=8, lr_decay_epochs=[1], teacher=model)
pdx.det.PPYOLO(3).train(2, data, 8, data, 1, 2, "output", metric="VOC")
score: float = pdx.cls.ResNet18(3).predict("a.jpg", topk=2)[0]["score"]
left: float = pdx.det.FCOS(3).predict("a.jpg")[0]["bbox"][0]
pdx.slim.prune.analysis(pdx.prune("m", "d", resume=True), data)
print(pdx.evaluate(pdx.deploy.Predictor("m"), "d")["acc1"], pdx.check("d").errors)
model.fixed_input_shape = [224, 224]
print(pdx.cv.datasets.load("d", "val", model.eval_transforms), pdx.seg.UNet().ignore_index + 1)
miou: float = pdx.cv.models.utils.seg_eval.ConfusionMatrix(model.num_classes).mean_iou()[1]
"""
WRONG = """
pdx.trian("d")
pdx.cls.ResNet81(3)
pdx.det.YOLOv4(3)
pdx.datasets.Imagenet
pdx.transforms.Compose
pdx.cv.models.Unet(2)
pdx.load_model("m").eval_transform
pdx.train("d", lerning_rate=1)
pdx.train("d", task="detection")
pdx.train("d", optimizer="adamm")
pdx.train("d").predcit("a.jpg")
pdx.seg.UNet().train(2, data, warmup="cubic")
pdx.cls.ResNet18(3).train(2, data, lerning_rate=1)
pdx.cls.ResNet18(3).predict("a.jpg")[0]["scor"]
pdx.load_model("m")("a.jpg").count()
result.boxes.shape
result.heatmap
pdx.deploy.Predictor("m", backend="tensorflow")
"""


def test_mypy_flags_each_wrong_line_and_no_other():
    Path("script.py").write_text(RIGHT + WRONG, "utf-8")
    # From the checkout, for its settings and the cache that `make lint` has filled.
    command = [sys.executable, "-m", "mypy", Path("script.py").resolve()]
    output = subprocess.run(command, cwd=TESTS.parent, capture_output=True, text=True).stdout
    lines = (RIGHT + WRONG).splitlines()
    flagged = {lines[int(n) - 1] for n in re.findall(r"script\.py:(\d+): error", output)}
    assert flagged == set(WRONG.strip().splitlines()), output


def test_models_and_exports_are_instances_of_the_declared_type():
    folder = TESTS / "stored/release-6d41a4e/models/cls/onnx"
    assert isinstance(pdx.load_model(folder), pdx.Model)
    assert not isinstance(pdx.deploy.Predictor(folder, use_gpu=False), pdx.Model)
    with pytest.raises(TypeError, match="load_model"):
        pdx.Model(folder)


def test_the_keywords_are_current():
    written = runpy.run_path(str(TESTS.parent / "docs/write_keywords.py"))
    assert written["MODULE"].read_text("utf-8") == written["source"](), "Run `make reference`."
