"""Tiny versions of images, by which copies and look-alikes are found."""

import functools
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from paddlekit.data.splits.memory import ImageFiles, map_images, version_of
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import read_at_least

SIDE = 16

# A JPEG is decoded at a fraction of its size, which rounds its sides up to whole pixels. With this
# many pixels left, the rounding shifts a thumbnail by too little to matter.
_LEAST_DECODED_SIDE = 256


def shrunk(image: ImageFiles, side: int) -> np.ndarray:
    """A square of three 8-bit channels. It is blank if the image can't be read.

    Whoever decodes the image for a model names the fault.
    """
    if isinstance(image, tuple):
        return np.mean([shrunk(part, side) for part in image], axis=0).astype(np.uint8)
    try:
        pixels = read_at_least(image, _LEAST_DECODED_SIDE)
    except DataError:
        return np.zeros((side, side, 3), np.uint8)
    if pixels.shape[2] != 3:
        pixels = pixels[..., np.linspace(0, pixels.shape[2] - 1, 3).astype(int)]
    small = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)
    if small.dtype == np.uint8:
        return small
    return cv2.normalize(small, np.empty(0), 0, 255, cv2.NORM_MINMAX).round().astype(np.uint8)


@functools.lru_cache(1 << 18)
def _thumbnail(image: ImageFiles, version: object) -> np.ndarray:
    return shrunk(image, SIDE)


def thumbnails_of(images: Sequence[ImageFiles]) -> np.ndarray:
    """An array of [images, SIDE, SIDE, 3]. A file is decoded again only if it has changed."""

    def thumbnail(image: ImageFiles) -> np.ndarray:
        parts = tuple(map(Path, image)) if isinstance(image, tuple) else (Path(image),)
        try:
            version = tuple(map(version_of, parts))
        except OSError:
            return np.zeros((SIDE, SIDE, 3), np.uint8)
        return _thumbnail(parts if len(parts) > 1 else parts[0], version)

    return np.array(map_images(thumbnail, images), np.uint8).reshape(-1, SIDE, SIDE, 3)
