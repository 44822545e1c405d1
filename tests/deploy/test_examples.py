"""Python, C++ and a browser get the Predictor's results from one file, for each task's demo."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import TESTS
from web_support import chromium, static_site

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.workflows.demo import run_demo

pytestmark = pytest.mark.slow

DEPLOY = TESTS.parent / "deploy"
AS_JSON = """() => { window.answer = null; document.addEventListener("results", ({detail}) => {
  window.answer = Object.fromEntries(
    Object.entries(detail).map(([name, tensor]) => [name, Array.from(tensor.data, Number)]));
}, {once: true}); }"""


@pytest.fixture(scope="module", params=tasks.NAMES)
def shipped(request, tmp_path_factory):
    """The file, and photos with their results from the plain export. The last is empty."""
    folder, task = tmp_path_factory.mktemp("shipped"), tasks.named(request.param)
    plain = pdx.load_model(run_demo(task, folder)["onnx"])
    plain.export_onnx_model(folder / "whole", end_to_end=True)
    source = cv2.imread(str(task.data.read(folder / f"sample_{task.name}", None).entries[-1][0]))
    photos = [source, cv2.resize(source, (333, 217)), cv2.resize(source, (480, 640))]
    paths = [folder / f"{number}.png" for number in range(4)]
    for path, photo in zip(paths, [*photos, np.full((90, 70, 3), 128, np.uint8)], strict=True):
        cv2.imwrite(str(path), photo)
    expected = {path: plain(path, topk=plain.num_classes) for path in paths}
    assert len(expected[paths[0]])
    return folder / "whole/model.onnx", expected


def assert_same(found, expected):
    pixels = found.get("pixels")
    if "label_map" in found or "masks" in found:
        pixels = (
            np.bincount(found["label_map"])
            if "label_map" in found
            else np.reshape(found["masks"], (-1, np.prod(expected.size))).sum(axis=1)
        )
    if expected.scores is None:
        wanted = np.bincount(expected.label_map.ravel(), minlength=len(pixels))
        assert np.abs(pixels - wanted).sum() <= 1e-3 * wanted.sum()
        return
    assert found["class_ids"] == expected.class_ids.tolist()
    np.testing.assert_allclose(found["scores"], expected.scores, atol=2e-3)
    for name in {"boxes", "corners"} & found.keys():
        leeway = 0.1 if expected.masks is None else 1
        np.testing.assert_allclose(
            np.ravel(found[name]), getattr(expected, name).ravel(), atol=leeway
        )
    if expected.masks is not None and expected.label_map is None:
        np.testing.assert_allclose(pixels, expected.masks.sum(axis=(1, 2)), rtol=0.02, atol=3)


def test_python_with_onnx_runtime_alone(shipped):
    file, expected = shipped
    for path, result in expected.items():
        command = [sys.executable, DEPLOY / "python/plain_onnxruntime.py", file, path]
        assert_same(json.loads(subprocess.check_output(command)), result)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    root = os.environ.get("ONNXRUNTIME_ROOT") or pytest.skip("ONNXRUNTIME_ROOT is not set")
    build = tmp_path_factory.mktemp("build")
    subprocess.run(
        ["cmake", "-S", DEPLOY / "cpp", "-B", build, f"-DONNXRUNTIME_ROOT={root}"], check=True
    )
    subprocess.run(["cmake", "--build", build], check=True)
    return build / "predict"


def test_cpp(program, shipped):
    file, expected = shipped
    lines = subprocess.check_output([program, file, *expected]).splitlines()
    for line, result in zip(lines, expected.values(), strict=True):
        assert_same(json.loads(line), result)


def test_the_web_page(shipped, tmp_path_factory):
    file, expected = shipped
    with static_site(tmp_path_factory.getbasetemp()) as site, chromium() as browser:
        page = browser.new_page()
        page.goto(site)
        page.wait_for_selector("#model:enabled")
        page.set_input_files("#model", file)
        for path, result in expected.items():
            page.evaluate(AS_JSON)
            page.set_input_files("#photo", path)
            page.wait_for_function("window.answer || message.className == 'error'", timeout=120_000)
            found = page.evaluate("window.answer")
            assert found, page.inner_text("#message")
            assert_same(found, result)
            assert not len(result) or result.class_names[0] in page.inner_text("#message")
            page.screenshot(path=Path(path).with_suffix(".page.png"))
