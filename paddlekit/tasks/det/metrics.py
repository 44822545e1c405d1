"""PaddleX's VOC mAP, and what a detector gets right and wrong at an IoU of 0.5."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.inference.evaluator import Details, Scores
from paddlekit.stored.thresholds import Thresholds
from paddlekit.structures import thresholds
from paddlekit.structures.boxes import from_xywh, share_inside
from paddlekit.tasks.det.coco_metrics import Results, Truth, coco_scores
from paddlekit.tasks.det.ignored import IGNORED_SHARE
from paddlekit.tasks.det.matching import MATCH, Record, Scene, box_overlaps, scenes_of
from paddlekit.tasks.det.outcomes import outcomes_at

METRIC_KEYS = {"VOC": "bbox_map", "COCO": "bbox_mmap"}


class _Image(NamedTuple):
    """Predictions come best first. Classes are positions among the categories."""

    true_classes: np.ndarray
    ignored: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    overlaps: np.ndarray  # [predictions, truths]
    is_excused: np.ndarray  # whether each prediction lies in a crowd of its class
    is_first_class: np.ndarray

    @classmethod
    def of(cls, scene: Scene) -> "_Image":
        shapes = scene.guesses, scene.truths
        of_guesses = scene.classes, scene.scores, box_overlaps(*shapes)[0], in_crowds(*shapes)
        return cls(scene.true_classes, ~scene.is_required, *of_guesses, scene.is_first_class)

    def as_predicted(self) -> "_Image":
        """Leaves out the rows that give an object a second class, as prediction does."""
        of_guesses = (values[self.is_first_class] for values in self[2:])
        return _Image(self.true_classes, self.ignored, *of_guesses)


def in_crowds(guesses: Sequence[Record], truths: Sequence[Record]) -> np.ndarray:
    is_inside, boxes = np.zeros(len(guesses), bool), from_xywh([r["bbox"] for r in guesses])
    classes = np.array([record["category_id"] for record in guesses])
    for crowd in (record for record in truths if record.get("iscrowd")):
        shares = share_inside(boxes, from_xywh([crowd["bbox"]]))
        is_inside |= (shares >= IGNORED_SHARE) & (classes == crowd["category_id"])
    return is_inside


def _judge(image: _Image) -> np.ndarray:
    """Rows of class, score and whether it is a hit. Those on an ignored box are left out."""
    hits, counted = np.zeros(len(image.classes)), np.ones(len(image.classes), bool)
    if image.overlaps.size:
        overlaps = image.overlaps * (image.classes[:, None] == image.true_classes)
        nearest, matched = overlaps.argmax(axis=1), overlaps.max(axis=1) > MATCH
        hits[np.flatnonzero(matched)[np.unique(nearest[matched], return_index=True)[1]]] = 1
        counted = ~(matched & image.ignored[nearest]) & ~(image.is_excused & (hits == 0))
    return np.column_stack([image.classes, image.scores, hits])[counted]


def _ranked(images: list[_Image]) -> np.ndarray:
    judged = np.concatenate([_judge(image) for image in images])
    return judged[np.argsort(-judged[:, 1], kind="stable")]


def _eleven_point(hits: np.ndarray, support: int) -> float:
    found = hits.cumsum()
    precision = found / np.arange(1, len(hits) + 1)
    return float(np.mean([precision[found * 10 >= support * n].max(initial=0) for n in range(11)]))


def best_thresholds(truth: Truth, results: Results) -> Thresholds:
    """The threshold with the best mean F1, and each class's own."""
    scenes, count = scenes_of({"gt": truth, "bbox": results}), len(truth["categories"])
    images = [_Image.of(scene).as_predicted() for scene in scenes]
    predicted = _ranked(images)
    wanted = np.concatenate([image.true_classes[~image.ignored] for image in images])
    support = np.bincount(wanted, minlength=count)
    right, guessed = np.zeros((2, count, len(thresholds.CANDIDATES)))
    for number in range(count):
        _, scores, hits = predicted[predicted[:, 0] == number].T
        guessed[number], right[number] = thresholds.counts_above(scores, hits)
    f1 = 2 * right / (guessed + support[:, None]).clip(1)
    best = thresholds.best_candidate(f1.sum(axis=0))
    return Thresholds(float(thresholds.CANDIDATES[best]), thresholds.class_thresholds(f1, support))


def class_details(
    truth: Truth, results: Results, chosen: Thresholds | None = None
) -> tuple[Details, np.ndarray]:
    """The details that need only an IoU of 0.5, and each class's VOC AP.

    Without `chosen` thresholds, the counts are at those with the best F1.
    """
    common, by_class = chosen or best_thresholds(truth, results)
    assert by_class is not None
    scenes = scenes_of({"gt": truth, "bbox": results})
    details = {
        "gt": truth,
        "bbox": list(results),
        "labels": [category["name"] for category in truth["categories"]],
        "score_threshold": common,
        "class_thresholds": list(by_class),
        **outcomes_at(scenes, by_class, truth["images"]),
    }
    judged = _ranked([_Image.of(scene) for scene in scenes])
    voc_ap = [
        100 * _eleven_point(judged[judged[:, 0] == number, 2], support) if support else 0.0
        for number, support in enumerate(details["support"])
    ]
    return details, np.array(voc_ap)


def score_detections(
    truth: Truth, results: Results, metric: str, chosen: Thresholds | None = None
) -> Scores:
    """The metric that was asked for, and the details. docs/detection.md describes them."""
    details, voc_ap = class_details(truth, results, chosen)
    statistics, coco_ap = coco_scores(truth, results)
    summary = {
        "bbox_map": float(voc_ap.sum() / max(1, int(np.count_nonzero(details["support"])))),
        "bbox_mmap": max(0.0, statistics["AP"]),
        "bbox_ap50": max(0.0, statistics["AP50"]),
    }
    each = voc_ap.tolist() if metric == "VOC" else [coco_ap[c["id"]] for c in truth["categories"]]
    details.update(summary=summary, coco=statistics, ap=each)
    return OrderedDict({METRIC_KEYS[metric]: summary[METRIC_KEYS[metric]]}), details
