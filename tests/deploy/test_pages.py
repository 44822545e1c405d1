"""The static page and the server's page in Chromium, with models whose answers are known."""

import contextlib
import json
import re
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest
import uvicorn
from drawing_support import (
    GREY,
    anomaly_result,
    map_result,
    numbered,
    object_result,
    patchwork,
    plain,
    scattered,
)
from onnx import helper, numpy_helper
from support import TESTS
from web_support import chromium, static_site

from paddlekit.inference.pipeline import Pipeline
from paddlekit.serving import server
from paddlekit.stored.card import ModelCard
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import Patch
from paddlekit.structures.standard_fields import CORNERS, MASKS
from paddlekit.tasks.cls.result import ClassResult
from paddlekit.tasks.seg.decoder import Segmentation
from paddlekit.viz.colours import class_colour

pytestmark = pytest.mark.slow
expect = pytest.importorskip("playwright.sync_api").expect

HTML = "<img src=x onerror=document.title=1>"
PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1100, "height": 800}
NOTE_TEXTS = """window.texts = []; const write = CanvasRenderingContext2D.prototype.fillText;
CanvasRenderingContext2D.prototype.fillText = function (...all) {
  texts.push(all[0]); write.apply(this, all); };"""
TWO_BOXES = [[8, 20, 28, 40], [36, 20, 56, 40]]


