"""OWLViT from its tensors to each command, on a tiny network with generated weights."""

import json
import pickle
import shutil
from pathlib import Path

import cv2
import numpy as np
import owlvit_support as tiny
import pytest
from fastapi.testclient import TestClient
from support import TESTS, run_script
from video_support import film

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import UsageError
from paddlekit.inference.pipeline import Query
from paddlekit.serving import server
from paddlekit.tasks.det.families.queries import centred
from paddlekit.tasks.det.owlvit import examples
from paddlekit.tasks.det.owlvit.encoded import Encoded
from paddlekit.tasks.det.owlvit.model import OWLViT
from paddlekit.tasks.det.owlvit.network import ImageTower
from paddlekit.tasks.det.owlvit.text import TextEncoder, embed_phrases
from paddlekit.workflows import finder


@pytest.fixture(autouse=True)
def _tiny(monkeypatch):
    tiny.make_tiny(monkeypatch)


@pytest.fixture
def runs(monkeypatch):
    """Gets an entry for each run of the image tower."""
    counted, tokens = [], ImageTower.tokens
    monkeypatch.setattr(ImageTower, "tokens", lambda *given: counted.append(1) or tokens(*given))
    return counted


@pytest.fixture
def chosen_on(monkeypatch):
    """Gets the images and the labelled dataset of each choice of thresholds."""
    calls, choose = [], finder.choose_thresholds

    def spy(model, images, labelled=None):
        calls.append((list(images), labelled))
        choose(model, images, labelled)

    monkeypatch.setattr(finder, "choose_thresholds", spy)
    return calls


def picture(seed=0, size=(90, 50)):
    small = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return cv2.resize(small, size)


def photos(folder="photos", count=3, first=0):
    Path(folder).mkdir(parents=True)
    for number in range(first, first + count):
        cv2.imwrite(f"{folder}/{number}.png", picture(number))
    return folder


def labelled(*names):
    for split, first in (("train", 0), ("val", 10)):
        photos(f"data/images/{split}", 3, first)
        (labels := Path("data/labels", split)).mkdir(parents=True)
        for number in range(first, first + 3):
            (labels / f"{number}.txt").write_text("0 0.3 0.3 0.2 0.4\n1 0.7 0.6 0.3 0.3\n")
    settings = {"train": "images/train", "val": "images/val", "names": names}
    Path("data/data.yaml").write_text(json.dumps(settings))
    return "data"


