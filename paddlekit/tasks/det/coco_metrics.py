"""COCO's AP, through faster-coco-eval. Truth and results are in COCO's JSON form."""

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from faster_coco_eval import COCOeval_faster

Truth = dict[str, Any]
Results = Sequence[dict[str, Any]]

STATISTICS = ["AP", "AP50", "AP75", "APs", "APm", "APl"]
STATISTICS += ["AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
AREAS = ("all", "small", "medium", "large")
COCO_LIMIT = 100
"""COCO scores this many results of each class in an image. Here an image with more objects than
that has all its results scored, since finding every object would otherwise not give an AP of 1."""
KEYPOINT_LIMIT = 20
"""The same limit for keypoints."""


def _scored_results(truth: Truth, results: Results, limit: int) -> tuple[Results, int]:
    """The results that count, in their order, and the most that a class has in one image."""
    objects = collections.Counter(
        r["image_id"] for r in truth["annotations"] if not r.get("iscrowd")
    )
    crowded = {image for image, count in objects.items() if count > limit}
    if not crowded:
        return results, limit
    counts, kept = collections.Counter[tuple[int | str, int]](), []
    for number in sorted(range(len(results)), key=lambda number: -results[number]["score"]):
        key = results[number]["image_id"], results[number]["category_id"]
        if key[0] in crowded or counts[key] < limit:
            counts[key] += 1
            kept.append(number)
    return [results[number] for number in sorted(kept)], max([limit, *counts.values()])


def evaluate_coco(
    truth: Truth,
    results: Results,
    kind: str = "bbox",
    ious: Sequence[float] | None = None,
    category: int | None = None,
) -> "COCOeval_faster":
    """Run the library's evaluator. Its `eval['precision']` is -1 where there is no truth."""
    from faster_coco_eval import COCO, COCOeval_faster

    # The library writes into the records, and sorts ids, which may be text or numbers.
    numbers = {image["id"]: number for number, image in enumerate(truth["images"])}
    if all(isinstance(key, int) for key in numbers):
        numbers = {key: key for key in numbers}

    def renumbered(records: Results) -> list[dict[str, object]]:
        return [
            {**record, "id": number, "image_id": numbers[record["image_id"]]}
            for number, record in enumerate(records, 1)
        ]

    common = {
        "images": [{**image, "id": numbers[image["id"]]} for image in truth["images"]],
        "categories": truth["categories"],
    }
    has_points = kind == "keypoints"
    results, most = _scored_results(truth, results, KEYPOINT_LIMIT if has_points else COCO_LIMIT)
    known = COCO({**common, "annotations": renumbered(truth["annotations"])})
    found = known.loadRes(renumbered(results)) if results else COCO({**common, "annotations": []})
    evaluator = COCOeval_faster(known, found, kind, print_function=lambda *_: None)
    evaluator.params.maxDets = [most] if has_points else [1, 10, most]
    if has_points:
        evaluator.params.kpt_oks_sigmas = np.array(truth["categories"][0]["sigmas"])
    if ious is not None:
        evaluator.params.iouThrs = np.array(ious)
    if category is not None:
        evaluator.params.catIds = [category]
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator


def coco_scores(
    truth: Truth, results: Results, kind: str = "bbox"
) -> tuple[dict[str, float], dict[int, float]]:
    """Return COCO's twelve statistics (-1 where there is no truth), and AP by category id."""
    evaluator = evaluate_coco(truth, results, kind)
    evaluator.summarize()
    by_class = evaluator.eval["precision"][..., 0, -1].mean(axis=(0, 1)).clip(0)
    return (
        dict(zip(STATISTICS, map(float, evaluator.stats), strict=False)),
        dict(zip(map(int, evaluator.params.catIds), by_class.tolist(), strict=True)),
    )


def precision_curves(
    truth: Truth, results: Results, kind: str, iou: float
) -> dict[str, np.ndarray]:
    """Return the precision at 101 recalls from 0 to 1, for each class that has truth."""
    evaluator = evaluate_coco(truth, results, kind, [iou])
    names = {category["id"]: category["name"] for category in truth["categories"]}
    curves = zip(
        evaluator.params.catIds, evaluator.eval["precision"][0, :, :, 0, -1].T, strict=True
    )
    return {names[number]: curve for number, curve in curves if curve[0] >= 0}


def error_curves(truth: Truth, results: Results, kind: str) -> dict[str, np.ndarray]:
    """Diagnose errors as Hoiem does: each class's precision as [7 steps, recalls, AREAS].

    The steps are IoU 0.75, 0.5 and 0.1, then forgiving confusion within the supercategory, with any
    class, with the background, and last the objects that were missed. NaN means no truth.
    """
    families = {c["id"]: c.get("supercategory") or c["id"] for c in truth["categories"]}
    curves = {}
    for category in truth["categories"]:
        number = category["id"]
        own = [result for result in results if result["category_id"] == number]
        steps = []
        for ious, forgiven in (
            ([0.75, 0.5, 0.1], set()),
            ([0.1], {other for other, family in families.items() if family == families[number]}),
            ([0.1], set(families)),
        ):
            annotations = [
                a if a["category_id"] == number else {**a, "category_id": number, "iscrowd": 1}
                for a in truth["annotations"]
                if a["category_id"] == number or a["category_id"] in forgiven
            ]
            evaluator = evaluate_coco(
                {**truth, "annotations": annotations}, own, kind, ious, number
            )
            steps.extend(evaluator.eval["precision"][:, :, 0, :, -1])
        stacked = np.array([*steps, steps[-1] > 0, np.ones_like(steps[-1])])
        if (steps[0] >= 0).any():
            curves[category["name"]] = np.where(steps[0] < 0, np.nan, stacked)
    return curves
