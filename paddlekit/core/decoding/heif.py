"""AVIF and HEIC, which keep a photo's turn and mirroring in their container and not in EXIF."""

import contextlib
import io
import math
import warnings
from typing import Any

import numpy as np
from PIL import Image

from paddlekit.core.rasters import MAX_PIXELS
from paddlekit.errors import DataError, MissingDependencyError

ORIENTATION_TAG = 0x0112

_AVIF_BRANDS = {b"avif", b"avis"}
_HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}
_HEADER_BYTES = 1 << 16
_TWELVE_BITS = 0x20  # a flag in the third byte of the av1C box


def _brands(data: bytes) -> set[bytes]:
    end = min(int.from_bytes(data[:4], "big"), 256) if data[4:8] == b"ftyp" else 0
    return {data[start : start + 4] for start in range(8, end, 4)}


def is_avif(data: bytes) -> bool:
    return bool(_brands(data) & _AVIF_BRANDS)


def is_heic(data: bytes) -> bool:
    return bool(_brands(data) & _HEIC_BRANDS) and not is_avif(data)


def white_level(data: bytes) -> int | None:
    """For a photo of over 8 bits. Only HEIC's decoder widens its values to 16."""
    if is_heic(data):
        return 2**16 - 1
    if is_avif(data) and (flags := data.partition(b"av1C")[2][2:3]):
        return 2 ** (12 if flags[0] & _TWELVE_BITS else 10) - 1
    return None


def avif_orientation(data: bytes, name: str) -> int:
    """As EXIF numbers it. OpenCV decodes AVIF at its full depth, but leaves it unturned."""
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Image.open(io.BytesIO(data)).getexif().get(ORIENTATION_TAG, 1)
    if any(box in data[:_HEADER_BYTES] for box in (b"irot", b"imir")):
        raise DataError(
            f"{name} is a turned AVIF, and Pillow can't read which way. Run `pip install "
            '"pillow>=11.3"`, or save it as JPEG.'
        )
    return 1


def _opened(data: bytes, name: str) -> Any:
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
    """Grey, BGR or BGRA. Its decoder always turns it upright."""
    try:
        photo = _opened(data, name)
        if math.prod(photo.size) > MAX_PIXELS:
            raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
        return np.array(photo)[:, : photo.size[0]]
    except (OSError, ValueError, RuntimeError, EOFError, SyntaxError) as error:
        reason = " ".join(str(error).split())
        raise DataError(f"{name} can't be read: {reason}. Replace it or leave it out.") from error
