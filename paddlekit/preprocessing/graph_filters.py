"""OpenCV's and Pillow's resizing filters, as a graph's operators.

Each gives, for every new pixel along one axis, the old pixels that it blends and their weights.
ONNX's own Resize has no area or Lanczos filter, and would first need the whole photo in float.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np

from paddlekit.onnx_builder import Value

Taps = tuple[Value, Value]  # [new, taps] positions, and weights that need not sum to 1
Kernel = Callable[[Value], Value]  # from distances


def _triangle(distance: Value) -> Value:
    return (1 - distance).maximum(0)


def _cubic(a: float) -> Kernel:
    def kernel(x: Value) -> Value:
        near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
        return (x < 1).where(near, (x < 2).where(far, 0))

    return kernel


def _lanczos(distance: Value) -> Value:
    angle = distance.maximum(1e-4) * math.pi
    return angle.op("Sin") * (angle / 4).op("Sin") / (angle * angle)


# Each kernel, and how far it reaches.
_OPENCV = {
    cv2.INTER_LINEAR: (_triangle, 1),
    cv2.INTER_CUBIC: (_cubic(-0.75), 2),
    cv2.INTER_LANCZOS4: (_lanczos, 4),
}
_PILLOW = {"LINEAR": (_triangle, 1), "CUBIC": (_cubic(-0.5), 2)}


def _around(old: Value, new: Value, reach: Value) -> Taps:
    """Return the old pixels within `reach` of each new pixel's centre, and their distances."""
    steps = old.graph.arange(0, new).unsqueeze(1)
    centres = ((2 * steps + 1) * old - new).cast(np.float32) / (2 * new).cast(np.float32)
    places = centres.op("Floor").cast(np.int64) + old.graph.arange(1 - reach, reach + 1)
    return places, (places.cast(np.float32) - centres).op("Abs")


def _area(old: Value, new: Value, shrinks: Value) -> Taps:
    """Return the old pixels under each new one. OpenCV takes only two unless both axes shrink."""
    starts = old.graph.arange(0, new).unsqueeze(1) * old  # in units of an old pixel over `new`
    offsets = old.graph.arange(0, old / new + 2)
    places = starts / new + offsets
    covered = ((places + 1) * new).minimum(starts + old) - (places * new).maximum(starts)
    second = (starts + old - (starts / new + 1) * new).maximum(0) % old
    pair = offsets.equals(0).where(old - second, offsets.equals(1).where(second, 0))
    return places, shrinks.where(covered.maximum(0), pair).cast(np.float32)


def taps(old: Value, new: Value, method: int | str, shrinks: Value) -> Taps:
    """Return the positions and weights that resize one axis from `old` pixels to `new`.

    `method` is OpenCV's flag or the name of Pillow's filter. `shrinks` says whether both axes do.
    """
    if isinstance(method, str):
        (kernel, reach), width = (
            _PILLOW[method],
            (old.cast(np.float32) / new.cast(np.float32)).maximum(1),
        )
        places, distances = _around(old, new, (width * reach).op("Ceil").cast(np.int64))
        return places, ((places >= 0) & (places < old)).where(kernel(distances / width), 0)
    if method == cv2.INTER_AREA:
        return _area(old, new, shrinks)
    if method in _OPENCV:
        kernel, reach = _OPENCV[method]
        places, distances = _around(old, new, old.graph.constant(reach))
        return places, kernel(distances)
    steps = old.graph.arange(0, new).unsqueeze(1)
    places = (2 * steps + int(method == cv2.INTER_NEAREST_EXACT)) * old / (2 * new)
    return places, places.cast(np.float32) * 0 + 1


def blended(rows: Value, places: Value, weights: Value) -> Value:
    """Blend `rows`, of shape [old, values], to floats of [new, values]. Edge rows are repeated."""
    chosen = rows.take(places.maximum(0).minimum(rows.dim(0) - 1)).cast(np.float32)
    shares = weights / weights.sum(1).unsqueeze(1)
    return (shares.unsqueeze(1) @ chosen).op("Squeeze", [1])
