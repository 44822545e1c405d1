"""COCO's AP when images count any number of times, without matching their objects again."""

from collections.abc import Sequence

import numpy as np

from paddlekit.tasks.det.coco_metrics import COCO_LIMIT
from paddlekit.tasks.det.matching import Scene
from paddlekit.tasks.review import RECALLS, mean_of_present

_IOUS = np.linspace(0.5, 0.95, 10)


def _outcomes(scene: Scene, field: str) -> tuple[np.ndarray, np.ndarray]:
    """Return which guesses are hits and which are false alarms, each as [IoUs, guesses]."""
    overlaps = scene.overlaps(field) * (scene.classes[:, None] == scene.true_classes)
    is_hit = np.zeros((len(_IOUS), len(scene.guesses)), bool)
    is_open, levels = np.tile(scene.is_scored, (len(_IOUS), 1)), np.arange(len(_IOUS))
    for guess in np.flatnonzero((overlaps >= _IOUS[0]).any(axis=1)):
        candidates = overlaps[guess] * is_open
        is_hit[:, guess] = matched = candidates.max(axis=1) >= _IOUS
        is_open[levels[matched], candidates.argmax(axis=1)[matched]] = False
    in_crowd = (overlaps * ~scene.is_scored).max(axis=1, initial=0) >= _IOUS[:, None]
    return is_hit, ~is_hit & ~in_crowd


class ResampledPrecision:
    """A `Scorer` that gives COCO's AP. `field` is 'bbox' or 'segmentation'."""

    def __init__(
        self,
        scenes: Sequence[Scene],
        class_count: int,
        field: str,
        most_guesses: int | None = COCO_LIMIT,
    ) -> None:
        hits, false = map(np.hstack, zip(*(_outcomes(s, field) for s in scenes), strict=True))
        images = np.repeat(np.arange(len(scenes)), [len(scene.guesses) for scene in scenes])
        classes, scores, true_classes = (
            np.concatenate(parts)
            for parts in zip(
                *((s.classes, s.scores, s.true_classes[s.is_scored]) for s in scenes), strict=True
            )
        )
        is_counted = np.concatenate([_among_the_best(s, most_guesses) for s in scenes])
        order = np.argsort(-scores, kind="stable")
        rows = [order[(classes[order] == n) & is_counted[order]] for n in range(class_count)]
        # Most guesses are false at every IoU, and only their number before each other one matters.
        places = [np.flatnonzero(~false[:, own].all(axis=0)) for own in rows]
        self._guesses = [
            (images[own], at, hits[:, own[at]], ~false[:, own[at]])
            for own, at in zip(rows, places, strict=True)
        ]
        self._true_images = np.repeat(np.arange(len(scenes)), [s.is_scored.sum() for s in scenes])
        self._true_classes = true_classes

    def __call__(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        each = self.by_iou(weights).mean(axis=1)
        return mean_of_present(each), each

    def at_half_overlap(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """A `Scorer` for the AP at an IoU of 0.5, which is nearly the VOC score."""
        each = self.by_iou(weights)[:, 0]
        return mean_of_present(each), each

    def by_iou(self, weights: np.ndarray) -> np.ndarray:
        """Return the AP as [classes, IoUs], with NaN for a class that no image has."""
        return self.curves(weights).mean(axis=2)

    def curves(self, weights: np.ndarray) -> np.ndarray:
        """Return the precision as [classes, IoUs, RECALLS]. Each curve's mean is its AP."""
        support = np.bincount(self._true_classes, weights[self._true_images], len(self._guesses))
        each = np.full((len(support), len(_IOUS), len(RECALLS)), np.nan)
        for number in np.flatnonzero(support):
            images, places, hits, sound = self._guesses[number]
            counted = weights[images]
            right, not_wrong = ((marks * counted[places]).cumsum(axis=1) for marks in (hits, sound))
            wrong = counted.cumsum()[places] - not_wrong
            precision = np.zeros((len(_IOUS), len(places) + 1))
            precision[:, :-1] = right / np.maximum(right + wrong, 1)
            best_beyond = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            reached = [recalls.searchsorted(RECALLS) for recalls in right / support[number]]
            each[number] = best_beyond[np.arange(len(_IOUS))[:, None], reached]
        return each


def _among_the_best(scene: Scene, most: int | None) -> np.ndarray:
    """Mark the `most` best guesses of each class, or all if the image has more objects."""
    classes, is_kept = scene.classes, np.ones(len(scene.classes), bool)
    if most is not None and np.count_nonzero(~scene.is_crowd) > most:
        return is_kept
    for number in np.flatnonzero(np.bincount(classes) > (most or np.inf)):
        is_kept[np.flatnonzero(classes == number)[most:]] = False
    return is_kept
