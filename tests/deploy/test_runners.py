"""Every runner gives the same results, from any thread; and the commands built on them."""

import json
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import det_support
import numpy as np
import pytest
import seg_support
from support import TESTS, Tiny, fit

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import UsageError
from paddlekit.io.video.videos import Video, writing_video

DEPLOY = TESTS.parent / "deploy"


@pytest.fixture(scope="module")
def saved(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    model = fit(Tiny, shapes, save_dir=folder)
    model.export_onnx_model(folder / "onnx")
    return folder


def scores(result):
    return [entry["score"] for entry in sorted(result, key=lambda entry: entry["category_id"])]


@pytest.mark.parametrize("backend", ["paddle", "onnxruntime", "openvino"])
def test_backends_agree_across_threads(backend, saved, shapes):
    images = sorted(shapes.glob("*/val_*.png")) * 4
    expected = pdx.load_model(saved / "best_model").batch_predict(images, topk=3)
    predictor = pdx.deploy.Predictor(saved / "best_model", use_gpu=False, backend=backend)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda image: predictor.predict(image, 3), images))
    np.testing.assert_allclose(list(map(scores, found)), list(map(scores, expected)), atol=1e-5)


def test_backends_that_do_not_apply(saved):
    for backend, words in (("paddle", "is an ONNX export"), ("onnx runtime", "Did you mean")):
        with pytest.raises(UsageError, match=words):
            pdx.deploy.Predictor(saved / "onnx", backend=backend)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["FCOS", "YOLOv3", "SOLOv2", "DeepLabv3p", "PPLiteSeg"])
def test_openvino_runs_other_tasks(name, scenes, label_maps):
    is_detector, image = name in det_support.SMALL, scenes / "JPEGImages/val_000.png"
    model = (
        det_support.lively(name, scenes, nms_score_threshold=0.001, nms_keep_topk=10)
        if is_detector
        else seg_support.lively(seg_support.small(name), label_maps)
    )
    model.save_model("saved")
    found, expected = (
        pdx.deploy.Predictor("saved", backend="openvino").predict(image),
        model.predict(image),
    )
    if is_detector:
        assert len(found) == len(expected) > 0
        assert found[0]["bbox"] == pytest.approx(expected[0]["bbox"], abs=0.05)
    else:
        seg_support.assert_same_maps(found, expected)


def test_benchmark_has_a_row_for_each_runner(saved, capsys):
    assert main(["benchmark", str(saved / "best_model"), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [row["backend"] for row in rows] == ["live", "paddle", "onnxruntime", "openvino"]
    assert all(row["agreement"] == "same" and row["images_per_second"] > 0 for row in rows)


def write_clip(path, frames):
    with writing_video(Path(path), 12) as add:
        for number in range(frames):
            add(np.full((48, 64, 3), number * 9 % 256, np.uint8))


def test_a_video_is_predicted_and_drawn_frame_by_frame(saved, capsys):
    write_clip("影片 1.mp4", 7)
    Path("bad.mp4").write_text("not a video")
    assert (
        main(
            ["predict", str(saved / "onnx"), "影片 1.mp4", "bad.mp4", "--save-dir", "out", "--json"]
        )
        == 2
    )
    output = capsys.readouterr()
    *records, bad = json.loads(output.out)
    assert [*records, bad] == json.loads(Path("out/predictions.json").read_text("utf-8"))
    assert "bad.mp4 is damaged" in bad["error"] and "1 of 2" in output.err
    frames = list(Video(Path("影片 1.mp4")).frames())
    assert [r["predictions"] for r in records] == [
        pdx.load_model(saved / "onnx").predict(f) for f in frames
    ]
    drawn = Video(Path("out/visualize_影片 1.mp4"))
    assert [r["frame"] for r in records] == list(
        range(len(list(drawn.frames())))
    ) and drawn.rate == 12
    assert sorted(path.name for path in Path("out").iterdir()) == [
        ".paddlekit_receipts",
        "predictions.json",
        "visualize_影片 1.mp4",
    ]


def test_memory_does_not_grow_with_a_videos_length(saved, monkeypatch):
    peaks = []
    for frames in (20, 100, 1000):
        write_clip("a.mp4", frames)
        with Path("said.json").open("w") as output:
            monkeypatch.setattr(sys, "stdout", output)
            tracemalloc.start()
            assert main(["predict", str(saved / "onnx"), "a.mp4", "--topk", "3", "--json"]) == 0
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert (
        len(json.loads(Path("said.json").read_text("utf-8"))) == 1000
        and peaks[2] < peaks[1] + 400_000
    )


def test_the_python_example(saved, shapes):
    image = shapes / "cross/val_000.png"
    (best,) = pdx.load_model(saved / "onnx").predict(image)
    command = [sys.executable, DEPLOY / "python/predict.py", saved / "onnx", image]
    said = subprocess.check_output(command, text=True)
    assert best["category"] in said and f"{round(best['score'], 3)})" in said
