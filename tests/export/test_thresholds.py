"""The thresholds that are asked for, or edited in model.yml, are those that ship."""

import json
import shutil
from pathlib import Path

import det_support
import numpy as np
import onnxruntime
import pytest
import yaml
from PIL import Image
from released import folders, history

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import ModelError, UsageError
from paddlekit.stored.card import ModelCard

STORED = history.stored("6d41a4e") / folders.SMALL
SLOW = pytest.mark.slow


def generated(task):
    return str(folders.generate_as_trained(task, "data", 16))


def edited(source, **changes):
    folder = shutil.copytree(source, Path("edited"), dirs_exist_ok=True)
    card = yaml.safe_load((folder / "model.yml").read_text())
    (folder / "model.yml").write_text(yaml.safe_dump({**card, **changes}))
    return folder


def thresholds_of(folder):
    return pdx.load_model(folder).pipeline().decoder.own_thresholds().tolist()


def export(source, *options):
    assert main(["export", str(source), "--save-dir", "out", *options]) == 0
    return ModelCard.read(Path("out"))


def test_an_edited_threshold_counts():
    saved = shutil.copytree(STORED / "det/onnx", Path("saved"))
    card = ModelCard.read(saved)
    card.write(saved)
    assert thresholds_of(saved) == card.class_thresholds
    assert thresholds_of(edited(saved, score_threshold=0.123)) == [0.123] * 3
    assert thresholds_of(edited(saved, class_thresholds=[0.1, 0.2, 0.3])) == [0.1, 0.2, 0.3]
    assert thresholds_of(edited(saved, score_threshold=None)) == card.class_thresholds
    with pytest.raises(ModelError, match="only one can hold"):
        thresholds_of(edited(saved, score_threshold=0.123, class_thresholds=[0.1, 0.2, 0.3]))


def test_an_edit_of_a_released_folder_counts_or_stops():
    card = ModelCard.read(checkpoint := edited(STORED / "det/pruned"))
    details = {"score_threshold": card.score_threshold, "class_thresholds": card.class_thresholds}
    (checkpoint / "eval_details.json").write_text(json.dumps(details))
    assert ModelCard.read(checkpoint).class_thresholds == card.class_thresholds
    edited(STORED / "det/pruned", score_threshold=0.123)
    assert ModelCard.read(checkpoint).thresholds.in_effect == 0.123
    shutil.rmtree(checkpoint)
    with pytest.raises(ModelError, match="Delete class_thresholds"):
        thresholds_of(edited(STORED / "det/onnx", score_threshold=0.123))


@pytest.mark.parametrize(
    "changes",
    [{"class_thresholds": [0.1, 0.2, 0.3]}, {"class_thresholds": None, "score_threshold": 0.1}],
)
def test_a_one_file_folder_must_agree_with_its_graph(changes):
    folder = edited(STORED / "det/onefile", **changes)
    for opener in (pdx.load_model, pdx.deploy.Predictor):
        with pytest.raises(ModelError, match="built in"):
            opener(folder)


@pytest.mark.parametrize("more", [{}, {"class_thresholds": [0.1, 0.2, 0.3]}])
def test_a_refused_edit_is_not_said_to_hold(more, capsys):
    saved = shutil.copytree(STORED / "det/onefile", Path("saved"))
    ModelCard.read(saved).write(saved)
    with pytest.raises(ModelError, match="built in"):
        pdx.load_model(edited(saved, score_threshold=0.9, **more))
    assert "holds for every class" not in capsys.readouterr().err


@pytest.mark.parametrize("options", [[], pytest.param(["--end-to-end"], marks=SLOW)])
def test_an_export_keeps_a_floor_that_a_recall_lowered(options):
    saved = shutil.copytree(STORED / "det/onnx", Path("saved"))
    card = ModelCard.read(saved)
    card.class_thresholds, card.operating_point = [0.5, 0.5, 0.005], {"min_recall": 0.9}
    card.write(saved)
    export(saved, "--score-threshold", "0.004", *options)
    assert pdx.load_model("out").pipeline().decoder.least_score < 0.005


def rows_in_the_file_alone(images):
    session = onnxruntime.InferenceSession("out/model.onnx")
    photos = (np.asarray(Image.open(image).convert("RGB")) for image in images)
    return sum(len(session.run(["scores"], {"image": photo})[0]) for photo in photos)


