"""A second opinion on each box's class, from its size and colours and all the other boxes.

A detector learns even a wrong label by heart. This never sees the label that it judges.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from paddlekit.tasks.cls.probe import left_out_scores, standardised

_CELLS, _LEAST_BOXES = 3, 50


def crop_features(image: np.ndarray, box: Sequence[float]) -> np.ndarray:
    x1, y1 = np.minimum(np.floor(box[:2]).clip(0), np.subtract(image.shape[1::-1], 1)).astype(int)
    crop = image[y1 : max(y1 + 1, round(box[3])), x1 : max(x1 + 1, round(box[2]))]
    colours = cv2.resize(crop, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA).ravel() / 255
    sides = np.log(np.divide(crop.shape[:2], max(image.shape[:2])))
    return np.concatenate([colours, cv2.meanStdDev(crop)[1].ravel() / 255, sides], dtype=np.float32)


def second_opinions(features: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Predict each box's class, and say how often so confident a prediction matches the label.

    That share is low where size and colour don't tell the classes apart.
    """
    trust = np.zeros(len(classes))
    if len(classes) < _LEAST_BOXES:
        return classes, trust
    rows = standardised(features)
    marks = np.eye(classes.max() + 1, dtype=np.float32)[classes]
    scores = left_out_scores(np.hstack([rows, np.abs(rows)]), marks)
    chosen, firmness = scores.argmax(axis=1), scores.max(axis=1)
    for number in np.unique(chosen):
        own = np.flatnonzero(chosen == number)
        own = own[np.argsort(firmness[own])]
        agreed, reach = np.r_[0, np.cumsum(classes[own] == number)], max(20, len(own) // 20)
        low, high = ((np.arange(len(own)) + n).clip(0, len(own)) for n in (-reach, reach + 1))
        trust[own] = (agreed[high] - agreed[low]) / (high - low + 1)
    return chosen, trust
