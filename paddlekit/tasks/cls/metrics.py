"""Top-k accuracy, and precision, recall and F1 for each class."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from paddlekit.inference.evaluator import Scores

TOP_K = 5
_IMBALANCE = 2  # the commonest class over the rarest, from which acc1 can hide a failing class


def ranked_classes(scores: np.ndarray) -> np.ndarray:
    """Class ids, best first. Ties go to the lower id."""
    return np.argsort(-scores, axis=-1, kind="stable")


def score_classes(truths: np.ndarray, scores: np.ndarray, labels: Sequence[str]) -> Scores:
    """PaddleX's metrics and the details, from class ids and [images, classes] probabilities.

    Labels beyond the scores' columns are classes that the model lacks, and never gives.
    """
    count, k = len(labels), min(TOP_K, scores.shape[1])
    scores = np.pad(scores, [(0, 0), (0, count - scores.shape[1])])
    ranked = ranked_classes(scores)[:, :k]
    hits = ranked == truths[:, None]
    metrics = OrderedDict(acc1=float(hits[:, 0].mean()))
    metrics[f"acc{k}"] = float(hits.any(axis=1).mean())

    confusion = np.zeros((count, count), np.int64)
    np.add.at(confusion, (truths, ranked[:, 0]), 1)
    right, support, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    likelihoods = scores[np.arange(len(truths)), truths].clip(np.finfo(np.float32).tiny)
    details = {
        "true_labels": truths.tolist(),
        "pred_scores": scores.tolist(),
        "loss": float(-np.log(likelihoods.astype(np.float64)).mean()),
        "labels": list(labels),
        "precision": (right / predicted.clip(1)).tolist(),
        "recall": (right / support.clip(1)).tolist(),
        "f1": (2 * right / (support + predicted).clip(1)).tolist(),
        "support": support.tolist(),
        "confusion_matrix": confusion.tolist(),
    }
    details["balanced_acc1"] = float((right[support > 0] / support[support > 0]).mean())
    if support.max() >= _IMBALANCE * support[support > 0].min():
        details["summary"] = {"balanced_acc1": details["balanced_acc1"]}
    return metrics, details