def printed(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def tiny_outputs():
    model = pdx.load_model("OWLViT", find="x,y,z")
    model.queries = TextEncoder.load().embed(tiny.ROWS)
    boxes, scores = model.pipeline().runner(tiny.tiny_images())
    expected = np.load(TESTS / "oracles/owlvit_tiny.npz")  # as transformers gave them
    shifts = np.abs(centred(boxes) - expected["boxes"] * tiny.SIDE)
    return shifts.max(), np.abs(scores - tiny.scores_of(expected["logits"])).max()


@pytest.mark.parametrize("is_tuned", ["1", "0"])
def test_it_gives_what_transformers_gives(is_tuned, monkeypatch):
    monkeypatch.setenv("PADDLEKIT_TUNE_CPU", is_tuned)
    pixels, scores = tiny_outputs()
    assert pixels < 1e-3 and scores < 1e-5


def test_bfloat16_is_used_and_stays_within_half_a_pixel(bfloat16_cpu):
    pixels, scores = tiny_outputs()
    assert 1e-3 < pixels < 0.5 and scores < 0.02


def test_a_word_does_not_depend_on_the_others_and_may_be_too_long(caplog):
    words = ["cat", "x" * 15, "x" * 22, "x" * 40, *(f"w{number}" for number in range(100))]
    together = embed_phrases(words)
    np.testing.assert_allclose(together[:1], embed_phrases(["cat"]), atol=1e-5)
    assert len(np.unique(together.round(3), axis=0)) == len(words)
    assert caplog.text.count("reads only the first") == 1


def test_boxes_are_in_the_pixels_of_any_photo():
    model, grey = pdx.load_model("owl-vit", find="cat"), picture(size=(64, 64))[..., 0]
    forms = [grey, np.dstack([grey] * 3), grey.astype(np.uint16) * 257, np.tile(grey[:1], (8, 1))]
    first, *same, strip = model.encode(forms)
    for other in same:
        np.testing.assert_allclose(other.boxes, first.boxes, atol=0.2)
    (square,) = model.encode([np.tile(grey[:1], (64, 1))])
    np.testing.assert_allclose(strip.boxes * [1, 8, 1, 8], square.boxes, atol=1e-3)
    np.testing.assert_allclose(model.result_of(first).boxes, model(grey).boxes, atol=1e-3)


def test_find_alone_implies_it_and_each_photo_is_encoded_once(capsys, runs):
    records = printed(capsys, "predict", photos(), "--find", "Cat", "--find", "dog,cat")
    assert len(records) == len(runs) == 3
    assert {row["category"] for own in records for row in own["predictions"]} == {"Cat", "dog"}
    assert printed(capsys, "predict", "OWLViT", "photos", "--find", "Cat,dog") == records
    results = pdx.predict("OWLViT", "photos", find=["Cat", "dog"])
    assert [own.to_json() for own in results] == [own["predictions"] for own in records]


def test_thresholds_come_from_a_video_and_a_generator_is_not_used_up(chosen_on, runs):
    film("a.mp4", [picture(number, (64, 48)) for number in range(30)])
    assert len(list(pdx.predict("OWLViT", "a.mp4", find="cat"))) == len(runs) == 30
    assert len(list(pdx.predict("OWLViT", map(picture, range(2)), find="cat"))) == 2
    assert len(list(pdx.predict("OWLViT", [picture()], find="cat", score_threshold=0.5))) == 1
    assert [len(images) for images, _ in chosen_on] == [15, 0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("predict OWLViT photos", "must be told what to find"),
        ("export OWLViT --save-dir out", "must be told what to find"),
        ("predict DETR photos --find cat", "takes no --find"),
        ("predict OWLViT --find cat", "Missing argument 'SOURCES"),
        ("predict lost --find cat", "lost does not exist"),
        ("predict photos --find cat,猫", '--find "猫=cat"'),
        ("export --save-dir out", "Missing argument 'MODEL"),
        ("export --find cat --fixed-input-shape 32,32 --save-dir out", "takes only [64, 64]"),
    ],
)
def test_mistakes_are_one_line(arguments, words, capsys):
    photos()
    assert main(arguments.split()) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(("side", "tile"), [(10, 183), (200, None), (0, None)])
