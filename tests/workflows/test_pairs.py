"""A model of pairs, from training to the command line, its exports and the server."""

import base64
import csv
import io
import json
import shutil
import socket
import threading
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import paddle
import pytest
import uvicorn
from fastapi.testclient import TestClient
from pair_support import draw_pair, write_pairs
from PIL import Image

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import DataError
from paddlekit.serving.server import create_app
from paddlekit.weights.first_layer import with_channels


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    options = {"epochs": 12, "batch_size": 4, "learning_rate": 1e-2, "pretrain_weights": None}
    model = pdx.seg.UNet(2, width=4, input_channel=6)
    pdx.train(write_pairs(folder / "data", 24), model, save_dir=folder, **options)
    return folder


@pytest.fixture(scope="module")
def model(run):
    return pdx.load_model(run / "best_model")


@pytest.fixture
def data():
    return write_pairs("data", 3)


def pair(n=0):
    return f"data/before/{n}.png", f"data/after/{n}.png"


def records(capsys, run, *arguments, status=0):
    capsys.readouterr()
    assert main(["predict", str(run / "best_model"), *arguments, "--json"]) == status
    return json.loads(capsys.readouterr().out)


def pairs_in(found):
    return [(Path(one["reference"]).as_posix(), Path(one["image"]).as_posix()) for one in found]


def test_it_marks_what_is_new_and_not_what_was_there(model):
    before, after, (x1, y1, x2, y2) = draw_pair(100)
    changed = model((before, after)).label_map == 1
    inside = changed[y1:y2, x1:x2].sum()
    assert inside / (changed.sum() + 18 * 18 - inside) > 0.7
    assert (model((after, after)).label_map == 1).mean() < 0.01
    assert model.card.pair == ["before", "after"]


def test_pretrained_filters_start_on_the_difference_and_on_the_second_image():
    network = paddle.nn.Sequential(paddle.nn.Conv2D(6, 4, 1))
    filters = np.arange(12, dtype=np.float32).reshape(4, 3, 1, 1)
    adapted = with_channels({"0.weight": filters}, network, "weights", True)["0.weight"][..., 0, 0]
    bgr, rgb = [1, 2, 4], [4, 2, 1]
    np.testing.assert_equal(adapted @ [*bgr, *bgr], filters[..., 0, 0] @ rgb * [1, 0, 1, 0])
    np.testing.assert_equal(adapted @ [0, 0, 0, *bgr], filters[..., 0, 0] @ rgb * [1, 2, 1, 2])


@pytest.mark.parametrize(
    "sources", ["data", "data/before data/after", "data/after data/before", "data/*/*.png"]
)
def test_folders_are_predicted_as_pairs(run, data, capsys, sources):
    assert pairs_in(records(capsys, run, *sources.split())) == [pair(n) for n in range(3)]


def test_two_files_go_in_their_order_unless_their_names_say_otherwise(run, data, capsys):
    assert pairs_in(records(capsys, run, *pair()[::-1])) == [pair()]
    shutil.copy(pair()[0], "z.png")
    shutil.copy(pair()[1], "y.png")
    assert pairs_in(records(capsys, run, "z.png", "y.png")) == [("z.png", "y.png")]


def test_one_reference_serves_a_folder(run, data, capsys):
    shutil.copy(pair()[0], "z.png")
    for sources in (["z.png", "data/after"], ["data/after", "z.png"]):
        assert pairs_in(records(capsys, run, *sources)) == [("z.png", pair(n)[1]) for n in range(3)]


