"""Average precision and F1 for each class, and their means."""

from collections.abc import Sequence

import numpy as np

from paddlekit.inference.evaluator import Scores
from paddlekit.structures import thresholds


def average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    """The precision at each distinct score, weighed by the recall that it adds. 0 if never true."""
    order = np.argsort(-scores, kind="stable")
    last_of_ties = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    found = truth[order].cumsum()[last_of_ties]
    return float(np.diff(found, prepend=0) @ (found / (last_of_ties + 1)) / max(1, found[-1]))


def best_thresholds(truth: np.ndarray, scores: np.ndarray) -> list[float]:
    """Each class's threshold with the best F1, from [images, classes] arrays."""
    counts = [thresholds.counts_above(*pair) for pair in zip(scores.T, truth.T, strict=True)]
    (guessed, right), support = np.array(counts).swapaxes(0, 1), truth.sum(axis=0)
    f1 = 2 * right / (guessed + support[:, None]).clip(1)
    # At 0 a class would always be given, whatever the image.
    f1[:, 0] = 0
    return thresholds.class_thresholds(f1, support)


def score_tags(
    truth: np.ndarray,
    scores: np.ndarray,
    labels: Sequence[str],
    least: Sequence[float] | None,
    lacking: int = 0,
) -> Scores:
    """F1 is at the thresholds `least`, or at the best ones. The means skip classes never true.

    The model has none of the last `lacking` classes, so their AP is 0 and not that of a guess.
    """
    scores, support = scores.astype(np.float64), truth.sum(axis=0)
    least = list(least or best_thresholds(truth, scores))
    guessed = scores >= least
    right, is_present = (guessed & truth).sum(axis=0), support > 0
    ap = np.array([average_precision(*pair) for pair in zip(truth.T, scores.T, strict=True)])
    ap[len(ap) - lacking :] = 0
    f1, present = 2 * right / (guessed.sum(axis=0) + support).clip(1), max(1, is_present.sum())
    metrics = {"map": float(ap.sum() / present), "f1": float(f1.sum() / present)}
    return metrics, {
        "labels": list(labels),
        "ap": ap.tolist(),
        "precision": (right / guessed.sum(axis=0).clip(1)).tolist(),
        "recall": (right / support.clip(1)).tolist(),
        "f1": f1.tolist(),
        "support": support.tolist(),
        "threshold": least,
        "class_thresholds": least,
        "true_labels": [np.flatnonzero(row).tolist() for row in truth],
        "pred_scores": scores.tolist(),
        "summary": metrics,
    }
