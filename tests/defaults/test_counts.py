"""With no options, each object is counted once: in a crowd, and where two classes compete."""

import contextlib
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from counts_support import (
    Model,
    boxes_around,
    decoder,
    disc_finder,
    discs,
    fixed,
    grid,
    limits,
    one_file,
    sorted_rows,
    write_yolo,
)
from det_support import fit_detector, small

import paddlekit as pdx
from paddlekit.errors import ModelError
from paddlekit.export.end_to_end import end_to_end_card
from paddlekit.inference.scales import training_record
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det import nms
from paddlekit.tasks.det.coco_metrics import coco_scores
from paddlekit.tasks.det.counting import crowds
from paddlekit.tasks.det.counting.classes import overlapping_classes
from paddlekit.tasks.det.decoder import Detection, EndToEndBoxes, QueryDetection
from paddlekit.tasks.det.matching import scenes_of
from paddlekit.tasks.det.resampling import ResampledPrecision
from paddlekit.tasks.ins.decoder import MaskedRegions
from paddlekit.tasks.ins.dynamic_masks import DynamicMasks
from paddlekit.tasks.obb.decoder import RotatedDetection

CENTRES, SIZE = grid(12, 12)
CROWD, BOXES, SIDE = discs(CENTRES, SIZE), boxes_around(CENTRES), SIZE[0]


def outputs_for(kind, boxes, scores):
    """What that kind of network gives for those boxes."""
    if kind is RotatedDetection:
        upright = np.tile([1, 0], (len(boxes), 1))
        return [np.hstack([box_ops.centres(boxes), box_ops.sizes(boxes), upright]), scores]
    return (
        [boxes, scores, np.ones((len(boxes), 4, 4))] if kind is MaskedRegions else [boxes, scores]
    )


