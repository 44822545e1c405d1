"""`evaluate` counts what ships, and holds it to requirements."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from counts_support import Model, decoder, limits
from released import folders, history

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.data.formats.voc import voc_xml
from paddlekit.data.labels.annotations import Object
from paddlekit.errors import DataError, RequirementError, UsageError
from paddlekit.export.shipping import Shipping
from paddlekit.inference import recall_report
from paddlekit.inference.operating_point import RecallGoal, Rethresholded
from paddlekit.inference.pipeline import Query
from paddlekit.tasks.det.decoder import Detection

STORED = history.stored("6d41a4e") / folders.SMALL
SIDE, CELLS = 128, 8


def box(place):
    x, y = 16 * (place % CELLS), 16 * (place // CELLS)
    return [x + 2, y + 2, x + 14, y + 14]


def scripted(scenes, names=("dent", "crack"), in_data=None, **card):
    """Writes `data`, and gives a detector that answers each image as its scene says.

    A scene has the true objects as (class, place), and the rows as (place, each class's score).
    """
    in_data = in_data or names
    for part in ("images", "labels"):
        Path("data", part).mkdir(parents=True)
    Path("data/classes.txt").write_text("\n".join(in_data))
    for number, (objects, _) in enumerate(scenes):
        cv2.imwrite(f"data/images/{number}.png", np.full((SIDE, SIDE, 3), number, np.uint8))
        centres = ((name, (np.array(box(place)[:2]) + 6) / SIDE) for name, place in objects)
        lines = (f"{in_data.index(n)} {x} {y} {12 / SIDE} {12 / SIDE}\n" for n, (x, y) in centres)
        Path(f"data/labels/{number}.txt").write_text("".join(lines))

    def network(images):
        boxes = np.float32([[box(place) for place in range(CELLS**2)]] * len(images))
        scores = np.zeros((len(images), CELLS**2, len(names)), np.float32)
        for own, image in zip(scores, images, strict=True):
            for place, row in scenes[round(float(image[0, 0, 0]))][1]:
                own[place] = row
        return [boxes, scores]

    return Model(decoder(Detection, SIDE, len(names), labels=list(names), **card), network)


def scored(model, **options):
    return pdx.evaluate(model, "data", split="all", **options)


SCENES = [
    ([("dent", 0), ("dent", 1)], [(0, [0.9, 0]), (1, [0.4, 0])]),
    ([("crack", 0)], [(0, [0, 0.3])]),
    ([("dent", 5)], [(5, [0.2, 0])]),
    ([], [(3, [0, 0.7])]),
    ([], [(3, [0.1, 0])]),
]


@pytest.fixture
def detector():
    return scripted(SCENES, score_threshold=0.5, class_thresholds=[0.5, 0.25])


def test_every_count_is_at_the_shipped_thresholds(detector):
    found = scored(detector)
    counts = [
        [row[k] for k in ("found", "missed", "false_alarms")] for row in found.classes.values()
    ]
    assert counts == [[1, 2, 0], [1, 0, 1]]
    assert (found.details["recall"], found.details["precision"]) == ([1 / 3, 1], [1, 0.5])
    assert found.details["class_thresholds"] == [0.5, 0.25]
    assert found.details["confusion_matrix"] == [[1, 0, 2], [0, 1, 0], [0, 1, 0]]
    assert "Found 2 of 4 objects, with 1 false alarm" in str(found)
    verdicts = [(own["rejected"], own["should_be_rejected"]) for own in found.images]
    assert verdicts == [(True, True), (True, True), (False, True), (True, False), (False, False)]
    assert (found.rejections["bad_passed"], found.rejections["false_reject_rate"]) == (1, 0.5)


def test_a_threshold_is_given_or_the_usual_one_and_never_tuned():
    model = scripted(SCENES)
    assert scored(model).details["recall"] == [1 / 3, 0]
    found = scored(model, score_threshold=0.15)
    assert [row["recall"] for row in found.classes.values()] == [1, 1]
    assert found.classes["dent"]["threshold"] == 0.15 and model.card.score_threshold is None


@pytest.mark.parametrize("seed", range(4))
def test_the_counts_are_those_of_prediction(seed):
    """Classes compete for each object here, and more boxes pass than `keep_topk` allows."""
    rng = np.random.default_rng(seed)
    scenes = [([("dent", 0)], list(enumerate(rng.random((30, 2)) * 0.55))) for _ in range(3)]
    thresholds = rng.uniform(0.05, 0.45, 2).tolist()
    model = scripted(scenes, class_thresholds=thresholds, postprocess=limits(keep_topk=5))
    results = [model(f"data/images/{number}.png").counts() for number in range(3)]
    for name, row in scored(model).classes.items():
        assert row["found"] + row["false_alarms"] == sum(own.get(name, 0) for own in results)


@pytest.mark.parametrize(
    ("rule", "failure"),
    [
        ("recall>=0.3", None),
        ("recall >= 0.5", "dent has 0.3333"),
        ("recall>=0.33334", "dent has 0.3333"),
        ("recall<0.9", "crack has 1"),
        ("recall[crack]==1", None),
        ("precision>0.5", "crack has 0.5"),
        ("false_alarms<=1", None),
        ("bad_passed<1", "bad_passed is 1"),
        ("bbox_ap50>=0.75", None),
        ("ap50[dent]>=1", None),
        ("ap>=0.9", "crack has 0.5"),
    ],
)
def test_a_requirement_holds_for_every_class(detector, rule, failure):
    if failure is None:
        assert scored(detector, require=rule).to_json()["passed"] is True
        return
    with pytest.raises(RequirementError, match=failure) as caught:
        scored(detector, require=["recall>0", rule], report="report.html")
    assert [own["passed"] for own in caught.value.evaluation.requirements] == [True, False]
    assert Path("report.html").exists()


@pytest.mark.parametrize(
    "rule",
    ["recall", "recall=>1", "recall>=nan", "recal>=1", "segm_ap50>0", "recall[dnt]>0", "", 0.99],
)
def test_a_wrong_requirement_stops_before_the_work(detector, rule):
    with pytest.raises(UsageError):
        scored(detector, require=rule)
    assert detector.looks == 0


def test_a_class_that_the_model_lacks_is_missed():
    scenes = [([("dent", 0)], [(0, [0.9])]), ([("hole", 1)], [])]
    model = scripted(scenes, ["dent"], ["hole", "dent", "unused"])
    with pytest.raises(RequirementError, match=r"recall>0: hole has 0\.$") as caught:
        scored(model, require="recall>0", report="report.html")
    found = caught.value.evaluation
    assert found["bbox_ap50"] == pytest.approx(0.5) and found.rejections["bad_passed"] == 1
    assert scored(model, require="recall>0", ignore="hole")["bbox_ap50"] == 1


def test_a_class_without_objects_is_not_taken_for_tested():
    model = scripted([([("dent", 0)], [(0, [0.9, 0])])], in_data=["dent"])
    assert scored(model, require="precision>=1").classes["crack"]["recall"] is None
    with pytest.raises(RequirementError, match="no crack to measure it on"):
        scored(model, require="recall>=0.5")
    assert scored(model, require="recall>=1", ignore="crack").requirements[0]["value"] == 1


def reached(model, recall):
    goal = RecallGoal(recall, pdx.datasets.load("data", "all"))
    return Rethresholded(model, goal.reach_in(model.pipeline()).card)


def test_a_recall_holds_under_the_floor_and_beyond_the_limits():
    noise = [(place, [0.3, 0]) for place in range(10, 30)]
    scenes = [([("dent", 0), ("crack", 1)], [(0, [0.015, 0]), (1, [0, 0.1]), *noise])]
    model = reached(scripted(scenes, postprocess=limits(keep_topk=5)), 0.9)
    assert scored(model, require="recall>=1").classes["dent"]["false_alarms"] == 20
    assert model.card.operating_point["classes"]["dent"]["false_alarms"] == 20


def test_a_recall_holds_when_another_class_takes_an_object():
    # The first dent is lost to `crack` once that has a threshold low enough for its own recall.
    dents = [([("dent", 0)], [(0, [score, 0])]) for score in (0.9, 0.2)]
    scenes = [([("dent", 0)], [(0, [0.55, 0.58]), (9, [0.4, 0])]), *dents]
    scenes.append(([("crack", 0)], [(0, [0, 0.3])]))
    model = reached(scripted(scenes, class_thresholds=[0.5, 0.7]), 0.5)
    assert scored(model, require="recall>=0.5").classes["dent"]["found"] == 2


def test_the_network_sees_each_image_once_however_many_thresholds_are_tried():
    model = scripted(FAINT)
    assert reached(model, 0.9).card.class_thresholds[0] < 0.015 and model.looks == 3


FAINT = [([("dent", 0)], [(0, [score, 0])]) for score in (0.9, 0.015, 0.2)]


@pytest.mark.parametrize("threshold", [0.012, 0.01, 0.001, 0])
def test_a_lower_threshold_than_that_for_a_recall_finds_no_less(threshold, capsys):
    model = reached(scripted(FAINT), 0.9)
    assert scored(model, score_threshold=threshold).classes["dent"]["found"] == 3
    assert "under 0.02" not in capsys.readouterr().err
    pipeline = model.pipeline()
    shipped = Shipping.asked(pipeline.decoder, threshold, None, None).card
    edited = replace(model.card, score_threshold=threshold, class_thresholds=None)
    for card in (shipped, model.model.card.with_thresholds_of(shipped), edited):
        assert scored(Rethresholded(model, card)).classes["dent"]["found"] == 3
    (result,) = pipeline.results(["data/images/1.png"], Query(score_threshold=threshold))
    assert result.counts() == {"dent": 1}


@pytest.mark.parametrize("seed", range(3))
def test_a_lower_threshold_takes_no_object_from_its_class(seed):
    rng = np.random.default_rng(seed)
    objects = [(["dent", "crack"][place % 2], place) for place in range(60)]
    scenes = [(objects, list(enumerate(rng.random((60, 2)) * 0.55)))]
    model = scripted(scenes, class_thresholds=[0.4, 0.1])
    found = {}
    for threshold in (None, 0.3, 0.1, 0.03):
        rows = scored(model, score_threshold=threshold).classes
        found[threshold] = np.array([row["found"] for row in rows.values()])
        query = Query(score_threshold=threshold or "model")
        (result,) = model.pipeline().results(["data/images/0.png"], query)
        assert result.counts() == {n: row["found"] + row["false_alarms"] for n, row in rows.items()}
    for higher, lower in ((None, 0.1), (0.3, 0.1), (0.1, 0.03)):
        assert (found[lower] >= found[higher]).all()


def test_a_shortfall_names_the_class_rule_that_ap_does_not_show():
    scenes = [([("dent", 0)], [(0, row)]) for row in ([0.9, 0], [0.4, 0.55])]
    scenes += [([("dent", 0)], []), ([("crack", 0), ("crack", 1)], [(0, [0, 0.3])])]
    model = reached(scripted(scenes), 0.9)
    dent, crack = recall_report.shortfalls(recall_report.stored_in(model.card))
    assert "at best 1 of 3" in dent and "On 1 of those missed" in dent and "best class" in dent
    assert "at best 1 of 2" in crack and "best class" not in crack
    assert scored(model, require="ap50[dent]>0.5").classes["dent"]["recall"] == 1 / 3


def write_voc(folder, number, names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    cv2.imwrite(f"{folder}/{number}.png", np.full((SIDE, SIDE, 3), number, np.uint8))
    objects = [Object(name, box(place)) for place, name in enumerate(names)]
    Path(folder, f"{number}.xml").write_bytes(voc_xml(f"{number}.png", (SIDE, SIDE), objects))


@pytest.mark.parametrize(
    ("parts", "split"),
    [
        ({"": ["paint"]}, "val"),
        ({"": ["dent", "paint"]}, "val"),
        ({"train": ["dent"], "val": ["dent", "paint"]}, "val"),
        ({"train": ["dent"], "val": ["dent"], "test": ["paint"]}, "test"),
    ],
)
def test_a_lacking_class_fails_the_gate_without_a_list_of_labels(detector, parts, split):
    for number, (part, names) in enumerate(parts.items()):
        write_voc(f"new/{part}", number, names)
    with pytest.raises(RequirementError, match="paint has 0") as caught:
        pdx.evaluate(detector, "new", split=split, require="recall>=0.9", report="report.html")
    assert caught.value.evaluation.classes["paint"]["missed"] == 1


def test_a_classifier_misses_a_folder_of_other_classes():
    for number, name in enumerate(["hexagon", "star"]):
        Path("data", name).mkdir(parents=True)
        cv2.imwrite(f"data/{name}/0.png", np.full((SIDE, SIDE, 3), 99 * number, np.uint8))
    with pytest.raises(RequirementError, match="star has 0"):
        scored(STORED / "cls/onnx", require="recall>0", report="report.html")


def test_a_folder_without_the_split_is_named(detector, capsys):
    for number, folder in enumerate(["old/train", "old/val", "old/test", "new"]):
        write_voc(folder, number, ["dent"])
    assert len(pdx.evaluate(detector, ["old", "new"], split="test").images) == 1
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "no test split" in line]
    assert "new has no test split" in line and "--split all" in line
    assert len(pdx.evaluate(detector, ["old", "new"], split="all").images) == 4
    assert "none of its images" not in capsys.readouterr().err


def test_a_recall_needs_objects():
    model = scripted([([("hole", 0)], [])], in_data=["dent", "hole"])
    with pytest.raises(DataError, match="have none"):
        reached(model, 0.9)


@pytest.mark.parametrize("task", [task for task in folders.TASKS if (STORED / task).exists()])
def test_every_task_is_gated_on_the_command_line(task, capsys):
    command = [
        "evaluate",
        str(STORED / task / "onnx"),
        str(folders.generate_as_trained(task, "data", 6)),
    ]
    assert main([*command, "--json", "--require", "recall>=0", "--require", "precision>1"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert [own["passed"] for own in found["requirements"]] == [True, False]
    assert all(row["found"] + row["missed"] == row["support"] for row in found["classes"].values())
    assert {type(own["rejected"]) for own in found["images"]} == {
        type(None) if task == "cls" else bool
    }
    assert main([*command, "--require", "recall>>1"]) == 2
    status = main([*command, "--score-threshold", "1", "--require", "recall>0"])
    assert status == (2 if task in ("cls", "seg") else 1)
    assert ("has no threshold" in capsys.readouterr().err) == (status == 2)


def test_a_classifier_rejects_what_is_not_good():
    data, model = (
        folders.generate_as_trained("cls", "data", 6),
        shutil.copytree(STORED / "cls/onnx", Path("model")),
    )
    for path in (model / "model.yml", data / "labels.txt"):
        path.write_text(path.read_text().replace("circle", "OK"))
    found = pdx.evaluate(model, data)
    assert found.rejections["good_images"] == 6
    assert found.rejections["good_rejected"] == found.classes["OK"]["missed"]
    assert found.rejections["bad_passed"] == found.classes["OK"]["false_alarms"]


@pytest.mark.parametrize("task", ["obb", "seg", "multilabel"])
def test_a_lacking_class_lowers_each_task_s_score(task):
    data = folders.generate_as_trained(task, "data", 6)
    model = shutil.copytree(STORED / task / "onnx", Path("model"))
    before = pdx.evaluate(model, data)
    (model / "model.yml").write_text((model / "model.yml").read_text().replace("cross", "other"))
    after = pdx.evaluate(model, data)
    assert after.classes["cross"]["missed"] == before.classes["cross"]["support"] > 0
    assert next(iter(after.values())) < 0.9 * next(iter(before.values()))
