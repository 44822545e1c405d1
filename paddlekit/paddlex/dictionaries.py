"""The dictionaries that PaddleX's `predict` gives, for type checkers and editors."""

from typing import TypedDict

import numpy as np


class Category(TypedDict):
    category_id: int
    category: str
    score: float


class _Box(Category):
    bbox: list[float]  # x, y, width, height


class DetectedObject(_Box, total=False):
    mask: np.ndarray  # uint8 (height, width), from instance segmenters
    corners: list[list[float]]  # these two from detectors of rotated boxes
    rotated_box: list[float]


class PixelMaps(TypedDict):
    label_map: np.ndarray  # uint8 (height, width)
    score_map: np.ndarray  # float32 (height, width, classes)


class _Region(TypedDict):
    bbox: list[float]
    score: float


class Verdict(Category):
    threshold: float  # the limit; an image that scores above it is an anomaly
    regions: list[_Region]  # the anomalous parts of the image
