"""Reads from an evaluation's details whether a model has learned its classes at all."""

import math
from collections.abc import Sequence

import numpy as np

from paddlekit.inference.evaluator import Details

LEAST_F1 = 0.05  # below it, the few hits are those that any spray of guesses would get
_NEARLY_ALL = 0.95
_FEWEST_TO_TELL_FAILURE = 10
_FEWEST_TO_TELL_CHANCE, _STANDARD_ERRORS = 40, 2


def best_f1(details: Details) -> np.ndarray:
    """Each class's F1 at its best threshold. One for a high recall may well have a poor F1."""
    return np.array(details.get("best_f1", details.get("f1", ())))


def unfound_classes(details: Details) -> list[int]:
    """The ids of the classes that the images hold and the model does not find."""
    support, f1 = np.array(details.get("support", ())), best_f1(details)
    return np.flatnonzero((support > 0) & (f1 < LEAST_F1)).tolist()


def is_empty(details: Details) -> bool:
    """Whether it finds no class at all, or gives one and the same to everything."""
    support, unfound = np.array(details.get("support", ())), unfound_classes(details)
    present = int(np.count_nonzero(support))
    if (confusion := _confusion_of_classes(details)) is not None and present > 1:
        is_all_one = confusion.sum(axis=0).max() > _NEARLY_ALL * support.sum()
        return present - len(unfound) < 2 and bool(is_all_one)
    return 0 < present == len(unfound)


def is_too_small(details: Details) -> bool:
    """Whether so few images were classified that a good model may give them all one class."""
    return 0 < len(details.get("true_labels", ())) < _FEWEST_TO_TELL_FAILURE


def is_guessing(details: Details) -> bool:
    """Whether a classifier gets no more of many images right than answers drawn at random would."""
    if len(details.get("true_labels", ())) < _FEWEST_TO_TELL_CHANCE:
        return False
    if (confusion := _confusion_of_classes(details)) is None:
        return _ranks_by_chance(details["true_labels"], np.array(details["pred_scores"]))
    support, given, total = confusion.sum(axis=1), confusion.sum(axis=0), confusion.sum()
    if np.count_nonzero(support) < 2:
        return False
    # This is the test of Cohen's kappa against 0 (Fleiss, Cohen and Everitt, 1969).
    rows, columns = support / total, given / total
    chance = rows @ columns
    variance = (chance + chance**2 - (rows * columns) @ (rows + columns)) / total
    return bool(confusion.trace() / total - chance <= _STANDARD_ERRORS * math.sqrt(abs(variance)))


def _ranks_by_chance(tags: Sequence[Sequence[int]], scores: np.ndarray) -> bool:
    """Whether no class's scores correlate with its presence, in a multi-label task."""
    truth = np.zeros(scores.shape)
    for row, own in zip(truth, tags, strict=True):
        row[own] = 1
    varies = truth.std(axis=0) > 0
    truth, scores = (table[:, varies] - table[:, varies].mean(axis=0) for table in (truth, scores))
    spread = np.linalg.norm(truth, axis=0) * np.linalg.norm(scores, axis=0)
    # By chance, a correlation times the root of the count is about normal.
    evidence = (truth * scores).sum(axis=0) / spread.clip(1e-12) * math.sqrt(len(truth))
    is_any_clear = (evidence > 2 * _STANDARD_ERRORS).any()
    together = evidence.sum() / math.sqrt(max(1, len(evidence)))
    return bool(varies.any() and not is_any_clear and together <= _STANDARD_ERRORS)


def _confusion_of_classes(details: Details) -> np.ndarray | None:
    """The confusion matrix, if each image or pixel gets exactly one class.

    A detector's matrix has a further row for no class, and gives None.
    """
    confusion = np.array(details.get("confusion_matrix", ()))
    return confusion if len(confusion) == len(details.get("support", ())) > 0 else None
