"""A ridge regression on fixed features: its scores for folds that it has not seen, and its fit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paddlekit.tasks.cls.search.judging import Verdict

_PENALTIES = (0.1, 1.0)  # The second suits noisy labels. Rows have a length of about 1.
_GAINS = 2 ** np.arange(1, 5.1, 0.5)  # One of these turns the scores into honest logits.
_USUAL_GAIN, _FEWEST_TO_CALIBRATE = 8.0, 20


class LinearHead(NamedTuple):
    """Gives the logits `(features - centre) * scale @ weight + bias`."""

    centre: np.ndarray
    scale: np.ndarray
    weight: np.ndarray
    bias: np.ndarray


def can_be_judged(classes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Whether each image's class has an image in another fold, from which it can be learned."""
    _, pair, in_fold = np.unique([classes, folds], axis=1, return_inverse=True, return_counts=True)
    return np.bincount(classes)[classes] > in_fold[pair.ravel()]


@dataclass(frozen=True)
class Ridge:
    head: LinearHead  # fitted to all the images
    logits: np.ndarray  # for each image, from a fit without its fold

    @classmethod
    def of(
        cls, features: np.ndarray, classes: np.ndarray, folds: np.ndarray, count: int
    ) -> "Ridge":
        """Choose the penalty and the gain by the folds. `count` is the number of classes."""
        centre = features.mean(axis=0)
        scale = 1 / ((features.std(axis=0) + 1e-4) * np.sqrt(features.shape[1]))
        rows = ((features - centre) * scale).astype(np.float32)
        # There are far more features than images, so the dual form is the cheaper. The added 1
        # stands for a constant feature, which gives the bias.
        kernel = rows @ rows.T + 1
        # Least squares hardly ever names a rare class, unless its images count for more.
        sizes = np.bincount(classes)[classes]
        slack = np.sqrt(sizes / sizes.mean(), dtype=np.float32)
        marks = np.full((len(classes), count), -1 / count, np.float32)
        marks[np.arange(len(classes)), classes] += 1

        def duals(known: np.ndarray, penalty: float) -> np.ndarray:
            ridged = kernel[np.ix_(known, known)] + np.diag(np.float32(penalty) * slack[known])
            # Leaving out one of three images would make its class the least likely one. So the
            # rest of the class stands in for it.
            own = classes[known]
            lifts = sizes[known] / np.bincount(own)[own] * known.mean()
            return np.linalg.solve(ridged, marks[known] * lifts[:, None].astype(np.float32))

        def out_of_fold(penalty: float) -> np.ndarray:
            scores = np.zeros_like(marks)
            for fold in np.unique(folds):
                own = folds == fold
                scores[own] = kernel[np.ix_(own, ~own)] @ duals(~own, penalty)
            return scores

        judged = can_be_judged(classes, folds)
        if judged.sum() < _FEWEST_TO_CALIBRATE:
            penalty, gain = _PENALTIES[0], _USUAL_GAIN
            scores = out_of_fold(penalty)
        else:
            tried = {penalty: out_of_fold(penalty) for penalty in _PENALTIES}
            penalty, gain = min(
                ((penalty, float(gain)) for penalty in tried for gain in _GAINS),
                key=lambda pair: _doubting_loss(tried[pair[0]][judged] * pair[1], classes[judged]),
            )
            scores = tried[penalty]
        weights = duals(np.ones(len(rows), bool), penalty) * gain
        return cls(LinearHead(centre, scale, rows.T @ weights, weights.sum(axis=0)), scores * gain)


def _doubting_loss(logits: np.ndarray, classes: np.ndarray) -> float:
    """The loss if one more image were wrong. Without it, no mistakes would mean no doubt at all."""
    wrong = Verdict.of(logits, (classes + 1) % logits.shape[1])
    return Verdict.of(logits, classes).loss + wrong.loss / len(classes)