def test_tiles_are_taken_only_for_what_they_alone_show(side, tile, monkeypatch):
    def sees_white(self, image, remember=False):
        """Stands in for a network that finds a white thing of at least three pixels."""
        rows, columns = np.nonzero(image[0] > 1.5)
        is_seen = len(rows) >= 9
        box = (
            [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            if is_seen
            else [0, 0, 9, 9]
        )
        shift, blank = np.float32([1 if is_seen else -5]), np.zeros((1, tiny.TEXT_WIDTH))
        return Encoded(np.float32([box]), blank, shift, np.ones(1), (64, 64))

    monkeypatch.setattr(OWLViT, "_run", sees_white)
    photo = np.zeros((480, 640, 3), np.uint8)
    photo[60 : 60 + side + 2 * bool(side), 70 : 70 + side + 2 * bool(side)] = 255
    assert finder.for_images("cat", [photo], Query()).card.recipe.get("tile") == tile
    (result,) = pdx.predict("OWLViT", photo, find="cat")
    expected = [[70, 60, 72 + side, 62 + side]] if side else np.zeros((0, 4))
    np.testing.assert_allclose(result.boxes, expected, atol=3 if tile else 12)


def test_a_crop_lies_on_a_canvas_and_gives_the_same_class_in_any_form():
    photos("crops/bolt", 2)
    model = pdx.load_model("OWLViT", find="cat,bolt=crops/bolt")
    arrays = pdx.load_model("OWLViT", find={"cat": "cat", "bolt": [picture(0), picture(1)]})
    np.testing.assert_allclose(arrays.queries, model.queries, atol=1e-6)
    assert not np.allclose(
        pdx.load_model("OWLViT", find="crops/bolt/0.png").queries, model.queries[1]
    )
    marked = examples._on_canvas(model, np.full((10, 20, 3), (255, 0, 0), np.uint8))
    assert marked.box == (18, 25, 45, 38)
    assert (marked.image[25:38, 18:45] == (255, 0, 0)).all() and (marked.image[:25] == 128).all()


def test_evaluate_takes_the_class_names_and_no_threshold_from_val(chosen_on, capsys, monkeypatch):
    asked, queries = [], TextEncoder.queries
    monkeypatch.setattr(TextEncoder, "queries", lambda *a: asked.append(a[1]) or queries(*a))
    scores = printed(capsys, "evaluate", "OWLViT", labelled("traffic_light", "RBC"))
    assert asked == [["traffic light", "rbc"]] and list(scores["classes"]) == [
        "traffic_light",
        "RBC",
    ]
    pdx.evaluate("OWLViT", "data", split="all")
    (train, labels), (every, none) = chosen_on
    assert {Path(image).parent.name for image in train} == {"train"} and len(labels) == 3
    assert len(every) == 6 and none is None


def test_find_chooses_what_is_scored(capsys):
    def supports(find):
        rows = printed(capsys, "evaluate", "data", "--find", find)["classes"]
        return {name: row["support"] for name, row in rows.items()}

    labelled("traffic_light", "RBC")
    assert supports("Traffic Light") == {"traffic_light": 3}
    assert supports("rbc=red cell,traffic light") == {"RBC": 3, "traffic_light": 3}
    assert supports("thing") == {"thing": 6}
    with pytest.raises(UsageError, match="names none of the data's classes"):
        pdx.evaluate("OWLViT", "data", find="cat,dog")


def test_numbered_classes_are_shown_by_their_training_boxes(caplog):
    assert list(pdx.evaluate("OWLViT", labelled("0", "1")).classes) == ["0", "1"]
    assert "Looking for 0 by 3 examples, 1 by 3 examples" in caplog.text
    with pytest.raises(UsageError, match="reads English words"):  # they would be scored too
        pdx.evaluate("OWLViT", "data", split="all")


def test_the_server_answers_with_thresholds_from_its_data(monkeypatch, chosen_on):
    served = []
    monkeypatch.setattr(server, "serve", lambda model, **_: served.append(model))
    assert main(["serve", "--find", "cat,dog", "--data", photos()]) == 0
    assert main(["serve", "OWLViT", "--data", labelled("cat", "dog")]) == 0
    assert [labels is None for _, labels in chosen_on] == [True, False]
    client = TestClient(server.create_app(served[0]))
    assert client.get("/model").json()["labels"] == ["cat", "dog"]
    answer = client.post("/predict", content=Path("photos/0.png").read_bytes()).json()
    assert answer["predictions"] == served[0]("photos/0.png").to_json() != []


def test_it_is_saved_and_sent_to_ranks_with_its_words():
    model = pdx.load_model("OWLViT", find="cat,dog")
    model.card.class_thresholds = [0.6, 0.2]
    model.save_model("saved")
    for other in (pdx.load_model("saved"), pickle.loads(pickle.dumps(model))):
        assert other(picture()).to_json() == model(picture()).to_json() != []


@pytest.mark.parametrize("backend", ["paddle", "onnxruntime"])
def test_other_runtimes_give_the_same(backend, capsys):
    command = "predict", photos(count=1), "--find", "cat,dog"
    (live,), (other,) = printed(capsys, *command), printed(capsys, *command, "--backend", backend)
    scores = [[row["score"] for row in own["predictions"]] for own in (live, other)]
    assert scores[0] and scores[1] == pytest.approx(scores[0], abs=1e-4)


def test_one_file_holds_the_words_and_needs_neither_paddle_nor_a_tokenizer():
    photos("crops/bolt", 1)
    find = ["--find", "cat,bolt=crops/bolt", "--data", photos()]
    assert main(["export", *find, "--end-to-end", "--save-dir", "out"]) == 0
    shutil.move("out/model.onnx", "alone.onnx")
    content = Path("alone.onnx").read_bytes()
    text_tower = sum(own.nbytes for name, own in tiny.tiny_state().items() if ".text_" in name)
    assert len(content) < text_tower / 2 and b"crops/" not in content
    script = """
import json, sys
sys.modules.update(paddle=None, tokenizers=None)
import paddlekit
print(json.dumps(paddlekit.load_model("alone.onnx")("photos/0.png").to_json()))
"""
    rows, live = json.loads(run_script(script)), next(pdx.predict("OWLViT", "photos", find=find[1]))
    assert [row["category"] for row in rows] == list(live.class_names) != []
    np.testing.assert_allclose([row["score"] for row in rows], live.scores, atol=0.01)
