"""`paddlekit serve`, as a process on loopback."""

import base64
import contextlib
import io
import json
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import det_support
import httpx
import numpy as np
import psutil
import pytest
import seg_support
from fastapi.testclient import TestClient
from PIL import Image
from support import TESTS, Tiny, fit

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import UsageError
from paddlekit.serving import schemas
from paddlekit.serving.server import create_app

HTML = "<img src=x onerror=document.title=1>"
WITHOUT_PADDLE = "import sys; sys.modules['paddle'] = None; from paddlekit.cli import main; main()"


@pytest.fixture(scope="module")
def exported(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    model = fit(Tiny, shapes, save_dir=folder)
    model.card.labels = [HTML, "猫", "b"]
    model.export_onnx_model(folder / "onnx")
    return folder / "onnx"


@contextlib.contextmanager
def running(folder, *options, code=WITHOUT_PADDLE):
    command = [sys.executable, "-c", code, "serve", folder, "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            yield re.search(r"http://127\.0\.0\.1:\d+", line)[0], process
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()


def png(width, height):
    return cv2.imencode(".png", np.zeros((height, width), np.uint8))[1].tobytes()


def test_1000_requests_from_16_clients(exported, shapes):
    images = [path.read_bytes() for path in sorted(shapes.glob("*/*.png"))]
    predictor = pdx.deploy.Predictor(exported, use_gpu=False)
    expected = [predictor.predict(image, 3) for image in images]
    with running(exported) as (url, process), httpx.Client(trust_env=False) as client:

        def is_right(number):
            answer = client.post(
                f"{url}/predict?topk=3", content=images[number % len(images)], timeout=60
            )
            return answer.json()["predictions"] == expected[number % len(images)]

        memory = []
        with ThreadPoolExecutor(16) as pool:
            for count in (200, 1000):
                assert all(pool.map(is_right, range(count)))
                memory.append(psutil.Process(process.pid).memory_info().rss / 2**20)
    print(f"Memory: {memory[0]:.1f} MiB after 200 requests, and {memory[1]:.1f} after 1000 more")
    assert memory[1] < memory[0] + 5


def test_keys_limits_and_bad_input(exported, dead_end):
    options = (
        "--api-key",
        "sésame",
        "--max-bytes",
        "9000",
        "--max-pixels",
        "40000",
        "--max-queue",
        "2",
    )
    key, before = {"X-API-Key": "sésame".encode()}, len(dead_end.requests)
    with (
        running(exported, *options) as (url, _),
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        assert [client.get(p).status_code for p in ("/health", "/", "/model")] == [200, 200, 401]
        assert (
            client.post("/predict", content=png(9, 9), headers={"X-API-Key": "no"}).status_code
            == 401
        )
        assert client.get("/model", headers=key).json()["labels"][1] == "猫"
        assert set(client.get("/openapi.json").json()["paths"]) == {"/health", "/model", "/predict"}
        array = io.BytesIO()
        np.save(array, np.zeros((20, 20, 5), np.uint8))
        for request, status, words in (
            ({"files": {"file": png(30, 30)}}, 200, "predictions"),
            ({"content": b""}, 400, "Send an image"),
            ({"json": {"url": f"{dead_end.url}/a.jpg"}}, 415, "not fetched"),
            ({"data": {"file": f"{dead_end.url}/a.jpg"}}, 415, "not fetched"),
            ({"content": bytes(9001)}, 413, "9,000 bytes"),
            ({"content": iter([bytes(5000)] * 2)}, 413, "9,000 bytes"),
            ({"content": png(201, 200)}, 413, "40,000 pixels"),
            ({"content": png(2000, 1)}, 422, "times as long"),
            ({"content": png(90, 90)[:-30]}, 422, "damaged"),
            ({"content": array.getvalue()}, 422, "5 channels"),
            ({"content": png(30, 30), "params": {"topk": 0}}, 422, "topk"),
            ({"files": [("a", png(9, 9)), ("b", png(9, 9))]}, 400, "files"),
        ):
            answer = client.post("/predict", headers=key, **request)
            assert answer.status_code == status and words in answer.text, request
        broken = {**key, "Content-Type": "multipart/form-data; boundary=x"}
        assert client.post("/predict", content=b"nonsense", headers=broken).status_code == 400

        def settles_on(status):
            answers = (
                time.sleep(0.05) or client.post("/predict", content=png(30, 30), headers=key)
                for _ in range(100)
            )
            return any(answer.status_code == status for answer in answers)

        stalled = [
            socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) for _ in range(2)
        ]
        for connection in stalled:
            connection.sendall(
                "POST /predict HTTP/1.1\r\nHost: a\r\nX-API-Key: sésame\r\n".encode()
                + b"Content-Length: 9\r\n\r\n"
            )
        assert settles_on(429)
        for connection in stalled:
            connection.close()
        assert settles_on(200)
    assert len(dead_end.requests) == before


def test_the_client_other_names_and_a_port_in_use(exported, shapes, capsys):
    image = shapes / "cross/val_000.png"
    with running(exported) as (url, _):
        said = subprocess.check_output(
            [sys.executable, TESTS.parent / "deploy/python/http_client.py", url, image]
        )
        assert (
            httpx.get(f"{url}/model", headers={"Host": "other.test"}, trust_env=False).status_code
            == 400
        )
        assert main(["serve", str(exported), "--port", url.rpartition(":")[2]]) == 2
    assert json.loads(said) == pdx.load_model(exported).predict(image)
    assert "Can't listen" in capsys.readouterr().err


def test_masks_and_label_maps(instances, label_maps):
    image = label_maps / "JPEGImages/val_000.png"

    def ask(model):
        model.save_model("saved")
        client = TestClient(create_app("saved"))
        answer = client.post("/predict?draw=true&legend=false", content=image.read_bytes()).json()
        described = client.get("/openapi.json").json()["components"]["schemas"]["Prediction"]
        assert set(answer["predictions"][0]) <= set(described["properties"])
        assert Image.open(io.BytesIO(base64.b64decode(answer["picture"]))).size == (64, 64)
        return answer, model(image)

    answer, expected = ask(seg_support.lively(seg_support.small("UNet"), label_maps))
    assert (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(answer["label_map"]))))
        == expected.label_map
    ).all()
    answer, expected = ask(det_support.lively("MaskRCNN", instances))
    assert len(answer["predictions"]) == len(expected) and answer["predictions"][0]["mask"][
        "size"
    ] == [64, 64]


