"""How well scores tell defective images and pixels from good ones."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from paddlekit.inference.evaluator import Details, Scores

_PIXEL_LEVELS = 2**16


def auroc_of_counts(good: np.ndarray, defective: np.ndarray) -> float:
    """The AUROC from two histograms of scores, lowest score first. A tie counts half."""
    beaten = good.cumsum() - good / 2
    return float(beaten @ defective / good.sum() / defective.sum())


def auroc(is_defective: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The chance that a defective image scores above a good one."""
    levels = np.unique(scores, return_inverse=True)[1]
    times = np.ones(len(scores)) if weights is None else weights
    return auroc_of_counts(*(np.bincount(levels, times * m) for m in (~is_defective, is_defective)))


def pixel_auroc(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """The AUROC of heat maps against boolean masks, at the masks' sizes and in bounded memory."""
    counts = np.zeros(2 * _PIXEL_LEVELS)
    for heat, mask in pairs:
        levels = np.rint(cv2.resize(heat, mask.shape[::-1]) * (_PIXEL_LEVELS - 1)).astype(np.int32)
        counts += np.bincount((levels + mask * _PIXEL_LEVELS).ravel(), minlength=len(counts))
    good, defective = counts.reshape(2, -1)
    return auroc_of_counts(good, defective) if good.any() and defective.any() else None


def score_images(
    defects: Sequence[str | None], scores: np.ndarray, threshold: float, of_pixels: float | None
) -> Scores:
    """Gives those metrics that the images allow. `defects` has None for a good image."""
    truth, is_flagged = np.array([name is not None for name in defects]), scores > threshold
    rights = [float((is_flagged == truth)[own].mean()) for own in (~truth, truth) if own.any()]
    metrics = {
        "image_auroc": auroc(truth, scores) if len(rights) == 2 else None,
        "pixel_auroc": of_pixels,
        "recall": rights[-1] if truth.any() else None,
        "false_alarms": None if truth.all() else float(is_flagged[~truth].mean()),
        "balanced_accuracy": float(np.mean(rights)),
    }
    summary = {name: value for name, value in metrics.items() if value is not None}
    details: Details = {"defects": list(defects), "scores": scores.tolist()}
    details.update(score_threshold=threshold, summary=summary)
    details["confusion_matrix"] = (
        np.bincount(2 * truth + is_flagged, minlength=4).reshape(2, 2).tolist()
    )
    details["support"] = np.bincount(truth, minlength=2).tolist()
    return dict(summary), details