def test_drawings_and_the_sheet_are_of_the_second_image(run, model, data):
    assert (
        main(["predict", str(run / "best_model"), "data", "--save-dir", "out", "--to", "csv"]) == 0
    )
    (sheet,) = Path("out").glob("*.csv")
    row = next(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert (Path(row["reference"]), Path(row["file"])) == tuple(map(Path, pair()))
    assert len(list(Path("out").glob("*.jpg"))) == 3
    np.testing.assert_equal(model(pair()).image, cv2.imread(pair()[1]))


def test_a_missing_partner_and_another_size_fail_alone(run, data, capsys):
    Path(pair(1)[0]).unlink()
    cv2.imwrite(pair(2)[0], np.zeros((64, 80, 3), np.uint8))
    sound, lone, misfit = records(capsys, run, "data", status=2)
    assert "predictions" in sound and "1.png is only one" in lone["error"]
    assert "80x64 and 64x64" in misfit["error"]


def test_a_single_image_is_refused(run, model, data, capsys):
    for source in (pair()[1], "data/after"):
        assert main(["predict", str(run / "best_model"), source]) == 2
        assert "compares two images" in capsys.readouterr().err
    with pytest.raises(DataError, match=r"compares two images \(before, then after\)"):
        model(cv2.imread(pair()[1]))
    shutil.rmtree("data/before")
    with pytest.raises(DataError, match="pairs are needed"):
        pdx.evaluate(model, "data")


def test_python_takes_tuples_of_files_folders_and_arrays(model, data):
    wanted = [model(pair(n)).label_map for n in range(3)]
    arrays = [tuple(map(cv2.imread, pair(n))) for n in range(3)]
    for source in ("data", ("data/before", "data/after"), list(map(pair, range(3))), arrays):
        np.testing.assert_equal([r.label_map for r in pdx.predict(model, source)], wanted)
    (result,) = pdx.predict(model, pair())
    assert (result.reference, result.path) == tuple(map(Path, pair()))


def test_drafts_are_pairs_again(model, data):
    shutil.rmtree("data/label")
    assert len(pdx.label(model, "data", "drafts")["drafts"]) == 3
    found = pdx.datasets.load("drafts", task="seg")
    for (first, second), _ in found.file_list:
        before, after, _ = draw_pair(int(Path(second).stem))
        np.testing.assert_equal([cv2.imread(first), cv2.imread(second)], [before, after])
    assert len(found) == 3 == pdx.confirm("drafts")


@pytest.mark.slow
def test_exports_agree_and_the_one_file_takes_rgb(model, data):
    wanted = model(pair()).label_map
    model.export_inference_model("paddle")
    model.export_onnx_model("one", end_to_end=True)
    for folder in ("paddle", "one"):
        assert (pdx.deploy.Predictor(folder)(pair()).label_map == wanted).mean() > 0.999
        with pytest.raises(DataError, match="compares two images"):
            pdx.deploy.Predictor(folder).predict(pair()[1])
    stacked = np.dstack([cv2.imread(path)[..., ::-1] for path in pair()])
    (label_map,) = onnxruntime.InferenceSession("one/model.onnx").run(
        ["label_map"], {"image": stacked}
    )
    assert (label_map == wanted).mean() > 0.999


def test_the_server_takes_two_uploads(run, model, data):
    client = TestClient(create_app(run / "best_model"))
    first, second = (Path(path).read_bytes() for path in pair())
    for files in (
        [("file", second), ("reference", first)],
        [("post", second), ("pre", first)],
        [("file", first), ("file", second)],
    ):
        answer = client.post("/predict?draw=true", files=files).json()
        label_map = np.asarray(Image.open(io.BytesIO(base64.b64decode(answer["label_map"]))))
        np.testing.assert_equal(label_map, model(pair()).label_map)
    refusal = client.post("/predict", content=second)
    assert refusal.status_code == 422 and "`reference`" in refusal.json()["detail"]
    assert client.get("/model").json()["pair"] == ["before", "after"]
    body = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
    assert body["content"]["multipart/form-data"]["schema"]["required"] == ["reference", "file"]


@pytest.mark.slow
def test_the_page_has_two_inputs(run, data):
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(create_app(run / "best_model"), log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium).new_page()
            page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}")
            expect(page.locator("#askFirst")).to_contain_text("First image (before)")
            page.set_input_files("#file", pair()[1])
            expect(page.locator("#message")).to_contain_text("Choose the first one too")
            page.set_input_files("#reference", pair()[0])
            expect(page.locator("#legend")).to_contain_text("foreground", timeout=30_000)
            page.screenshot(path="page.png")
    finally:
        server.should_exit = True
        thread.join()


@pytest.mark.slow
def test_a_detector_of_pairs_finds_the_new_square(shallow_backbone):
    options = {"backbone": "PPLCNet_x0.75", "pretrain_weights": None, "learning_rate": 4e-3}
    model = pdx.train(write_pairs("data", 48, boxes=True), "FCOS", epochs=30, **options)
    before, after, box = draw_pair(100)
    model.export_onnx_model("one", end_to_end=True)
    for predictor in (model, pdx.deploy.Predictor("one")):
        np.testing.assert_allclose(predictor((before, after)).boxes, [box], atol=4)
        assert not len(predictor((after, after)))
