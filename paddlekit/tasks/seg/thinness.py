"""Measures how much of a dataset's thin and small regions is lost when its images are shrunk."""

from collections.abc import Sequence

import cv2
import numpy as np

from paddlekit.tasks.seg.datasets import LabelSource

OUTPUT_STRIDE = 4  # The recipes' segmenters give one score for so many pixels each way.
_LARGEST_PART = 1792
_MASKS_MEASURED = 8
_INSIDE = 0.4  # A loss that weighs rare classes more draws their borders a little wide.


def some_masks(masks: Sequence[LabelSource]) -> list[LabelSource]:
    """A few masks from all over a dataset, and as many again for the classes that those lack."""
    mixed = [mask for mask in masks if len(mask.ids) > 1]
    chosen = mixed[:: max(1, len(mixed) // _MASKS_MEASURED)][:_MASKS_MEASURED]
    shown = {number for mask in chosen for number in mask.ids.tolist()}
    for mask in mixed:
        if len(chosen) < 2 * _MASKS_MEASURED and not shown.issuperset(mask.ids.tolist()):
            chosen.append(mask)
            shown.update(mask.ids.tolist())
    return chosen


def _part_with(label_map: np.ndarray, number: int) -> np.ndarray:
    """A part of a large map that shows the class, which is enough to compare the sides."""
    if max(label_map.shape) <= _LARGEST_PART:
        return label_map
    places = np.flatnonzero(label_map == number)
    middle = np.unravel_index(places[len(places) // 2] if len(places) else 0, label_map.shape)
    top, left = np.minimum(
        np.subtract(middle, _LARGEST_PART // 2), np.subtract(label_map.shape, _LARGEST_PART)
    ).clip(0)
    return label_map[top : top + _LARGEST_PART, left : left + _LARGEST_PART]


def best_overlaps(
    masks: Sequence[LabelSource], classes: int, long_sides: Sequence[int]
) -> np.ndarray:
    """For each of the sides, the IoU that a perfect segmenter of images of that size could reach.

    There is a column for each class but the commonest, which surrounds the others.
    """
    shared, either = np.zeros((2, len(long_sides), classes))
    for mask in masks:
        label_map = mask.read(np.where((mask.ids >= 0) & (mask.ids < classes), mask.ids, classes))
        step, length = max(1, max(label_map.shape) // max(long_sides)), max(label_map.shape)
        for number in np.intersect1d(mask.ids, range(classes)):
            truth = (_part_with(label_map[::step, ::step], number) == number).astype(np.uint8) * 255
            size = truth.shape[::-1]
            for row, side in enumerate(long_sides):
                cells = np.ceil(np.multiply(size, step * side / OUTPUT_STRIDE / length)).astype(int)
                scores = cv2.resize(truth, cells.tolist(), interpolation=cv2.INTER_AREA)
                found = cv2.resize(scores, size) > _INSIDE * 255
                shared[row, number] += np.count_nonzero(found & (truth > 0))
                either[row, number] += np.count_nonzero(found | (truth > 0))
    counted = np.flatnonzero(either[-1])
    counted = counted[counted != either[-1].argmax()]
    return (shared / either.clip(1))[:, counted] if len(counted) else np.ones((len(shared), 1))
