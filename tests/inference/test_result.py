"""Results and `pdx.predict`, with stand-in networks whose answers are known."""

import json
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from support import Tiny, fit

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.pipeline import Pipeline
from paddlekit.io.imaging.images import read_image, write_image
from paddlekit.io.video.videos import writing_video
from paddlekit.paddlex.methods import DetectorMethods
from paddlekit.serving import server
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.metrics import score_detections
from paddlekit.tasks.seg.decoder import Segmentation
from paddlekit.workflows import records

NMS = {"method": "greedy", "score_threshold": 0.01, "topk": -1, "keep_topk": -1}
NMS["iou_threshold"] = 0.5
BOXES = [[2, 3, 12, 9], [20, 4, 30, 24], [33, 10, 39, 16], [40, 20, 48, 30]]
SCORES = [[0.9, 0], [0, 0.45], [0.35, 0], [0, 0.1]]


class StandIn(DetectorMethods):
    def __init__(self, decoder, runner, chain):
        self.card, self._pipeline = decoder.card, Pipeline(decoder, runner, chain)

    def pipeline(self, device=None):
        return self._pipeline


def detector(**thresholds):
    def runner(images):
        return [np.array([rows] * len(images), np.float32) for rows in (BOXES, SCORES)]

    postprocess = {**NMS}
    card = ModelCard(
        "Boxes", "detector", 2, {}, ["cat", "dog"], postprocess=postprocess, **thresholds
    )
    return StandIn(Detection(card), runner, Detection.transforms.plain())


def segmenter(sizes, **fields):
    """Bright pixels are 'lit'."""

    def runner(images):
        sizes.append(images.shape[2:])
        lit = (images[:, :1] > 0).astype(np.float32)
        return [np.concatenate([1 - lit, lit, 0 * lit], axis=1)]

    card = ModelCard("Maps", "segmenter", 3, {}, ["dark", "lit", "never"], **fields)
    return StandIn(Segmentation(card), runner, Segmentation.transforms.plain())


@pytest.fixture
def photo():
    write_image(
        path := Path("photo.png"),
        np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype="u1"),
    )
    return path


@pytest.mark.parametrize(
    ("thresholds", "counts"),
    [
        ({}, {"cat": 1}),
        ({"score_threshold": 0.3}, {"cat": 2, "dog": 1}),
        ({"score_threshold": 0.3, "class_thresholds": [0.5, 0.05]}, {"dog": 2, "cat": 1}),
    ],
)
def test_every_route_can_use_the_models_thresholds(thresholds, counts, photo):
    model = detector(**thresholds)
    result = model(photo)
    assert result.counts() == counts and len(model.predict(photo)) == 4
    assert model.predict(photo, score_threshold="model") == result.to_json()
    assert (
        len(model(photo, score_threshold=0.4))
        == 2
        == len(model.predict(photo, score_threshold=0.4))
    )
    drawn = pdx.det.visualize(photo, result, None, save_dir=None)
    np.testing.assert_array_equal(drawn, result.plot())


def test_visualize_says_why_it_draws_nothing(photo, capsys):
    pdx.det.visualize(photo, detector().predict(photo)[1:], save_dir=None)
    assert "No box reaches threshold=0.5" in capsys.readouterr().err


def test_a_class_gets_its_own_threshold_only_with_enough_examples():
    truth, results = [], []
    for kind, count, hit, false in ((1, 40, 0.8, 0.6), (2, 40, 0.3, 0.1), (3, 5, 0.95, 0.9)):
        for number in range(count):
            box = {"image_id": number, "category_id": kind, "bbox": [0, 0, 9, 9]}
            truth.append({**box, "id": len(truth) + 1, "area": 81, "iscrowd": 0})
            results += [{**box, "score": hit}, {**box, "bbox": [50, 0, 9, 9], "score": false}]
    gt = {"images": [{"id": n} for n in range(40)], "annotations": truth}
    gt["categories"] = [{"id": n, "name": str(n)} for n in (1, 2, 3)]
    details = score_detections(gt, results, "COCO")[1]
    first, second, rare = details["class_thresholds"]
    assert 0.6 < first <= 0.8 and 0.1 < second <= 0.3 and rare == details["score_threshold"]


@pytest.mark.parametrize("rows", [0, -1, slice(1, 3), [3, 0], [], np.array([0, 1, 1, 0], bool)])
def test_its_fields_index_together(rows, photo):
    whole = detector()(photo, score_threshold=None)
    part, wanted = whole[rows], np.atleast_1d(np.arange(4)[rows])
    assert part.boxes.tolist() == [BOXES[n] for n in wanted] and part.path == photo
    assert part.class_names.tolist() == [["cat", "dog"][n % 2] for n in wanted]
    assert part.scores.tolist() == pytest.approx([max(SCORES[n]) for n in wanted])
    assert part.to_rows() == [whole.to_rows()[n] for n in wanted]
    assert len(part.crops()) == len(part.to_supervision()) == len(wanted)


def test_boxes_as_crops_rows_and_pictures(photo):
    result, image = detector()(photo, score_threshold=0.4), read_image(photo)
    assert result["dog"].boxes.tolist() == [BOXES[1]] and "cat" in result
    assert [one.counts() for one in result] == [{"cat": 1}, {"dog": 1}]
    np.testing.assert_array_equal(result.crops()[0], image[3:9, 2:12])
    np.testing.assert_array_equal(result.crops(margin=5)[0], image[:14, :17])
    row = {"path": "photo.png", "class_id": 0, "class_name": "cat", "score": pytest.approx(0.9)}
    assert result.to_rows()[0] == {**row, "x1": 2, "y1": 3, "x2": 12, "y2": 9}
    assert repr(result) == "<Result of photo.png, 48x32: 1 cat, 1 dog>"
    theirs = result.to_supervision()
    assert theirs.xyxy.tolist() == BOXES[:2] and theirs["class_name"].tolist() == ["cat", "dog"]
    assert result.save("drawn") == Path("drawn/visualize_photo.jpg")
    np.testing.assert_array_equal(read_image(result.save("a.png")), result.plot(336, legend=True))
    with pytest.raises(UsageError, match="the image itself"):
        result.save(photo)
    with pytest.raises(UsageError, match="Did you mean 'dog'"):
        result["dogs"]


