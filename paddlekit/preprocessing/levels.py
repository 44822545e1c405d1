"""Measures an image's values, and tells which of them stands for white where that is clear.

Sixteen bits may hold a camera's 10, 12 or 14, so the highest value alone says little: 3000 is a
bright pixel of 12 bits and a dark one of 16. Guessing from it would stretch one dark image
differently from its neighbours, so only evidence that darkness can't produce is taken.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from paddlekit.io.imaging import headers, heif, rasters
from paddlekit.io.imaging.images import ImageSource

WHITE_8, WHITE_14, WHITE_16 = 255, 16383, 65535
CEILINGS = (WHITE_8, 1023, 4095, WHITE_14)
"""The white levels of the smaller depths that are stored in 16 bits."""
OVERSHOOT = 1.5
"""How far past white floats may go, as reflectance and resampled photos do."""

_SIDE_SAMPLED, _HEADER_BYTES = 128, 4096
_WIDENING = WHITE_16 // WHITE_8  # 8 bits become 16 by repeating the byte
_LEAST_CLIPPED = 8  # values
_LEAST_FLOAT_PEAK = 8  # under which fractions may be on the scale of 1 as well as on that of 255
_UNDERSHOOT = 0.25  # of the peak; a normalised image goes further below zero
_PNM_MAXIMUM = re.compile(rb"P[2356](?:(?:\s|#.*\n)+(\d+)){3}")


class Levels(NamedTuple):
    """The type and range of one image's values."""

    type: str
    low: float
    high: float
    median: float
    white: float | None
    """The value that stands for white, or None if the image alone does not tell."""

    def __str__(self) -> str:
        if self.type == "uint8":
            return "uint8 pixels"
        return f"{self.type} pixels from {self.low:g} to {self.high:g}"


OF_8_BITS = Levels("uint8", 0, WHITE_8, 0, WHITE_8)


def levels_of(image: np.ndarray, source: ImageSource) -> Levels:
    if image.dtype == np.uint8:
        return OF_8_BITS
    low, high = image.min().item(), image.max().item()
    step = max(1, min(image.shape[:2]) // _SIDE_SAMPLED)
    sample = image[::step, ::step]
    if image.dtype == np.uint16:
        white = _white_of_integers(image, sample, high) or _stated_white(source)
    else:
        white = _white_of_floats(sample, low, high)
    return Levels(image.dtype.name, low, high, float(np.median(sample)), white)


def _white_of_integers(image: np.ndarray, sample: np.ndarray, high: float) -> float | None:
    if high > WHITE_14 or not ((sample % _WIDENING).any() or (image % _WIDENING).any()):
        return WHITE_16
    if high in CEILINGS:  # highlights pile up at a sensor's limit, and thin out below any other
        clipped, next_lower = (int(np.count_nonzero(image == top)) for top in (high, high - 1))
        if clipped >= max(_LEAST_CLIPPED, 2 * next_lower):
            return high
    return None


def _white_of_floats(sample: np.ndarray, low: float, high: float) -> float | None:
    if low < -_UNDERSHOOT * high or high > OVERSHOOT * WHITE_8:
        return None
    are_whole = high % 1 == 0 and not (sample % 1).any()
    if are_whole:  # of only 0 and 1, it is a drawing in black and white or the noise in the dark
        return None if high == 1 else WHITE_8
    if high <= OVERSHOOT:
        return 1
    return WHITE_8 if high >= _LEAST_FLOAT_PEAK else None


def _stated_white(source: ImageSource) -> float | None:
    """Some formats name their depth. A PNG or TIFF that says 16 bits names only its container."""
    if isinstance(source, np.ndarray | Image.Image | tuple):
        return None
    if not isinstance(source, str | os.PathLike):
        start = source = bytes(source)
    else:
        with Path(source).open("rb") as file:
            start = file.read(_HEADER_BYTES)
    if rasters.is_tiff(start) and (header := rasters.header_of(source)) and header.bits < 16:
        return 2**header.bits - 1
    if (stated := _PNM_MAXIMUM.match(start)) and int(stated[1]) < WHITE_16:
        return int(stated[1])
    return heif.WHITE_LEVEL if headers.is_heic(start) else None
