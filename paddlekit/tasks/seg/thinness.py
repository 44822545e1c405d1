"""Measures how much of a dataset's thin and small regions is lost when its images are shrunk."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

_OUTPUT_STRIDE = 4  # The recipes' segmenters give one score for so many pixels each way.
_INSIDE = 0.4  # A loss that weighs rare classes more draws their borders a little wide.


def best_overlaps(masks: Sequence[Any], classes: int, long_sides: Sequence[int]) -> np.ndarray:
    """For each of the sides, the IoU that a perfect segmenter of images of that size could reach.

    It is the mean over all classes but the commonest, which surrounds the others.
    """
    shared, either = np.zeros((2, len(long_sides), classes))
    for mask in masks:
        label_map = mask.read(np.where((mask.ids >= 0) & (mask.ids < classes), mask.ids, classes))
        # Small maps are enough to compare the sides, and a large raster would take minutes.
        step = max(1, max(label_map.shape) // max(long_sides))
        label_map = label_map[::step, ::step]
        size = label_map.shape[::-1]
        for number in np.intersect1d(mask.ids, range(classes)):
            truth = (label_map == number).astype(np.uint8) * 255
            for row, side in enumerate(long_sides):
                cells = np.ceil(np.multiply(size, side / _OUTPUT_STRIDE / max(size))).astype(int)
                scores = cv2.resize(truth, cells.tolist(), interpolation=cv2.INTER_AREA)
                found = cv2.resize(scores, size) > _INSIDE * 255
                shared[row, number] += np.count_nonzero(found & (truth > 0))
                either[row, number] += np.count_nonzero(found | (truth > 0))
    counted = np.flatnonzero(either[-1])
    counted = counted[counted != either[-1].argmax()]
    return (
        (shared / either.clip(1))[:, counted].mean(axis=1) if len(counted) else np.ones(len(shared))
    )