def test_cors_and_schemas(exported):
    asking = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    asking["Access-Control-Request-Headers"] = "x-api-key"
    for origins, expected in (((), None), (["https://App.example/"], "https://app.example")):
        client = TestClient(create_app(exported, "key", cors=origins))
        allowed = client.options("/predict", headers=asking).headers
        assert allowed.get("access-control-allow-origin") == expected
    with pytest.raises(UsageError, match="An origin is like"):
        create_app(exported, cors=["app.example"])
    key, described = {"X-API-Key": "key"}, client.get("/openapi.json").json()["paths"]
    for answer, schema, route in (
        (client.get("/model", headers=key), schemas.Facts, described["/model"]["get"]),
        (
            client.post("/predict", content=png(9, 9), headers=key),
            schemas.Answer,
            described["/predict"]["post"],
        ),
    ):
        assert schema(**answer.json()).model_dump(exclude_unset=True) == answer.json()
        assert schema.__name__ in str(route["responses"]["200"])


def test_headers_that_never_end_lose_their_connection(exported):
    impatient = "import paddlekit.serving.server as s; s._HEADER_SECONDS = 0.5; "
    with running(exported, code=impatient + WITHOUT_PADDLE) as (url, _):
        for earlier in (b"", b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"):
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 30) as line:
                line.sendall(earlier)
                assert not earlier or b"200 OK" in line.recv(4096)
                line.sendall(b"GET /health HTTP/1.1\r\nHo")
                while line.recv(4096):  # which times out if the server waits on
                    pass


@pytest.mark.slow
def test_the_page_in_chromium(exported, shapes):
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    Path("bad.txt").write_text("text")
    with running(exported, "--api-key", "key") as (url, _), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(url)
        page.set_input_files("#file", shapes / "cross/val_000.png")
        expect(page.locator("#message")).to_have_text("This server needs its API key.")
        for key, words in (("wröng", "That API key is wrong."), ("key", "val_000.png")):
            page.fill("#key", key)
            page.press("#key", "Tab")
            expect(page.locator("#message")).to_have_text(words)
        expect(page.locator("#title")).to_have_text("Tiny, 3 classes")
        expect(page.locator("#about")).to_contain_text("猫, b.")

        held = []  # an error that comes after a later photo's result
        page.route("**/predict?*", lambda route: held.append(route), times=1)
        with page.expect_request("**/predict?*"):
            page.set_input_files("#file", "bad.txt")
        with page.expect_response("**/predict?*") as answered:
            page.set_input_files("#file", shapes / "cross/val_000.png")
        assert "score_threshold=model" in answered.value.url
        with page.expect_response(lambda response: response.status == 415):
            held[0].continue_()
        page.wait_for_timeout(200)
        expect(page.locator("#message")).to_have_text("val_000.png")

        page.set_input_files("#file", "bad.txt")
        expect(page.locator("#message")).to_contain_text("Send an image")
        dropped = page.evaluate_handle(
            "bytes => { const data = new DataTransfer(); "
            "data.items.add(new File([new Uint8Array(bytes)], '<b>.png')); return data; }",
            list((shapes / "cross/val_000.png").read_bytes()),
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
        expect(page.locator("#results")).to_contain_text(HTML)
        expect(page.locator("#picture")).to_have_js_property("naturalWidth", 1280)
        assert page.locator("img").count() == 1 and page.locator("#message b").count() == 0
        assert page.title() == "paddlekit"
        page.screenshot(path="page.png")