def test_one_file_with_a_lower_threshold_keeps_the_model_s_own_classes():
    images = sorted(Path(generated("det")).rglob("*.[jp][pn]g"))[:8]
    source = edited(STORED / "det/onnx", class_thresholds=[1.0, 1.0, 0.03])
    export(source, "--end-to-end", "--score-threshold", "0.03")
    plain, one_file = pdx.load_model(source), pdx.load_model("out")
    rows = sum(len(one_file(image)) for image in images)
    assert rows == sum(len(plain(image, score_threshold=0.03)) for image in images)
    assert rows == rows_in_the_file_alone(images)
    evenly = pdx.load_model(edited(STORED / "det/onnx", class_thresholds=[0.03] * 3))
    assert rows > sum(len(evenly(image)) for image in images)


@pytest.mark.parametrize(
    "task", ["det", *(pytest.param(name, marks=SLOW) for name in ("multilabel", "ins", "obb"))]
)
def test_one_file_gives_the_recall_and_the_cost_that_were_stated(task):
    data = generated(task)
    card = export(STORED / task / "onnx", "--end-to-end", "--min-recall", "0.8", "--data", data)
    found, stated = (
        pdx.evaluate("out", data, require="recall>=0.8"),
        card.operating_point["classes"],
    )
    for key in ("threshold", "found", "false_alarms"):
        assert [row[key] for row in found.classes.values()] == [row[key] for row in stated.values()]
    rows = rows_in_the_file_alone(Path(data, own["image"]) for own in found.images)
    assert rows == sum(row["found"] + row["false_alarms"] for row in stated.values())


def test_an_anomaly_detector_gets_the_recall_for_its_defects():
    data = generated("anomaly")
    card = export(STORED / "anomaly/onnx", "--min-recall", "0.9", "--data", data)
    found = pdx.evaluate("out", data, require=["recall>=0.9", "recall[stain]>=0.9"])
    stated = card.operating_point["classes"]["stain"]
    assert found.defects["stain"]["found"] == stated["found"] == 16
    assert found.rejections["good_rejected"] == stated["good_rejected"]
    assert found.details["score_threshold"] == stated["threshold"] == card.score_threshold


def test_an_export_ships_the_threshold_that_was_scored():
    data, source = generated("det"), STORED / "det/onnx"
    wanted = pdx.evaluate(source, data, score_threshold=0.11)
    export(source, "--score-threshold", "0.11")
    assert pdx.evaluate("out", data).classes == wanted.classes != pdx.evaluate(source, data).classes


@SLOW
def test_int8_is_given_the_recall_anew():
    data = generated("det")
    first = export(STORED / "det/pruned", "--min-recall", "0.9", "--data", data)
    shutil.move("out", "float")
    card = export("float", "--format", "int8", "--data", data, "--max-drop", "100")
    assert card.class_thresholds != first.class_thresholds
    found = pdx.evaluate("out", data, require="recall>=0.9").classes
    assert all(
        row["found"] == found[n]["found"] for n, row in card.operating_point["classes"].items()
    )


@pytest.mark.parametrize(
    ("task", "options", "words"),
    [
        ("det", {"min_recall": 0.9}, "needs labelled images"),
        ("det", {"min_recall": 0.9, "score_threshold": 0.5}, "Give one"),
        ("det", {"min_recall": 95}, "min_recall"),
        ("cls", {"min_recall": 0.9}, "min_recall .* classifier"),
        ("seg", {"score_threshold": 0.5}, "score_threshold .* segmenter"),
    ],
)
def test_what_can_not_act_is_refused(task, options, words):
    with pytest.raises(UsageError, match=words):
        pdx.load_model(STORED / task / "onnx").export_onnx_model("out", **options)
    assert not Path("out").exists()


def test_training_keeps_the_recall_when_resumed(scenes, shallow_backbone, capsys):
    model = pdx.det.FCOS(3, **{**det_support.SMALL["FCOS"], "nms_score_threshold": 0.001})
    quick = {"image_size": 64, "use_vdl": False, "pretrain_weights": None}
    pdx.train(scenes, model, epochs=1, min_recall=0.9, **quick)
    assert "Thresholds for a recall of 0.9" in capsys.readouterr().err
    best = pdx.train(scenes, epochs=2, resume=True)
    assert "Thresholds for a recall of 0.9" in Path("output/report.html").read_text("utf-8")
    assert ModelCard.read(Path("output/epoch_2")).operating_point == {"min_recall": 0.9}
    found, stored = pdx.evaluate("output/best_model", scenes), pdx.load_details("output/best_model")
    assert stored["confusion_matrix"] == found.details["confusion_matrix"]
    for name, stated in best.card.operating_point["classes"].items():
        assert all(found.classes[name][k] == stated[k] for k in ("threshold", "false_alarms"))


def test_a_classifier_is_refused_before_it_trains(shapes):
    with pytest.raises(UsageError, match="has no threshold"):
        pdx.train(shapes, "MobileNetV3_small", pretrain_weights=None, min_recall=0.9)
    assert not Path("output/metrics.csv").exists()
