"""Explanations find evidence in a known patch, and reports show the real mistakes."""

import os
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from data_support import write
from det_support import lively
from support import Tiny, paddle

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import DataError, UsageError
from paddlekit.tasks.det.review import ObjectReview

nn = paddle.nn


class Redness(pdx.cls.BaseClassifier):
    """Class 0 is the amount of strong red, and class 1 that of strong blue."""

    def build_net(self):
        net = nn.Sequential(
            nn.Conv2D(3, 2, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(2, 2)
        )
        kernel = np.array([[1, -1, -1], [-1, -1, 1]], "f4")[..., None, None] * np.ones((4, 4), "f4")
        values = kernel / 16, np.full(2, -2, "f4"), np.eye(2, dtype="f4") * 30, np.zeros(2, "f4")
        for parameter, value in zip(net.parameters(), values, strict=True):
            parameter.set_value(value)
        return net


def with_patches(path, x, y, seed=0):
    """Noise, a red square at x, y, and a smaller blue one in the last corner."""
    image = np.random.default_rng(seed).integers(100, 150, (128, 128, 3), np.uint8)
    image[y : y + 28, x : x + 28], image[104:124, 104:124] = (0, 0, 255), (255, 0, 0)
    write(path, cv2.imencode(".png", image)[1].tobytes())


@pytest.fixture
def model():
    model, steps = Redness(2), pdx.cls.transforms
    model.test_transforms = steps.Compose(
        [steps.ResizeByShort(64), steps.Normalize([0.5] * 3, [0.5] * 3)]
    )
    with_patches("a.png", 72, 16)
    return model


def share_in(heat, x1, y1, x2, y2):
    return heat[y1:y2, x1:x2].clip(0).sum() / heat.clip(0).sum()


@pytest.mark.parametrize("method", ["lime", "grad_cam"])
def test_the_evidence_is_found_for_each_class(method, model):
    options = {"num_samples": 400} if method == "lime" else {}
    red = getattr(pdx.interpret, method)("a.png", model, save_dir="out", **options)
    assert red.category_id == 0 and share_in(red.heat, 32, 4, 54, 26) > 0.75
    assert red.picture.name == {"lime": "a_lime_s400.png", "grad_cam": "a_gradcam.png"}[method]
    photo, lit = np.hsplit(cv2.imread(str(red.picture)), 2)
    assert photo[75, 215].tolist() == [0, 0, 255] and lit[75, 215].sum() > 2 * lit[200, 50].sum()
    blue = getattr(pdx.interpret, method)("a.png", model, category_id=1, **options)
    assert share_in(blue.heat, 48, 48, 64, 64) > 0.7


def test_normlime_keeps_its_survey(model):
    for number in range(4):
        with_patches(f"data/red/{number}.png", 10 + 20 * number, 70 - 20 * number, number)
    arguments = "a.png", model, pdx.datasets.load("data"), 200, 50, "out", "weights.json"
    first = pdx.interpret.normlime(*arguments)
    assert share_in(first.heat, 32, 4, 54, 26) > 0.95 and Path("out/a_normlime_s200.png").is_file()
    shutil.rmtree("data")
    assert (pdx.interpret.normlime(*arguments).heat == first.heat).all()
    write("out/weights.json", {"centres": [1]})
    with pytest.raises(DataError, match="no NormLIME weights of this model"):
        pdx.interpret.normlime(*arguments)


def test_only_classifiers_are_explained(model):
    with pytest.raises(UsageError, match="Only classifiers"):
        pdx.interpret.lime("a.png", pdx.det.PicoDet(2))
    real = pdx.cls.MobileNetV3_small(3)
    real.test_transforms = model.test_transforms
    assert pdx.interpret.grad_cam("a.png", real).heat.shape == (64, 64)


@pytest.mark.parametrize("layer", ["backbone.stages.1.0.shortcut", "backbone.stem.0.conv"])
def test_grad_cam_sees_inside_fused_blocks(layer, model, monkeypatch):
    paddle.seed(0)  # Under some weights a ReLU or a pooling is at a tie, which rounding decides.
    real = pdx.cls.ResNet18(3)
    real.test_transforms = model.test_transforms
    fused = pdx.interpret.grad_cam("a.png", real, layer=layer).heat
    monkeypatch.setenv("PADDLEKIT_TUNE_CPU", "0")
    plain = pdx.interpret.grad_cam("a.png", real, layer=layer).heat
    np.testing.assert_allclose(fused, plain, atol=1e-2 * plain.max())


def captions(path):
    return [
        text for text in re.findall("<figcaption>(.*?)<", Path(path).read_text("utf-8")) if text
    ]


@pytest.fixture
def trained(shapes):
    shutil.copytree(shapes, "data", ignore=shutil.ignore_patterns("*.txt"))
    if os.name != "nt":  # where no folder can have such a name
        Path("data/cross").rename("data/<img src=x>")
    return pdx.train("data", Tiny, epochs=1, image_size=32, pretrain_weights=None)


def test_training_writes_a_report_of_its_mistakes(trained):
    val = pdx.datasets.load("data", "val")
    wrong = [
        f"{Path(path).name}: {val.labels[truth]}"
        for path, truth in val.file_list
        if trained.predict(path)[0]["category_id"] != truth
    ]
    shown = [
        c.split(" taken")[0].replace("&lt;", "<").replace("&gt;", ">")
        for c in captions("output/report.html")
    ]
    assert wrong and sorted(name.split("/", 1)[1] for name in shown) == sorted(wrong)
    listed = Path("output/report_mistakes.csv").read_text("utf-8-sig").splitlines()
    assert len(listed) == 1 + len(wrong)
    assert f"Got {len(val) - len(wrong)} of {len(val)} images right" in Path(
        "output/report.html"
    ).read_text("utf-8")
    assert main(["evaluate", "output/best_model", "data", "--report"]) == 0
    assert captions("report.html") == captions("output/report.html")


_LAYOUT = """() => ({
    overflow: document.documentElement.scrollWidth - window.innerWidth,
    images: [...document.images].map(image => image.naturalWidth),
    letters: [...document.querySelectorAll("svg text")].map(t => t.getBoundingClientRect().height),
})"""


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 1200])
def test_pages_in_chromium(width, trained, narrow_dinov2):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    assert main(["check", "data"]) == 0
    pdx.audit("data", trained, save_dir="audit")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": width, "height": 800})
        for name in ("output/report.html", "paddlekit_check.html", "audit/audit.html"):
            page.goto(Path(name).resolve().as_uri())
            layout = page.evaluate(_LAYOUT)
            assert layout["images"] and all(layout["images"]) and layout["overflow"] <= 0
            assert "<img src=x>" in page.inner_text("body")
            assert "report" not in name or min(layout["letters"]) >= 11


