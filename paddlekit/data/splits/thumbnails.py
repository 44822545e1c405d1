"""Tiny versions of images, by which copies and look-alikes are found."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from paddlekit.data.splits.file_facts import Facts, FactTable, ImageFiles
from paddlekit.errors import DataError
from paddlekit.io.files import open_quickly
from paddlekit.io.imaging import gdal
from paddlekit.io.imaging.headers import plain_jpeg_size
from paddlekit.io.imaging.images import (
    DecodeOptions,
    read_at_least,
    read_image,
    reduced_jpeg,
    refuse_pages,
)

SIDE = 16
_SMALL_BYTES = 1 << 16
# A palette counts the colours of a grid of pixels, with so many levels in each channel. An image
# has few of all those colours, so they can share fewer bins.
_PALETTE_GRID, _LEVELS, _PALETTE_BINS = 64, 12, 509
_BIN_OF_LEVEL = (np.arange(256) * _LEVELS // 256).astype(np.uint8)

# A JPEG is decoded at a fraction of its size, which rounds its sides up to whole pixels. With this
# many pixels left, the rounding shifts a thumbnail by too little to matter.
_LEAST_DECODED_SIDE = 256


def shrunk(image: ImageFiles, side: int) -> np.ndarray:
    """Shrinks an image to a square of three 8-bit channels, which is blank if it can't be read.

    Whoever decodes the image for a model names the fault.
    """
    if isinstance(image, tuple):
        return np.mean([shrunk(part, side) for part in image], axis=0).astype(np.uint8)
    try:
        pixels = read_at_least(image, _LEAST_DECODED_SIDE)
    except DataError:
        return np.zeros((side, side, 3), np.uint8)
    return _square(pixels, side)


def _square(pixels: np.ndarray, side: int, interpolation: int = cv2.INTER_AREA) -> np.ndarray:
    if pixels.shape[2] != 3:
        pixels = pixels[..., np.linspace(0, pixels.shape[2] - 1, 3).astype(int)]
    small = cv2.resize(pixels, (side, side), interpolation=interpolation)
    if small.dtype == np.uint8:
        return small
    return cv2.normalize(small, np.empty(0), 0, 255, cv2.NORM_MINMAX).round().astype(np.uint8)


def _palette(pixels: np.ndarray) -> np.ndarray:
    """The root of each colour's share, so that a distance between two palettes is Hellinger's."""
    levels = _BIN_OF_LEVEL[_square(pixels, _PALETTE_GRID, cv2.INTER_NEAREST)].astype(np.uint16)
    colours = (levels[..., 0] * _LEVELS + levels[..., 1]) * _LEVELS + levels[..., 2]
    counts = np.bincount(colours.ravel() % _PALETTE_BINS, minlength=_PALETTE_BINS)
    return np.rint(np.sqrt(counts) * (255 / _PALETTE_GRID))


def _small_jpeg(path: str | Path) -> bytes | None:
    """Returns the bytes of a JPEG so small that opening it again would cost as much as decoding."""
    with contextlib.suppress(OSError), open_quickly(path) as file:
        data = file.read(_SMALL_BYTES)
        size = plain_jpeg_size(data) if not file.read(1) else None
        if size and max(size) < 2 * _LEAST_DECODED_SIDE and not gdal.has_sidecar(path, gdal.MASK):
            return data
    return None


def _glance(image: ImageFiles) -> tuple[np.ndarray, np.ndarray, tuple[int, int], bool] | None:
    if isinstance(image, tuple):
        if not all(parts := [_glance(part) for part in image]):
            return None
        assert parts[-1]
        return shrunk(image, SIDE), parts[-1][1], (0, 0), False
    try:
        source = _small_jpeg(image) or image
        if source is image and (
            reduced := reduced_jpeg(str(image), DecodeOptions(3), _LEAST_DECODED_SIDE)
        ):
            return _square(reduced[0], SIDE), _palette(reduced[0]), reduced[1], False
        pixels, size = read_image(source, DecodeOptions(None)), (0, 0)
    except DataError:
        return None
    if pixels.shape[2] == 3 and pixels.dtype == np.uint8:
        with contextlib.suppress(DataError):
            refuse_pages(source)
            size = pixels.shape[1], pixels.shape[0]
    return _square(pixels, SIDE), _palette(pixels), size, size != (0, 0)


_GLANCES = FactTable(
    "Reading images",
    _glance,
    [
        ("thumbnail", ("u1", (SIDE, SIDE, 3))),
        ("palette", ("u1", _PALETTE_BINS)),
        ("photo_size", ("i4", 2)),
        ("is_whole", "?"),
    ],
)


def glances_at(images: Sequence[ImageFiles]) -> Facts:
    """Decodes each image once, for all who need to know a little about it.

    The fields are its `thumbnail`, its `palette`, and the (width, height) as `photo_size` if it is
    a sound 8-bit photo on one page, or else zeros. `is_whole` says that the photo was decoded at
    its full size.
    """
    return _GLANCES.find(images)
