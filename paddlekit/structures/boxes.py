"""Arithmetic on NumPy boxes, which are (x1, y1, x2, y2) on pixel edges."""

from collections.abc import Iterator

import numpy as np

_TINY = 1e-9
_NEIGHBOURS_AT_ONCE = 256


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


def meeting_pairs(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows in each array of all pairs that share some area, a part of them at a time.

    A block of neighbouring boxes is compared only with the boxes that reach it. A large scene
    therefore costs about as much as it has objects, and not the square of that.
    """
    if not len(first):
        return
    if len(first) * len(second) <= _NEIGHBOURS_AT_ONCE**2 // 4:  # too few for sorting to pay
        own, other = np.nonzero(intersections(first[:, None], second) > 0)
        yield own, other
        return
    x, y = centres(first).T
    band = max(1.0, np.sqrt(np.ptp(x) * np.ptp(y) * _NEIGHBOURS_AT_ONCE / len(first)))
    order = np.lexsort((x, y // band))
    for start in range(0, len(order), _NEIGHBOURS_AT_ONCE):
        block = order[start : start + _NEIGHBOURS_AT_ONCE]
        hull = np.append(first[block, :2].min(axis=0), first[block, 2:].max(axis=0))
        near = np.flatnonzero(intersections(hull, second) > 0)
        own, other = np.nonzero(intersections(first[block, None], second[near]) > 0)
        yield block[own], near[other]


def generalised_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Rezatofighi et al. (2019): the IoU, less the empty share of the box around both."""
    union = areas(first) + areas(second) - intersections(first, second)
    hull = (np.maximum(first, second)[..., 2:] - np.minimum(first, second)[..., :2]).prod(axis=-1)
    return iou(first, second) - (hull - union) / np.maximum(hull, _TINY)


def share_inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """For each box, the largest share of its area that lies in one of the regions."""
    shared = np.zeros(len(boxes))
    for region in regions:
        np.maximum(shared, intersections(boxes, region), out=shared)
    return shared / np.maximum(areas(boxes), _TINY)


def complete_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Zheng et al. (2020): the IoU, less for centres that lie apart and shapes that differ."""
    overlap = iou(first, second)
    hull = np.maximum(first, second)[..., 2:] - np.minimum(first, second)[..., :2]
    apart = np.square(centres(first) - centres(second)).sum(-1) / (np.square(hull).sum(-1) + _TINY)
    angles = [np.arctan2(sizes(boxes)[..., 0], sizes(boxes)[..., 1]) for boxes in (first, second)]
    unlike = np.square((angles[0] - angles[1]) * 2 / np.pi)
    return overlap - apart - unlike * unlike / (1 - overlap + unlike + _TINY)


def affine(scale_x: float, scale_y: float, shift_x: float = 0, shift_y: float = 0) -> np.ndarray:
    return np.array([[scale_x, 0, shift_x], [0, scale_y, shift_y], [0, 0, 1]], np.float64)


def corners(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """[boxes, 4, 2]: where a 3x3 `matrix` takes their corners."""
    points = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2)
    return (points @ matrix[:2, :2].T + matrix[:2, 2]).reshape(-1, 4, 2)


def map_boxes(boxes: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the boxes around the mapped corners of `boxes`, clipped to `size`."""
    points = np.ascontiguousarray(corners(boxes, matrix).swapaxes(0, 1))  # reduces far faster
    mapped = np.concatenate([points.min(axis=0), points.max(axis=0)], axis=1)
    return mapped.clip(0, size * 2).astype(np.float32)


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
