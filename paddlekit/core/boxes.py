"""Arithmetic on NumPy boxes, which are (x1, y1, x2, y2) on pixel edges."""

import numpy as np

_TINY = 1e-9


def sizes(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] + boxes[..., :2]) / 2


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The shared areas. Like `iou`, it broadcasts: pass `first[:, None]` to get all pairs."""
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = intersections(first, second)
    return shared / np.maximum(areas(first) + areas(second) - shared, _TINY)


def shape_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of all pairs of (width, height), as if they had one centre."""
    shared = np.minimum(first[:, None], second).prod(axis=2)
    return shared / (first.prod(axis=1)[:, None] + second.prod(axis=1) - shared)


def from_xywh(boxes: object) -> np.ndarray:
    array = np.array(boxes, np.float64).reshape(-1, 4)
    array[:, 2:] += array[:, :2]
    return array


def to_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], sizes(boxes)], axis=1)