def test_reports_of_objects_and_label_maps(instances, label_maps):
    import seg_support

    segmenter = seg_support.lively(seg_support.Local(4), label_maps)
    for name, model, data, words in (
        ("objects", lively("MaskRCNN", instances), instances, "missed"),
        ("maps", segmenter, label_maps, "of pixels wrong"),
    ):
        model.save_model(name)
        assert main(["evaluate", name, str(data), "--report", "--save-dir", "out"]) == 0
        found = captions("out/report.html")
        assert found and all(words in caption for caption in found)


def test_missed_and_false_objects_are_counted():
    def record(image, kind, x, score=1.0):
        return {
            "image_id": image,
            "category_id": kind,
            "bbox": [x, 0, 9, 9],
            "score": score,
            "iscrowd": 0,
        }

    truth = [record(1, 1, 0), record(2, 1, 0), record(2, 2, 50)]
    found = [
        record(1, 1, 1),
        record(1, 1, 90, 0.1),
        record(2, 1, 0),
        record(2, 1, 1),
        record(2, 1, 50),
        record(3, 1, 0),
    ]
    images = [{"id": number} for number in (1, 2, 3)]
    details = {
        "gt": {"images": images, "annotations": truth, "categories": [{"id": 1}, {"id": 2}]},
        "labels": ["a", "b"],
        "bbox": found,
        "files": ["1.jpg", "2.jpg", "3.jpg"],
    }
    review = ObjectReview(details, [0.5, 0.5])
    assert review.mistakes() == [
        (3, 1, "1 missed, 2 false: b taken for a; a as a second box on a"),
        (1, 2, "0 missed, 1 false: a where none is labelled"),
    ]
    assert review.verdict().startswith("Found 2 of 3 objects, with 3 false alarms.")
    assert review.verdict().endswith("It never found b.")
    assert review.confusion().tolist() == [[2, 0, 0], [1, 0, 0], [2, 0, 0]]


def test_check_says_alike_problems_once(scenes, capsys):
    shutil.copytree(scenes, "data")
    files = sorted(Path("data").rglob("*.xml"))
    for file in files:
        file.write_text(re.sub(r"<xmax>\d+", "<xmax>0", file.read_text()))
    main(["check", "data"])
    printed = "".join(capsys.readouterr())
    assert 0 < sum(file.name in printed for file in files) <= 4
