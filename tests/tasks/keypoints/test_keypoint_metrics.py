"""The metrics of keypoints, against pycocotools and against distances that are known."""

import copy

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from paddlekit.stored.thresholds import Thresholds
from paddlekit.tasks.keypoints.metrics import score_keypoints
from paddlekit.tasks.keypoints.review import KeypointReview

NAMES, SIGMAS = ["a", "b", "c"], [0.05, 0.1, 0.03]


def truth_of(records, images=1, ids=(1,)):
    for number, record in enumerate(records, 1):
        count = int(np.count_nonzero(record["keypoints"][2::3]))
        area = record["bbox"][2] * record["bbox"][3]
        usual = {"image_id": 0, "category_id": ids[0], "iscrowd": 0, "area": area}
        record.update({**usual, **record}, id=number, num_keypoints=count, sigmas=SIGMAS)
    return {
        "info": {},
        "images": [{"id": number} for number in range(images)],
        "annotations": records,
        "categories": [
            {"id": n, "name": f"class {n}", "keypoints": NAMES, "sigmas": SIGMAS} for n in ids
        ],
    }


def guess(points, box, score=0.9, **others):
    flat = [value for x, y in points for value in (float(x), float(y), 1.0)]
    return {
        "image_id": 0,
        "category_id": 1,
        "bbox": box,
        "score": score,
        "keypoints": flat,
    } | others


def random_scenes(seed, least_flag=0):
    rng, records, results = np.random.default_rng(seed), [], []
    for image in range(12):
        for place in range(rng.integers(5)):
            box = [100.0 * place, 0.0, *rng.uniform(20, 60, 2).tolist()]
            points, flags = box[:2] + rng.random((3, 2)) * box[2:], rng.integers(least_flag, 3, 3)
            ids = {"image_id": image, "category_id": int(rng.choice([7, 2]))}
            flat = np.column_stack([points * (flags[:, None] > 0), flags]).ravel().tolist()
            is_crowd = int(not least_flag and rng.random() < 0.1)
            records.append({**ids, "bbox": box, "keypoints": flat, "iscrowd": is_crowd})
            for _ in range(rng.integers(3)):
                near = points + rng.normal(0, rng.uniform(0.2, 5), (3, 2))
                results.append(guess(near, box, float(rng.random()), **ids))
    results.append(guess(np.zeros((3, 2)), [0, 0, 9, 9], 0.5, image_id=12, category_id=2))
    return truth_of(records, 13, (7, 2)), results


def pycocotools_map(truth, results):
    known = COCO()
    known.dataset = copy.deepcopy(truth)
    known.createIndex()
    evaluator = COCOeval(known, known.loadRes(copy.deepcopy(results)), "keypoints")
    evaluator.params.kpt_oks_sigmas = np.array(SIGMAS)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats[:2]


@pytest.mark.parametrize("seed", range(6))
def test_the_map_is_pycocotools(seed):
    truth, results = random_scenes(seed)
    metrics, _ = score_keypoints(truth, results)
    expected = pycocotools_map(truth, results)
    assert 0.05 < expected[0] < 0.95
    assert [metrics["keypoint_map"], metrics["keypoint_ap50"]] == pytest.approx(expected, abs=1e-9)


def test_a_points_map_and_the_resampled_one_are_pycocotools_too():
    truth, results = random_scenes(0, least_flag=1)
    metrics, details = score_keypoints(truth, results)
    scorer = KeypointReview({**details, "files": list(range(13))}).scorers()["keypoint_map"]()
    assert scorer(np.ones(13, int))[0] == pytest.approx(metrics["keypoint_map"])
    for number, name in enumerate(NAMES):
        alone = copy.deepcopy(truth)
        for record in alone["annotations"]:
            record["keypoints"][2::3] = [2 * (n == number) for n in range(3)]
        own = details["keypoints"][name]["keypoint_map"]
        assert own == pytest.approx(pycocotools_map(alone, results)[0])


def test_distances_leave_out_unlabelled_points_and_count_a_miss_only_in_pck():
    first = {"bbox": [0, 0, 100, 50], "keypoints": [10, 10, 2, 50, 20, 1, 0, 0, 0]}
    missed = {"bbox": [500, 0, 100, 50], "keypoints": [510, 10, 2, 550, 20, 2, 560, 30, 2]}
    results = [
        guess([(13, 14), (50, 50), (99, 99)], first["bbox"]),
        guess([(510, 10), (550, 20), (560, 30)], missed["bbox"], score=0.1),
    ]
    metrics, details = score_keypoints(truth_of([first, missed]), results, Thresholds(0.5, [0.5]))
    assert metrics["mean_error"] == pytest.approx((5 + 30) / 2) and metrics["pck"] == 1 / 5
    by_point = {
        n: (p["support"], p["pck"], p["mean_error"]) for n, p in details["keypoints"].items()
    }
    assert by_point == {"a": (2, 0.5, 5), "b": (2, 0, 30), "c": (1, 0, None)}
    review = KeypointReview({**details, "files": ["x.png"]})
    assert "b 30 px off" in review.mistakes()[0].description
    assert review.verdict().startswith("Placed 1 of 5 points")


def test_a_bad_pose_is_a_large_error_and_not_left_out():
    true = {"bbox": [0, 0, 20, 20], "keypoints": [5, 5, 2, 10, 10, 2, 15, 15, 2]}
    results = [guess([(305, 5), (310, 10), (315, 15)], [300, 0, 20, 20])]
    metrics, _ = score_keypoints(truth_of([true]), results, Thresholds(0.5, [0.5]))
    assert metrics["mean_error"] == 300 and metrics["keypoint_map"] == 0


def test_the_right_points_are_a_hit_whatever_the_box():
    true = {"bbox": [0, 0, 20, 20], "keypoints": [5, 5, 2, 10, 10, 2, 0, 0, 0]}
    results = [guess([(5, 5), (10, 10), (90, 90)], [0, 0, 100, 100])]
    assert score_keypoints(truth_of([true]), results)[1]["recall"] == [1]


def test_no_prediction_scores_nothing_and_has_no_error():
    true = {"bbox": [0, 0, 20, 20], "keypoints": [5, 5, 2, 10, 10, 2, 15, 15, 2]}
    metrics, _ = score_keypoints(truth_of([true]), [])
    assert metrics == {"keypoint_map": 0, "keypoint_ap50": 0, "pck": 0}


def test_a_crowd_of_over_twenty_can_be_found_whole():
    points = [[(40 * n + 5, 5), (40 * n + 9, 9), (40 * n + 20, 20)] for n in range(30)]
    results = [guess(own, [40 * n, 0, 30, 30]) for n, own in enumerate(points)]
    records = [{"bbox": r["bbox"], "keypoints": r["keypoints"]} for r in results]
    assert score_keypoints(truth_of(records), results)[0]["keypoint_map"] == pytest.approx(1)
