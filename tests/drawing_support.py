"""Results of every kind with known contents, on plain images."""

import cv2
import numpy as np

from paddlekit.structures.sample import Instances
from paddlekit.tasks.anomaly.result import AnomalyResult
from paddlekit.tasks.det.result import ObjectResult
from paddlekit.tasks.seg.result import MapResult

GREY = 90


def plain(size):
    return np.full((size[1], size[0], 3), GREY, np.uint8)


def numbered(count):
    return [f"kind {number}" for number in range(count)]


def patchwork(count, size):
    """A label map in which each of `count` classes has about as many pixels."""
    side = int(np.ceil(count**0.5))
    cells = (np.arange(side * side) % count).astype(np.uint8).reshape(side, side)
    return cv2.resize(cells, size, interpolation=cv2.INTER_NEAREST)


def map_result(label_map, names, **more):
    size = label_map.shape[::-1]
    more.setdefault("_source", plain(size))
    return MapResult(names=np.array(names, object), size=size, _label_map=label_map, **more)


def object_result(boxes, classes, names, size, fields=None, **more):
    boxes, scores = np.float32(boxes).reshape(-1, 4), np.linspace(0.95, 0.55, len(classes))
    objects = Instances(boxes, np.array(classes, np.int64), scores=scores, fields=fields or {})
    names = np.array(names, object)
    return ObjectResult(names=names, size=size, _objects=objects, _source=plain(size), **more)


def anomaly_result(score, threshold=0.5, size=(160, 120)):
    """Its heat is highest, at `score`, in the middle of the left half."""
    heat = np.full(size[::-1], 0.1, np.float32)
    heat[size[1] * 3 // 8 : size[1] * 5 // 8, size[0] // 8 : size[0] * 3 // 8] = score
    names = np.array(["good", "anomaly"], object)
    return AnomalyResult(
        names=names, size=size, threshold=threshold, _score=score, _heat=heat, _source=plain(size)
    )


def scattered(rng, count, size, side):
    """Boxes of that side, in distinct cells of a grid, so that none touches another."""
    columns, rows = (length // (side + side // 2 + 2) for length in size)
    cells = rng.choice(columns * rows, count, replace=False)
    starts = np.stack([cells % columns, cells // columns], axis=1) * (side + side // 2 + 2) + 1
    return np.hstack([starts, starts + side])
