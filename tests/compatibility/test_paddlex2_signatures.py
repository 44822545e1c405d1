"""`paddlekit.v2` keeps PaddleX 2.1's names, order of arguments, defaults and import paths.

tests/oracles/paddlex2_signatures.py writes paddlex2_signatures.json from the wheel.
"""

import functools
import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

import paddlekit
import paddlekit.v2 as pdx

STORED = Path(__file__).with_name("paddlex2_signatures.json")


def signature(name):
    found = inspect.signature(functools.reduce(getattr, name.split("."), pdx)).parameters.values()
    return ", ".join(
        p.name if p.default is p.empty else f"{p.name}={p.default!r}"
        for p in found
        if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self"
    )


def test_every_public_signature():
    groups = json.loads(STORED.read_text("utf-8"))
    theirs = {name: text for text, names in groups.items() for name in names.split()}
    assert len(theirs) > 500
    assert {name: signature(name) for name in theirs} == theirs


@pytest.mark.parametrize(
    ("path", "name", "short"),
    [
        ("cv.transforms", "Compose", "transforms.Compose"),
        ("cv.transforms.operators", "Transform", "transforms.Transform"),
        ("cv.transforms.operators", "Compose", "transforms.Compose"),
        ("cv.transforms.batch_operators", "BatchRandomResize", "transforms.BatchRandomResize"),
        ("transforms.operators", "Resize", "transforms.Resize"),
        ("cv.datasets.voc", "VOCDetection", "datasets.VOCDetection"),
        ("cv.models", "PPYOLOv2", "det.PPYOLOv2"),
        ("cv.models.detector", "MaskRCNN", "det.MaskRCNN"),
        ("cv.models.classifier", "ResNet152", "cls.ResNet152"),
        ("cv.models.segmenter", "DeepLabV3P", "seg.DeepLabV3P"),
        ("cv.models.utils.visualize", "visualize_detection", "visualize_det"),
        (
            "cv.models.utils.det_metrics.coco_utils",
            "coco_error_analysis",
            "det.coco_error_analysis",
        ),
        ("tools.anchor_clustering", "YOLOAnchorCluster", "tools.YOLOAnchorCluster"),
        ("tools.split", "dataset_split", "tools.dataset_split"),
        ("utils.logging", "info", "utils.logging.info"),
        ("utils", "download_and_decompress", "utils.download_and_decompress"),
        ("deploy", "Predictor", "deploy.Predictor"),
    ],
)
def test_deep_import_paths(path, name, short):
    module = importlib.import_module(f"paddlekit.v2.{path}")
    assert getattr(module, name) is functools.reduce(getattr, short.split("."), pdx)
    assert callable(pdx.cv.models.load_model)


def test_each_versions_names_point_to_the_other():
    with pytest.raises(AttributeError, match=r"PaddleX 2.*import paddlekit\.v2 as pdx"):
        paddlekit.transforms.Compose  # noqa: B018
    with pytest.raises(ImportError, match=r"PaddleX 1\.3.*import paddlekit as pdx"):
        from paddlekit.v2.det import transforms  # noqa: F401


def test_the_settings_are_the_packages_own(monkeypatch):
    monkeypatch.setattr(paddlekit, "log_level", 2)
    monkeypatch.setattr(paddlekit, "pretrain_dir", None)
    pdx.log_level, pdx.pretrain_dir = 0, "weights"
    assert (paddlekit.log_level, paddlekit.pretrain_dir, pdx.log_level) == (0, "weights", 0)


def test_importing_it_loads_no_paddle():
    code = "import sys, paddlekit.v2; sys.exit('paddle' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
