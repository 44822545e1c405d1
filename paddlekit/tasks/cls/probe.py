"""A linear classifier on fixed features, scored on each image as if it had not seen that one."""

import numpy as np

_PENALTIES = 10.0 ** np.arange(-2, 3.1, 0.5)  # in units of the features' variance times their count


def standardised(features: np.ndarray) -> np.ndarray:
    centred = features - features.mean(axis=0)
    return centred / (centred.std(axis=0) + 1e-6)


def left_out_scores(features: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Each image's score for each class, from a ridge regression on all the other images.

    `marks` is [images, classes], 1 where an image has the class. Leaving one out has a closed
    form, so this costs one fit. The penalty is the one with the least left-out error.
    """
    rows, share = standardised(features).astype(np.float64), marks.mean(axis=0)
    strengths, axes = np.linalg.eigh(rows.T @ rows)
    rows = rows @ axes
    pulls, squares = rows.T @ (marks - share), np.square(rows)

    def left_out(penalty: float) -> np.ndarray:
        damping = 1 / (strengths.clip(0) + penalty * rows.shape[1])
        leverage = squares @ damping + 1 / len(rows)
        misses = marks - share - rows @ (pulls * damping[:, None])
        return marks - misses / (1 - leverage).clip(1e-9)[:, None]

    return left_out(min(_PENALTIES, key=lambda p: float(np.square(left_out(p) - marks).sum())))
