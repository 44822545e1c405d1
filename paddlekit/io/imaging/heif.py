"""HEIC photos, which pillow-heif decodes."""

import math
from typing import TYPE_CHECKING

import numpy as np

from paddlekit.errors import DataError, MissingDependencyError
from paddlekit.io.imaging.rasters import MAX_PIXELS

if TYPE_CHECKING:
    from pillow_heif import HeifFile

WHITE_LEVEL = 2**16 - 1
"""The value of white in a photo of over 8 bits, which the decoder widens to 16."""


def _opened(data: bytes, name: str) -> "HeifFile":
    try:
        import pillow_heif
    except ImportError as error:
        raise MissingDependencyError(
            f'{name} is a HEIC photo. Run `pip install "paddlekit[heic]"`, or save it as JPEG.'
        ) from error
    return pillow_heif.open_heif(data, convert_hdr_to_8bit=False, bgr_mode=True)


def heic_size(data: bytes, name: str) -> tuple[int, int]:
    return _opened(data, name).size


def read_heic(data: bytes, name: str) -> np.ndarray:
    """Decode a HEIC photo to grey, BGR or BGRA pixels. The decoder always turns it upright."""
    try:
        photo = _opened(data, name)
        if math.prod(photo.size) > MAX_PIXELS:
            raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
        return np.array(photo)[:, : photo.size[0]]
    except (OSError, ValueError, RuntimeError, EOFError, SyntaxError) as error:
        reason = " ".join(str(error).split())
        raise DataError(f"{name} can't be read: {reason}. Replace it or leave it out.") from error
