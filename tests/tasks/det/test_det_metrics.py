import json
from pathlib import Path

import numpy as np
import pytest
from support import paddle

import paddlekit as pdx
from paddlekit.io.imaging.images import read_image, write_image
from paddlekit.tasks.det.coco_metrics import coco_scores, error_curves
from paddlekit.tasks.det.metrics import score_detections
from paddlekit.tasks.det.nms import Suppression


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_coco_scoring_reproduces_pycocotools(kind, reference):
    def load(name):
        return json.loads((reference / f"data/formats/coco_eval/{name}.json").read_text("utf-8"))

    truth, results = load("instances_val2014_100"), load(f"instances_val2014_fake{kind}100_results")
    assert coco_scores(truth, results, kind)[0] == pytest.approx(load("expected")[kind], abs=1e-9)


def record(image, category, x, **fields):
    return {"image_id": image, "category_id": category, "bbox": [x, 0, 10, 10], **fields}


TRUTH = {
    "images": [{"id": number, "width": 200, "height": 10} for number in (0, "empty")],
    "categories": [
        {"id": 5, "name": "猫"},
        {"id": 2, "name": "../$x^$"},
        {"id": 9, "name": "unused"},
    ],
    "annotations": [
        record(0, category, x, id=x, area=100, iscrowd=0, difficult=x == 40)
        for category, x in ((5, 0), (5, 20), (5, 40), (2, 60))
    ],
}
RESULTS = [
    record(0, 5, 0, score=0.9),
    record(0, 5, 40, score=0.85),  # on the difficult box
    record("empty", 5, 0, score=0.8),
    record(0, 5, 1, score=0.7),  # a second box on one object
    record(0, 5, 21, score=0.6),
    record(0, 5, 60, score=0.65),  # on the other class
]


def test_voc_map_by_hand():
    metrics, details = score_detections(TRUTH, RESULTS, "VOC")
    first = 100 * (6 * 1 + 5 * 2 / 5) / 11  # hit, miss, miss, miss, hit
    assert metrics == {"bbox_map": pytest.approx(first / 2)}
    assert details["ap"] == pytest.approx([first, 0, 0]) and details["support"] == [2, 1, 0]
    assert 0.8 < details["score_threshold"] <= 0.9
    assert (details["precision"][0], details["recall"][0]) == (1, 0.5)


def test_confusion_matrix():
    details = score_detections(TRUTH, [{**r, "score": 0.5} for r in RESULTS], "COCO")[1]
    assert details["confusion_matrix"] == [[2, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [2, 0, 0, 0]]


@pytest.mark.parametrize("truth", [TRUTH, {**TRUTH, "annotations": []}])
def test_no_detections_score_0(truth):
    details = score_detections(truth, [], "COCO")[1]
    assert set(details["summary"].values()) == {0}


def test_error_analysis_tells_the_causes_apart():
    steps = error_curves(TRUTH, [record(0, 5, 60, score=0.9), record(0, 5, 5, score=0.8)], "bbox")
    third = 34 / 101
    assert steps["猫"][..., 0].mean(axis=1) == pytest.approx(
        [0, 0, third / 2, third / 2, third, third, 1]
    )


def test_plots():
    Path("eval_details.json").write_text(json.dumps(score_detections(TRUTH, RESULTS, "VOC")[1]))
    pdx.det.draw_pr_curve("eval_details.json")
    pdx.det.draw_pr_curve(".")  # as for a checkpoint
    pdx.det.coco_error_analysis(gt=TRUTH, pred_bbox=RESULTS)
    pictures = [Path("bbox_pr_curve(iou-0.5).png"), *Path("output/bbox").iterdir()]
    assert len(pictures) == 4 and all(read_image(path).std() > 10 for path in pictures)


def test_visualize():
    image = np.zeros((100, 100, 3), np.uint8)
    result = [{"category_id": 1, "category": "猫", "bbox": [20, 50, 40, 30], "score": 0.6}]
    drawn = pdx.det.visualize(image, result, save_dir=None, color=[[0, 0, 0], [255, 0, 9]])
    assert drawn[79, 59].tolist() == [255, 0, 9] and not drawn[80:].any() and not image.any()
    assert not pdx.det.visualize(image, result, 0.7, None).any()
    write_image(Path("图.png"), image)
    pdx.det.visualize("图.png", result, save_dir="out")
    assert read_image("out/visualize_图.png").any()


@pytest.mark.parametrize("seed", range(8))
def test_suppression_matches_paddles_operators(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 40, (150, 2))
    boxes = np.hstack([corners, corners + rng.uniform(5, 30, (150, 2))]).astype(np.float32)
    scores = rng.random((150, 3), np.float32)
    inputs = paddle.to_tensor(boxes[None]), paddle.to_tensor(scores.T[None].copy())
    theirs = {
        "matrix": paddle.vision.ops.matrix_nms(*inputs, 0.2, 0.2, 60, 40, background_label=-1),
        "greedy": paddle._C_ops.multiclass_nms3(*inputs, None, 0.2, 60, 40, 0.45, True, 1.0, -1),
    }
    for method, (rows, *_) in theirs.items():
        rows = rows.numpy()[np.argsort(-rows.numpy()[:, 1])]
        ours = Suppression(method, 0.2, 60, 40, 0.45)(boxes, scores)
        assert len(rows) > 10
        np.testing.assert_allclose(
            np.column_stack([ours.classes, ours.scores, ours.boxes]), rows, atol=1e-4
        )