def test_a_label_map_filters_by_class():
    image = np.zeros((20, 30, 3), np.uint8)
    image[5:10, 4:24] = 255
    result = segmenter([])(image)
    assert result.counts() == {"dark": 500, "lit": 100} and result.scores is None
    lit = result["lit"]
    assert lit.boxes.tolist() == [[4, 5, 24, 10]] and lit.masks.sum() == 100
    assert (lit.label_map == np.where(image[..., 0], 1, 255)).all()
    assert lit.to_rows()[0]["share"] == pytest.approx(1 / 6) and lit.crops()[0].min() == 255
    assert result.to_supervision().area.tolist() == [500, 100] and not len(result["never"])


def test_a_model_trained_on_tiles_predicts_in_them():
    image = np.random.default_rng(0).choice([0, 255], (200, 300, 1)).repeat(3, 2).astype("u1")
    model = segmenter(sizes := [], recipe={"tile": 64})
    for result in (model(image), *pdx.predict(model, [image])):
        assert (result.label_map == image[..., 0] // 255).all() and np.max(sizes) < 128
    model(image, tile=None)
    assert sizes[-1] == (200, 300)


def test_a_result_keeps_the_pixels_that_it_was_given(photo):
    buffer = read_image(photo)
    result = detector()(buffer)
    buffer[:] = 0
    np.testing.assert_array_equal(result.image, read_image(photo))


def test_every_source_gives_the_same_result(shapes):
    model, path = fit(Tiny, shapes, 1), shapes / "cross/val_000.png"
    pixels, expected = read_image(path), model(path, topk=3)
    shutil.copytree(
        shapes / "cross", "folder", ignore=shutil.ignore_patterns("train*", "*[1-9].png")
    )
    one = [path, str(path), pixels, path.read_bytes(), Image.open(path), "folder", "folder/*.png"]
    for source, count in [*((s, 1) for s in one), (one, 7), (iter(one), 7), ((path,) * 3, 3)]:
        results = list(pdx.predict("output/best_model", source, topk=3))
        assert len(results) == count
        for result in results:
            assert result.class_ids.tolist() == expected.class_ids.tolist()
            assert result.scores == pytest.approx(expected.scores, abs=1e-5)
    assert len(list(pdx.predict(model, np.stack([pixels] * 2)))) == 2
    assert [row["class_name"] for row in expected[0].to_rows()] == [
        model.predict(path)[0]["category"]
    ]
    assert expected.to_supervision().get_top_k(1)[0].tolist() == expected.class_ids[:1].tolist()
    assert repr(model).startswith("<Tiny classifier: 3 classes (circle, cross, triangle), acc1 0.")
    assert repr(model.test_transforms).startswith(
        "Compose([ResizeByShort(short_size=24, max_size=-1)"
    )


def test_a_video_and_a_camera_stream_in_bounded_memory(photo):
    with writing_video(Path("clips/a.mp4"), 10) as add:
        for _ in range(40):
            add(read_image(photo))
    frames = []
    for number, result in enumerate(pdx.predict(detector(), "clips")):
        frames.append(weakref.ref(result._source))
        assert (result.path, result.frame) == (Path("clips/a.mp4"), number)
        assert sum(frame() is not None for frame in frames) <= 2
    taken = []
    camera = (taken.append(n) or read_image(photo) for n in range(10**9))
    assert next(pdx.predict(detector(), camera)).counts() == {"cat": 1}
    assert len(frames) == 40 and taken == [0]


def test_a_bad_file_is_skipped_only_in_a_folder(photo, capsys):
    Path("bad.jpg").write_text("no")
    assert [result.path.name for result in pdx.predict(detector(), ".")] == ["photo.png"]
    assert "bad.jpg" in capsys.readouterr().err
    with pytest.raises(DataError, match=r"bad\.jpg"):
        list(pdx.predict(detector(), [photo, "bad.jpg"]))
    with pytest.raises(DataError, match="does not exist"):
        pdx.predict(detector(), "absent.jpg")
    with pytest.raises(UsageError, match=r"paddlekit\.predict"):
        detector()([photo])


def test_the_table_the_json_and_the_server_agree_with_python(photo, monkeypatch, capsys):
    model = detector(score_threshold=0.3, class_thresholds=[0.5, 0.05])
    for module in (records, server):
        monkeypatch.setattr(module, "open_pipeline", lambda *_: model.pipeline())
    monkeypatch.setattr(records, "open_model_folder", lambda folder: (folder, model.card))
    monkeypatch.setattr(records, "located", Path)

    def printed(*options):
        assert main(["predict", "model", str(photo), *options]) == 0
        return capsys.readouterr().out

    assert len(printed().splitlines()[1:]) == len(model(photo)) == 3
    client, upload = TestClient(server.create_app("model")), photo.read_bytes()
    meant = model(photo).to_json()
    for option, wanted in (("", meant), ("model", meant), ("0", model.predict(photo))):
        (record,) = json.loads(printed("--json", *["--score-threshold", option] * bool(option)))
        query = {"score_threshold": option} if option else {}
        answer = client.post("/predict", params=query, content=upload).json()
        assert record["predictions"] == answer["predictions"] == wanted
    assert client.post("/predict?score_threshold=2", content=upload).status_code == 422
