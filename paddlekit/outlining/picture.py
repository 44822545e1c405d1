"""Any image as the 8-bit colour crops that SAM takes."""

import functools

import cv2
import numpy as np

from paddlekit.io.imaging.images import DecodeOptions, ImageSource, read_image
from paddlekit.io.maps import geo
from paddlekit.outlining.crops import Crop
from paddlekit.viz.predictions import displayable

READING = DecodeOptions(None)

_OVERVIEW_SIDE = 4096


class Picture:
    """A huge raster is read a crop at a time, and any other image once."""

    def __init__(self, source: ImageSource) -> None:
        self._source = source = source[-1] if isinstance(source, tuple) else source
        self._pixels = None
        if geo.is_large(source):
            with geo.windows_of(source, READING) as windows:
                self.size = windows.shape[1], windows.shape[0]
        else:
            pixels = read_image(source, READING)
            # The caller may go on to change its array, as a video's reader does.
            self._pixels = pixels.copy() if isinstance(source, np.ndarray) else pixels
            self.size = pixels.shape[1], pixels.shape[0]

    @functools.cached_property
    def _overview(self) -> np.ndarray:
        with geo.windows_of(self._source, READING) as windows:
            return windows.shrunk(_OVERVIEW_SIDE)

    def cut(self, crop: Crop) -> np.ndarray:
        """Gives BGR pixels. Those of a very large crop may be shrunk."""
        x1, y1, x2, y2 = crop
        if self._pixels is not None:
            return _in_8_bits(self._pixels[y1:y2, x1:x2])
        if max(x2 - x1, y2 - y1) <= _OVERVIEW_SIDE:
            with geo.windows_of(self._source, READING) as windows:
                return _in_8_bits(windows[y1:y2, x1:x2])
        x1, y1, x2, y2 = (round(edge * _OVERVIEW_SIDE / max(self.size)) for edge in crop)
        return _in_8_bits(self._overview[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)])


def _in_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Stretches deeper values up to the brightest thing that is more than a hot pixel.

    A percentile would not do for white: a few small objects on a dark ground are all above it, and
    the ground's noise would fill the range.
    """
    if pixels.dtype == np.uint8:
        return displayable(pixels)
    bands = np.ascontiguousarray(pixels[..., : 3 if pixels.shape[2] >= 3 else 1])
    smooth = cv2.medianBlur(bands, 3)
    low, high = float(smooth.min()), float(smooth.max())
    scale = 255 / ((high - low) or 1)
    return displayable(cv2.addWeighted(bands, scale, bands, 0, -low * scale, dtype=cv2.CV_8U))