def one_file(
    result,
    path="model.onnx",
    shape=("height", "width", 3),
    kind=onnx.TensorProto.UINT8,
    has_runs=False,
):
    """Write an end-to-end export that gives `result` for any image."""
    facts = {"labels": json.dumps(result.names.tolist())}
    if result.label_map is not None:
        outputs = {"label_map": result.label_map}
    else:
        outputs = {"scores": np.float32(result.scores), "class_ids": result.class_ids}
        extras = {name: getattr(result, name) for name in ("boxes", "corners", "masks", "heat_map")}
        for name, values in extras.items():
            if values is not None:
                outputs[name] = values.astype(np.uint8 if name == "masks" else np.float32)
        if has_runs:
            edges = np.diff(outputs.pop("masks").astype(int), prepend=0, append=0)
            starts, ends = np.argwhere(edges > 0), np.argwhere(edges < 0)
            outputs["mask_runs"] = np.int32(np.hstack([starts, ends[:, 2:]]))
        facts["thresholds"] = json.dumps([getattr(result, "threshold", 0.5)] * len(result.names))
    tensors = {name: numpy_helper.from_array(values) for name, values in outputs.items()}
    graph = helper.make_graph(
        [helper.make_node("Constant", [], [name], value=own) for name, own in tensors.items()],
        "known",
        [helper.make_tensor_value_info("image", kind, shape)],
        [helper.make_tensor_value_info(n, own.data_type, own.dims) for n, own in tensors.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, facts)
    onnx.save(model, path)
    return path


class Viewer:
    """What both pages have in common."""

    def __init__(self, page):
        self.page, self.count = page, 0

    def give(self, result):
        self.count += 1
        cv2.imwrite(name := f"{self.count}.png", plain(result.size))
        self.load(result)
        self.page.set_input_files(self.photo, name)
        expect(self.page.locator("#answer")).to_be_visible(timeout=60_000)
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return self.page.inner_text(self.summary)

    def pixels(self):
        """The picture as the screen shows it."""
        shot = self.page.locator(self.picture).screenshot()
        return cv2.imdecode(np.frombuffer(shot, np.uint8), cv2.IMREAD_COLOR).astype(int)

    def legend(self):
        """Each entry's text and BGR colour."""
        script = "items => items.map(li => [li.textContent, li.firstChild.style.background])"
        entries = self.page.eval_on_selector_all("#legend li", script)
        return {text: list(map(int, re.findall(r"\d+", css)))[::-1] for text, css in entries}

    def assert_failure(self, words):
        expect(self.page.locator("#message.error")).to_contain_text(words, timeout=60_000)
        expect(self.page.locator("#answer")).to_be_hidden()
        assert not self.legend()


class StaticViewer(Viewer):
    photo, picture, summary = "#photo", "#canvas", "#message"

    def load(self, result):
        self.page.wait_for_selector("#model:enabled")
        self.page.set_input_files("#photo", [])
        self.page.set_input_files("#model", one_file(result, f"{self.count}.onnx"))


class ServerViewer(Viewer):
    photo, picture, summary = "#file", "#picture", "#summary"

    def load(self, result):
        self.served.result = result


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with static_site(tmp_path_factory.getbasetemp()) as address:
        yield address


@pytest.fixture
def page(browser):
    with contextlib.closing(browser.new_page(viewport=PHONE)) as own:
        errors = []
        own.on("pageerror", lambda error: errors.append(error))
        own.add_init_script(NOTE_TEXTS)
        yield own
        assert not errors


@pytest.fixture
def static(page, site):
    page.goto(site)
    return StaticViewer(page)


@pytest.fixture
def served(page, monkeypatch):
    viewer = ServerViewer(page)
    viewer.served = known = SimpleNamespace(result=None)
    decoder = Segmentation(ModelCard("Known", "segmenter", 2, {}, ["a", HTML]))
    pipeline = Pipeline(decoder, None, Segmentation.transforms.plain())
    monkeypatch.setattr(Pipeline, "results", lambda *_: [known.result])
    monkeypatch.setattr(server, "open_pipeline", lambda *_: pipeline)
    viewer.server = uvicorn.Server(uvicorn.Config(server.create_app("known"), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        viewer.thread = threading.Thread(target=viewer.server.run, args=[[listener]], daemon=True)
        viewer.thread.start()
        page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/")
        yield viewer
        viewer.server.should_exit = True
        viewer.thread.join()


@pytest.fixture(params=["static", "served"])
def viewer(request):
    return request.getfixturevalue(request.param)


def near(pixels, colour, leeway=70):
    return np.abs(pixels - np.array(colour)).max(axis=-1) <= leeway


@pytest.mark.parametrize("screen", [PHONE, DESKTOP])
def test_boxes_on_a_tiny_image_are_visible_and_counted(viewer, screen):
    viewer.page.set_viewport_size(screen)
    result = object_result(
        [*TWO_BOXES, [8, 50, 18, 60]], [0, 1, 0], ["bolt", HTML, "pin"], (64, 64)
    )
    assert viewer.give(result) == f"3 found: 2 bolt, 1 {HTML}"
    colours = [list(class_colour(number)) for number in range(3)]
    assert viewer.legend() == dict(zip(["bolt 2", f"{HTML} 1", "pin 0"], colours, strict=True))
    pixels = viewer.pixels()
    assert pixels.shape[1] >= 350
    for box, colour in zip(TWO_BOXES, colours, strict=False):
        x1, y1, x2, y2 = np.array(box) * pixels.shape[1] // 64
        assert near(pixels[y1 + 5 : y2 - 5, x1 - 4 : x1 + 4], colour).any(axis=1).all()
        assert near(pixels[y1 + 6 : y2 - 6, x1 + 6 : x2 - 6], GREY, 12).all()
    assert viewer.page.locator("img[src=x]").count() == 0 and viewer.page.title() != "1"


def test_the_static_page_names_its_boxes_and_draws_again_at_another_width(static):
    static.give(object_result(TWO_BOXES, [0, 1], ["bolt", "螺母"], (64, 64)))
    assert static.page.evaluate("texts") == ["bolt 0.95", "螺母 0.55"]
    static.page.set_viewport_size(DESKTOP)
    expect(static.page.locator("#canvas")).to_have_css("width", "600px")


def test_specks_of_a_large_photo_get_rings_and_close_ups(viewer):
    boxes = np.array([[400, 500, 430, 530], [2500, 1500, 2530, 1530]])
    viewer.give(object_result(boxes, [0, 1], ["short", "spur"], (3200, 2000)))
    expect(viewer.page.locator("#closeups figcaption")).to_have_text(["short 0.95", "spur 0.55"])
    pixels = viewer.pixels()
    for number, (x, y) in enumerate((boxes[:, :2] + 15) * pixels.shape[1] // 3200):
        ring = pixels[y - 5 : y + 16, x - 16 : x + 17]
        assert near(ring, class_colour(number), 100).sum() >= 20


def test_a_crowd_of_many_classes_is_counted_in_full(viewer):
    boxes = scattered(np.random.default_rng(0), 300, (2000, 2000), 20)
    result = object_result(boxes, np.arange(300) // 10, numbered(80), (2000, 2000))
    assert viewer.give(result).startswith("300 found")
    assert viewer.legend() == {f"kind {n} 10": list(class_colour(n)) for n in range(30)}
    expect(viewer.page.locator("#note")).to_contain_text("24 of 300")
    expect(viewer.page.locator("figcaption").last).to_contain_text("kind 23 ")


def test_masks_and_rotated_boxes_have_their_own_shapes(viewer):
    triangle = Mask(Patch(10, 10, np.tri(40, dtype=np.uint8)))
    fields = {MASKS: mask_array([triangle])}
    viewer.give(object_result([10, 10, 50, 50], [0], ["a"], (60, 60), fields))
    small = cv2.resize(np.uint8(viewer.pixels()), (60, 60), interpolation=cv2.INTER_AREA)
    tinted = 0.6 * GREY + 0.4 * np.array(class_colour(0))
    assert near(small[42, 18], tinted, 8) and near(small[22, 42], GREY, 8)

    diamond = np.float32([[[30, 10], [50, 30], [30, 50], [10, 30]]])
    viewer.give(object_result([10, 10, 50, 50], [0], ["a"], (60, 60), {CORNERS: diamond}))
    pixels = viewer.pixels()
    edge, corner = (place * len(pixels) // 60 for place in (40, 50))
    for place, is_drawn in ((edge, True), (corner, False)):
        window = pixels[place - 4 : place + 4, place - 4 : place + 4]
        assert near(window, class_colour(0)).any() == is_drawn


def test_the_static_page_draws_masks_that_come_as_runs(static):
    fields = {MASKS: mask_array([Mask(Patch(10, 10, np.tri(40, dtype=np.uint8)))])}
    static.give(result := object_result([10, 10, 50, 50], [0], ["a"], (60, 60), fields))
    from_planes = static.pixels()
    static.page.set_input_files("#model", one_file(result, has_runs=True))
    np.testing.assert_array_equal(static.pixels(), from_planes)


@pytest.mark.parametrize(("count", "size"), [(2, (64, 64)), (150, (65, 65)), (16, (3000, 3000))])
def test_a_label_maps_legend_has_every_class_in_the_pictures_colour(viewer, count, size):
    labels = patchwork(count, size)
    viewer.give(map_result(labels, numbered(count)))
    legend, pixels = viewer.legend(), viewer.pixels()
    shown = cv2.resize(labels, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    assert len(legend) == len(set(map(tuple, legend.values()))) == count
    for number, (text, colour) in enumerate(legend.items()):
        assert text.startswith(f"kind {number} ")
        assert float(text.split()[-1][:-1]) == pytest.approx(
            100 * np.mean(labels == number), abs=0.06
        )
        assert near(np.median(pixels[shown == number], axis=0), colour, 3)


def test_a_thin_line_of_a_large_label_map_is_not_lost(viewer):
    labels = np.zeros((2000, 5000), np.uint8)
    labels[1001] = 1
    viewer.give(map_result(labels, ["wall", "crack"]))
    assert list(viewer.legend()) == ["wall 100.0%", "crack <0.1%"]
    pixels = viewer.pixels()[2:-2, 2:-2]
    assert (pixels[..., 2] - pixels[..., 0]).max(axis=0).min() > 10


def test_an_anomaly_score_is_called_one_and_has_its_limit(viewer):
    assert (
        viewer.give(anomaly_result(0.158)) == "good: anomaly score 0.16, within the limit of 0.50"
    )
    assert "%" not in viewer.page.inner_text("body")
    assert near(viewer.pixels()[8:-8, 8:-8], GREY, 8).all()
    words = viewer.give(anomaly_result(0.503))
    assert words == "anomaly: anomaly score 0.503, over the limit of 0.500"
    assert viewer.give(anomaly_result(0.7, 0.41)).endswith("0.70, over the limit of 0.41")
    pixels = viewer.pixels()
    hot, cold = pixels[len(pixels) // 2, pixels.shape[1] * np.array([1, 3]) // 4]
    assert hot[2] > hot[0] + 50 and near(cold, GREY, 8)


def test_every_tag_that_is_present_is_shown(viewer):
    scores, names = np.linspace(0.99, 0.6, 7), np.array(numbered(7), object)
    result = ClassResult.ranked(scores, names, (64, 64))
    viewer.give(ClassResult(**{**vars(result), "_source": plain((64, 64))}))
    assert all(name in viewer.page.inner_text("body") for name in names)


def test_a_new_image_or_a_failure_clears_the_old_result(viewer):
    boxes = np.array([[400, 500, 430, 530]])
    viewer.give(found := object_result(boxes, [0], ["short"], (2000, 1000)))
    expect(viewer.page.locator("figure")).to_have_count(1)
    assert viewer.give(found[:0]) == "Nothing was found."
    assert near(viewer.pixels()[1:-1, 1:-1], GREY, 8).all()
    expect(viewer.page.locator("figure")).to_have_count(0)
    viewer.give(found)
    Path("notes.png").write_text("text")
    viewer.page.set_input_files(viewer.photo, "notes.png")
    viewer.assert_failure(re.compile("(no|not an) image"))
    assert viewer.give(found) == "1 found: 1 short"


def test_the_servers_page_says_when_the_server_is_gone(served):
    served.give(object_result(TWO_BOXES, [0, 0], ["a"], (64, 64)))
    served.server.should_exit = True
    served.thread.join()
    served.page.set_input_files("#file", "1.png")
    served.assert_failure("The server does not answer")


def test_the_static_page_says_what_is_wrong_with_a_model(static):
    result = object_result(TWO_BOXES, [0, 0], ["a"], (64, 64))
    whole = Path(one_file(result)).read_bytes()
    one_file(result, "plain.onnx", ("batch", 3, 64, 64), onnx.TensorProto.FLOAT)
    one_file(result, "pairs.onnx", ("height", "width", 6))
    one_file(result, "deep.onnx", kind=onnx.TensorProto.UINT16)
    foreign = onnx.load_from_string(whole)
    foreign.ClearField("metadata_props")
    onnx.save(foreign, "foreign.onnx")
    Path("short.onnx").write_bytes(whole[: len(whole) // 2])
    Path("scrambled.onnx").write_bytes(whole.replace(b"Constant", b"Konstant"))
    Path("empty.onnx").touch()
    Path("model.yml").write_text("Model: FCOS\n")
    static.give(result)
    for name, words in {
        "plain.onnx": "is a plain export, and this page needs an end-to-end one",
        "pairs.onnx": "needs 6 bands of uint8",
        "deep.onnx": "needs 3 bands of uint16",
        "foreign.onnx": "names no classes",
        **dict.fromkeys(["short.onnx", "scrambled.onnx", "empty.onnx", "model.yml"], "is damaged"),
    }.items():
        static.page.set_input_files("#model", name)
        static.assert_failure(f"{name} {words}")
    for other in (result[:1], result):  # a new model runs on the photo that is already there
        static.page.set_input_files("#model", one_file(other, f"{len(other)}b.onnx", ("h", "w", 1)))
        expect(static.page.locator("#message")).to_have_text(f"{len(other)} found: {len(other)} a")
    static.page.set_input_files("#model", [])
    expect(static.page.locator("#message")).to_contain_text("Choose a model.")
    expect(static.page.locator("#answer")).to_be_hidden()


@pytest.mark.parametrize(
    ("missing", "words"),
    [("**/node_modules/**", "npm install"), ("**/*.wasm", "npm install"), ("**/*.js", ".js files")],
)
def test_the_static_page_says_what_did_not_load(page, site, missing, words):
    page.route(missing, lambda route: route.fulfill(status=404))
    page.goto(site)
    if missing.endswith("wasm"):  # which is fetched only for a model
        StaticViewer(page).load(anomaly_result(0.1))
    StaticViewer(page).assert_failure(words)


def test_the_static_page_says_that_it_needs_a_server(page):
    page.goto((TESTS.parent / "deploy/web/index.html").as_uri())
    StaticViewer(page).assert_failure("python -m http.server")
