"""PaddleX's scores for label maps, all of which follow from a confusion matrix of pixels."""

from collections import OrderedDict
from collections.abc import Collection, Sequence

import numpy as np

from paddlekit.inference.evaluator import Metrics, Scores
from paddlekit.structures.sample import IGNORE_LABEL

_PIXELS_AT_ONCE = 2**20


def known_truth(truth: np.ndarray, found: np.ndarray, unannotated: Collection[int]) -> np.ndarray:
    """Ignore the pixels of class 0 where the model `found` a class that nobody labelled there."""
    if not unannotated:
        return truth
    return np.where((truth == 0) & np.isin(found, list(unannotated)), IGNORE_LABEL, truth)


def pixel_pairs(truth: np.ndarray, found: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat places in a confusion matrix that are not 0, and their values."""
    totals, rows = np.zeros(count * count, np.int64), max(1, _PIXELS_AT_ONCE // truth.shape[1])
    for top in range(0, len(truth), rows):
        places = truth[top : top + rows].astype(np.int32) * count + found[top : top + rows]
        totals += np.bincount(places.ravel(), minlength=len(totals))[: len(totals)]  # not 255's
    return np.flatnonzero(totals), totals[totals > 0]


def class_counts(places: np.ndarray, pixels: np.ndarray, count: int) -> list[list[int]]:
    """Lists each class of `pixel_pairs` as its id and its right, true and predicted pixels."""
    truths, found = np.divmod(np.asarray(places, np.int64), count)
    parts = (truths, pixels * (truths == found)), (truths, pixels), (found, pixels)
    rows = np.column_stack([np.arange(count), *(np.bincount(a, b, count) for a, b in parts)])
    return rows[rows[:, 1:].any(axis=1)].astype(np.int64).tolist()


def score_pixels(
    confusion: np.ndarray, labels: Sequence[str], unscored: Collection[str] = ()
) -> Scores:
    """Rows are the truth. `category_acc` is precision, and an absent class scores 0.

    `miou` leaves out the `unscored` classes, and those in neither the truth nor the result.
    """
    right, support, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    total = max(1, int(support.sum()))
    iou, precision = right / (support + predicted - right).clip(1), right / predicted.clip(1)
    f1, accuracy = 2 * right / (support + predicted).clip(1), float(right.sum() / total)
    chance = float((support / total) @ (predicted / total))
    is_scored = np.array([name not in unscored for name in labels]) & (support + predicted > 0)
    miou = float(iou[is_scored].sum() / max(1, is_scored.sum()))
    metrics: Metrics = OrderedDict(miou=miou, category_iou=iou, oacc=accuracy)
    metrics["category_acc"] = precision
    metrics["kappa"] = (accuracy - chance) / (1 - chance) if chance < 1 else 0.0
    metrics["category_F1-score"] = f1
    details = {
        "confusion_matrix": confusion.tolist(),
        "labels": list(labels),
        "iou": iou.tolist(),
        "precision": precision.tolist(),
        "recall": (right / support.clip(1)).tolist(),
        "f1": f1.tolist(),
        "support": support.tolist(),
        "summary": {key: metrics[key] for key in ("miou", "oacc", "kappa")},
    }
    return metrics, details