# Crowds.


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *((Detection, method) for method in ("greedy", "matrix", "soft", "ciou")),
        (MaskedRegions, "greedy"),
        (RotatedDetection, "greedy"),
    ],
)
def test_no_limit_cuts_an_object_that_passes(kind, method):
    own = decoder(kind, SIDE, postprocess=limits(method, 100, 120), score_threshold=0.4)
    faint = boxes_around(CENTRES // 16 * 16, 0) + np.float32([0, 0, 0.5, 0.5])
    scores = np.append(np.linspace(0.45, 0.9, 144), np.linspace(0.1, 0.3, 144))[:, None]
    outputs = outputs_for(kind, np.vstack([BOXES, faint]), scores)
    model = Model(own, fixed(outputs))
    assert sorted_rows(model(CROWD).boxes) == sorted_rows(BOXES)
    assert sorted_rows(one_file(own, outputs)(CROWD)["boxes"]) == sorted_rows(BOXES)
    counts = [len(model(CROWD, score_threshold=least)) for least in (None, 0.2, 0)]
    assert counts == [144, 216, 288]


def test_the_limit_still_holds_for_faint_boxes():
    scores = np.where(np.arange(144) < 7, 0.9, 0.1)[:, None]
    model = Model(decoder(Detection, SIDE), fixed([BOXES, scores]))
    assert (len(model(CROWD)), len(model(CROWD, score_threshold=None))) == (7, 100)


def test_solov2_has_no_limit_either():
    settings = {**limits("matrix", 100, 120), "grids": [12], "least_areas": [0]}
    own = decoder(DynamicMasks, SIDE, postprocess=settings)
    cells = np.kron(np.eye(144).reshape(144, 12, 12), np.pad(np.ones((2, 2)), 1))
    outputs = [np.full((144, 1), 0.9), np.eye(144), 20 * cells - 10]
    assert len(Model(own, fixed(outputs))(CROWD)) == 144
    assert one_file(own, outputs)(CROWD)["masks"].sum(axis=0).max() == 1
    assert len(one_file(own, outputs)(CROWD)["scores"]) == 144


@pytest.mark.parametrize(("queries", "seed"), [(100, 0), (100, 1), (30, 2), (144, 3)])
def test_a_model_with_too_few_queries_looks_again(queries, seed):
    centres, size = grid(12, 12, seed=seed)
    own = decoder(QueryDetection, SIDE, postprocess=limits("none", queries, -1))
    model = Model(own, disc_finder(queries))
    assert sorted_rows(model(discs(centres, size)).boxes) == sorted_rows(boxes_around(centres))
    model.looks = 0
    assert len(model(discs(centres[:12], size))) == 12 and model.looks == 1


def test_a_stored_one_file_export_with_its_limit_inside_looks_again():
    def graph(photo):
        boxes, scores = (rows[0] for rows in disc_finder(100)(photo.transpose(2, 0, 1)[None]))
        found = scores[:, 0] > 0
        return [boxes[found], scores[found, 0], np.zeros(found.sum(), np.int64)]

    plain = decoder(Detection, SIDE, export={"format": "onnx", "file": "model.onnx"})
    card = end_to_end_card(plain.card, plain)
    assert EndToEndBoxes(card).capacity is None
    stored = EndToEndBoxes(replace(card, export={**plain.card.export, "end_to_end": True}))
    assert sorted_rows(Model(stored, graph)(CROWD).boxes) == sorted_rows(BOXES)


def test_a_crowd_that_parts_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr(crowds, "_MOST_HALVINGS", 1)
    own = decoder(QueryDetection, SIDE, postprocess=limits("none", 30, -1))
    with pytest.raises(ModelError, match="more objects than the 30"):
        Model(own, disc_finder(30))(CROWD)


@pytest.mark.parametrize(
    ("kind", "method", "rows"), [(Detection, "greedy", 600), (QueryDetection, "none", 100)]
)
def test_a_crowd_that_is_all_found_scores_1(kind, method, rows):
    folder = write_yolo("crowd", [grid(24, 24), (CENTRES, (384, 384))])
    own = decoder(kind, 384, labels=["disc"], postprocess=limits(method, 100, -1))
    scores = pdx.evaluate(Model(own, disc_finder(rows)), folder, split="all")
    assert scores["bbox_ap50"] == 1 and scores.details["recall"] == [1]
    assert scores.details["support"] == [576 + 144]
    resampled = ResampledPrecision(scenes_of(scores.details), 1, "bbox")
    assert resampled(np.ones(2, int))[0] == pytest.approx(scores["bbox_mmap"])


@pytest.mark.parametrize("seed", range(3))
def test_up_to_100_objects_the_scores_are_those_of_pycocotools(seed):
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    rng = np.random.default_rng(seed)
    truth = {"info": {}, "categories": [{"id": 1, "name": "a"}], "annotations": []}
    truth["images"], results = [{"id": n} for n in range(2)], []
    for image, count in enumerate([100, 40]):
        boxes = box_ops.to_xywh(BOXES[:count]).astype(float)
        for box in boxes.tolist():
            number = len(truth["annotations"]) + 1
            facts = {"image_id": image, "category_id": 1, "area": 81, "iscrowd": 0}
            truth["annotations"].append({**facts, "id": number, "bbox": box})
        for box in (boxes[rng.integers(count, size=250)] + rng.normal(0, 1, (250, 4))).tolist():
            results.append(
                {"image_id": image, "category_id": 1, "bbox": box, "score": rng.random()}
            )
    Path("truth.json").write_text(json.dumps(truth))
    ours = list(coco_scores(truth, results)[0].values())
    with contextlib.redirect_stdout(io.StringIO()):
        known = coco.COCO("truth.json")
        theirs = cocoeval.COCOeval(known, known.loadRes(results), "bbox")
        theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert ours == pytest.approx(theirs.stats.tolist(), abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_merging_by_neighbours_is_greedy_suppression(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 300, (900, 2))
    boxes = np.hstack([corners, corners + rng.uniform(5, 40, (900, 2))])
    found = Instances(boxes, rng.integers(2, size=900), scores=rng.random(900))
    wanted = nms.greedy(found.best_first(), 0.3)
    assert len(wanted) < 800
    assert nms.merged([found[:400], found[400:]], 0.3).boxes.tolist() == wanted.boxes.tolist()


@pytest.mark.slow
def test_a_model_trained_on_crowds_counts_all_144():
    scenes = [grid(12, 12, 21, seed) for seed in range(28)]
    scenes = [
        (centres[:: 5 if n % 3 == 1 else 1], size) for n, (centres, size) in enumerate(scenes)
    ]
    folder = write_yolo("dots", scenes)
    small = {"backbone": "MobileNetV3_small", "pretrain_weights": None, "learning_rate": 4e-3}
    pdx.train(folder, "FCOS", epochs=40, save_dir="run", **small)
    assert pdx.evaluate("run/best_model", folder)["bbox_ap50"] > 0.95
    pdx.load_model("run/best_model").export_onnx_model("file", end_to_end=True)
    for model in map(pdx.load_model, ("run/best_model", "file")):
        assert len(model(discs(*grid(12, 12, 21, seed=99)))) == 144
        assert len(model(discs(*grid(24, 24, 21, seed=99)))) == pytest.approx(576, abs=3)


# One class for each object.

PAIRS = np.float32([[10, 10, 40, 40], [11, 10, 40, 41], [60, 10, 90, 40], [10, 60, 40, 90]])
#                     a      b     c
RIVALS = np.array([[0.55, 0.0, 0.0], [0.0, 0.45, 0.0], [0.0, 0.9, 0.8], [0.38, 0.0, 0.35]])


@pytest.mark.parametrize("kind", [Detection, MaskedRegions, RotatedDetection])
@pytest.mark.parametrize(
    ("overlapping", "wanted"),
    [
        ([], [0.9, 0.55, 0.35]),
        ([[0, 1]], [0.9, 0.55, 0.45, 0.35]),
        (None, [0.9, 0.8, 0.55, 0.35]),  # with no record, two high scores are both meant
    ],
)
def test_an_object_gets_one_class_unless_the_labels_overlap(kind, overlapping, wanted):
    record = {} if overlapping is None else training_record([SIZE], overlapping)
    own = decoder(kind, SIDE, 3, training_data=record, class_thresholds=[0.4, 0.4, 0.3])
    outputs = outputs_for(kind, PAIRS, RIVALS)
    model = Model(own, fixed(outputs))
    assert model(CROWD).scores == pytest.approx(wanted)
    assert one_file(own, outputs)(CROWD)["scores"] == pytest.approx(wanted)
    assert len(model(CROWD, score_threshold=0)) == 6
    assert not len(one_file(own, outputs_for(kind, PAIRS, RIVALS * 0.1))(CROWD)["scores"])


def test_a_second_class_is_no_false_alarm_in_the_scores_either():
    folder = write_yolo("two", [(CENTRES[:5], SIZE)] * 2)
    Path(folder, "classes.txt").write_text("disc\nring\n")
    own = decoder(Detection, SIDE, 2, labels=["disc", "ring"])
    model = Model(own, fixed([BOXES[:5], np.tile([0.55, 0.54], (5, 1))]))
    details = pdx.evaluate(model, folder, split="all").details
    assert len(details["bbox"]) == 20 and details["confusion_matrix"][-1] == [0, 0, 0]


def test_overlaps_are_learned_from_the_labels_but_not_from_a_slip():
    def image(*classes):
        return Instances(PAIRS[: len(classes)], np.array(classes))

    usual = [image(0, 1, 2)] * 60 + [image(2, 2, 0)] * 60
    assert overlapping_classes([*usual, image(2, 0)]) == [[0, 1]]
    assert overlapping_classes([*usual, *[image(2, 0)] * 9]) == [[0, 1], [0, 2]]


def test_the_record_of_the_training_data_is_stored(scenes):
    fit_detector(model := small("FCOS"), scenes)
    model.save_model("saved")
    assert pdx.load_model("saved").card.training_data == training_record([(64, 64)], [])
