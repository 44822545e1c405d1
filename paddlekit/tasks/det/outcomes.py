"""What a detector finds and makes up: at given thresholds, and at every score."""

from collections.abc import Sequence

import numpy as np

from paddlekit.inference.evaluator import Details
from paddlekit.structures.operating_point import NEVER, ClassScores
from paddlekit.tasks.det.matching import Record, Scene, pairs_in

HAS_UNJUDGED = "has_unjudged"
"""Marks an image in which the model finds a class that nobody labelled there."""


def outcomes_at(
    scenes: Sequence[Scene], thresholds: Sequence[float], images: Sequence[Record]
) -> Details:
    """The details that depend on the thresholds, counted as the report counts them.

    In the confusion matrix, rows are the truth, and the last row and column are the background.
    """
    least, nothing = np.array(thresholds), len(thresholds)
    matrix, has_predictions = np.zeros((nothing + 1, nothing + 1), np.int64), []
    for scene, image in zip(scenes, images, strict=True):
        is_given = (scene.scores >= least[scene.classes]) & scene.is_first_class
        has_predictions.append(bool(is_given.any()) or HAS_UNJUDGED in image)
        for pair in pairs_in(scene, is_given):
            row = nothing if pair.truth is None else scene.true_classes[pair.truth]
            column = nothing if pair.guess is None else scene.classes[pair.guess]
            if row == column and pair.cause is not None:  # a loose box is a miss and a false alarm
                matrix[row, nothing] += 1
                row = nothing
            matrix[row, column] += 1
    right, support, guessed = (a[:-1] for a in (matrix.diagonal(), matrix.sum(1), matrix.sum(0)))
    return {
        "precision": (right / guessed.clip(1)).tolist(),
        "recall": (right / support.clip(1)).tolist(),
        "f1": (2 * right / (support + guessed).clip(1)).tolist(),
        "support": support.tolist(),
        "confusion_matrix": matrix.tolist(),
        "has_predictions": has_predictions,
    }


def scores_by_class(scenes: Sequence[Scene], count: int, floor: float) -> dict[int, ClassScores]:
    """Each class's scores. Better boxes are matched first, so one matching serves any threshold."""
    positives, negatives, outscored = [], [], np.zeros(count, np.int64)
    for image, scene in enumerate(scenes):
        if not (is_first := scene.is_first_class).all():
            with_seconds = _found(scene, np.ones_like(is_first), count)
            outscored += (with_seconds - _found(scene, is_first, count)).clip(0)
        for pair in pairs_in(scene, is_first):
            if pair.truth is not None:
                score = scene.scores[pair.guess] if pair.cause is None else NEVER
                positives.append((scene.true_classes[pair.truth], score, image))
            if pair.guess is not None and pair.cause is not None:
                negatives.append((scene.classes[pair.guess], scene.scores[pair.guess], image))
    true, false = (np.array(rows, float).reshape(-1, 3) for rows in (positives, negatives))

    def of_class(rows: np.ndarray, number: int) -> tuple[np.ndarray, np.ndarray]:
        _, scores, images = rows[rows[:, 0] == number].T
        return scores, images.astype(np.int64)

    return {
        number: ClassScores(
            *of_class(true, number), *of_class(false, number), len(scenes), floor, outscored=lost
        )
        for number, lost in enumerate(outscored.tolist())
    }


def _found(scene: Scene, is_given: np.ndarray, count: int) -> np.ndarray:
    """How many objects of each class those guesses find."""
    pairs = pairs_in(scene, is_given)
    rows = [pair.truth for pair in pairs if pair.truth is not None and pair.cause is None]
    return np.bincount(scene.true_classes[np.array(rows, int)].astype(int), minlength=count)
