"""Shrinks a large image a strip at a time, so that it is never copied or converted whole."""

import math

import cv2
import numpy as np
from PIL import Image

_REACH = {cv2.INTER_LINEAR: 1, cv2.INTER_CUBIC: 2, cv2.INTER_LANCZOS4: 4}  # rows on either side
_LEAST_PIXELS = 2**19  # a smaller image is converted whole in less time
_VALUES_IN_A_STRIP = 2**17  # few enough to stay in the processor's cache


def suits(image: np.ndarray, size: tuple[int, int], method: int) -> bool:
    """Whether `shrunk` can bring `image` to this width and height, and gains by it."""
    height, width = image.shape[:2]
    if image.dtype == np.float32 or height * width < _LEAST_PIXELS or width < size[0]:
        return False
    if method == cv2.INTER_AREA:
        return height >= 2 * size[1]
    return method in _REACH and height >= 2 * _REACH[method] * size[1]  # no row is read twice


def shrunk(image: np.ndarray, size: tuple[int, int], method: int) -> np.ndarray:
    """Return what `cv2.resize` gives for the image in float32, up to the rounding of floats.

    Only the rows that the filter reads are converted. They are blended first, and OpenCV then
    narrows the few rows that result.
    """
    rows, weights = _row_weights(len(image), size[1], method)
    result = np.empty((size[1], size[0], image.shape[2]), np.float32)
    step = max(1, _VALUES_IN_A_STRIP // (image[0].size * rows.shape[1]))
    for top in range(0, size[1], step):
        own = slice(top, top + step)
        read = image[rows[own]].reshape(*rows[own].shape, -1).astype(np.float32)
        blended = (weights[own, None] @ read).reshape(len(read), *image.shape[1:])
        cv2.resize(blended, (size[0], len(read)), result[own], interpolation=method)
    return result


def resized_by_pillow(image: np.ndarray, size: tuple[int, int], method: int) -> np.ndarray:
    """Resize the width with Pillow and then the height, rounding after each as one-file exports do.

    Pillow by itself takes a tall image's height first since version 13, which rounds differently.
    """
    order = -1 if image.strides[2] < 0 else 1  # reversed channels are slow to copy

    def resized(part: np.ndarray, height: int) -> np.ndarray:
        if part.dtype == np.uint8 and part.shape[2] == 3:
            return np.asarray(Image.fromarray(part).resize((size[0], height), method))
        dtype = np.uint8 if part.dtype == np.uint8 else np.float32
        bands = map(Image.fromarray, np.ascontiguousarray(np.moveaxis(part, 2, 0), dtype))
        return np.dstack([np.asarray(band.resize((size[0], height), method)) for band in bands])

    step = max(1, _LEAST_PIXELS // image.shape[1])
    parts = (image[top : top + step, :, ::order] for top in range(0, len(image), step))
    narrow = np.concatenate([resized(part, len(part)) for part in parts])
    return resized(narrow, size[1])[..., ::order]


def _row_weights(old: int, new: int, method: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the old rows that each new row blends, and OpenCV's weights for them."""
    reach = _REACH.get(method) or math.ceil(old / new / 2 + 0.5)
    count = min(2 * reach, old)
    above = ((2 * np.arange(new) + 1) * old - new) // (2 * new)  # the row above each new centre
    rows = (above + 1 - reach).clip(0, old - count)[:, None] + np.arange(count)
    # Each column of this comb marks one row in every window, so resizing it gives their weights.
    comb = (np.arange(old)[:, None] % count == np.arange(count)).astype(np.float32)
    weights = cv2.resize(comb, (count, new), interpolation=method)
    return rows, np.take_along_axis(weights, rows % count, axis=1)
