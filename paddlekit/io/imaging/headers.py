"""What a photo's header says beyond its size, read without decoding the pixels."""

import contextlib
import io
import re
import struct
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from PIL import Image

ORIENTATION_TAG = 0x0112
JPEG, PNG, GIF = b"\xff\xd8", b"\x89PNG\r\n\x1a\n", b"GIF8"
# AVIF and HEIC share one container, whose list of brands follows its first eight bytes.
_BRANDS = rb"(?s)....ftyp(....){0,14}?"
AVIF, _HEIF = re.compile(_BRANDS + rb"avi[fs]"), re.compile(_BRANDS + rb"(he[iv][cxms]|m[is]f1)")

_PNG_DEPTH, _PNG_COLOUR_TYPE = 24, 25  # positions in the file
_PNG_GREY, _PNG_ALPHA_BIT = 0, 4
_JPEG_BASELINE, _JPEG_PROGRESSIVE, _JPEG_SCAN, _JPEG_EXIF = 0xC0, 0xC2, 0xDA, 0xE1  # markers
_MOST_USUAL_PIXELS = 1 << 26
_ANIMATED_FORMATS = ("GIF", "WEBP", "AVIF")


class PhotoHeader(NamedTuple):
    has_alpha: bool = False
    is_animated: bool = False
    clear_grey: int | None = None
    """The one level of a grey PNG that is transparent, as OpenCV decodes it."""


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Swallow whatever a damaged header raises, since the decoder names the fault afterwards."""
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def is_heic(data: bytes) -> bool:
    return bool(_HEIF.match(data)) and not AVIF.match(data)


def photo_header(data: bytes) -> PhotoHeader:
    # A JPEG has no alpha, and the further pictures of a phone's are previews and depth maps.
    if data.startswith(JPEG):
        return PhotoHeader()
    if data.startswith(PNG):
        return _png_header(data)
    with quietly(), Image.open(io.BytesIO(data)) as image:
        is_animated = image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)
        return PhotoHeader(image.has_transparency_data, is_animated)
    return PhotoHeader()


def jpeg_segments(data: bytes) -> tuple[dict[int, int], int]:
    """Returns where each kind of segment starts in a JPEG's header, and where that header ends."""
    starts, position = {}, len(JPEG)
    while position + 4 <= len(data) and data[position] == 0xFF:
        starts[marker := data[position + 1]] = position
        if marker == _JPEG_SCAN:
            break
        position += 1 if marker == 0xFF else 2 + (data[position + 2] << 8 | data[position + 3])
    return starts, position


def plain_jpeg_size(start: bytes) -> tuple[int, int] | None:
    """Reads the size of a usual JPEG that has no metadata, from the start of its file."""
    starts = jpeg_segments(start)[0] if start.startswith(JPEG) else {}
    frame = starts.get(_JPEG_BASELINE) or starts.get(_JPEG_PROGRESSIVE)
    if not frame or _JPEG_SCAN not in starts or _JPEG_EXIF in starts or len(start) < frame + 10:
        return None
    bits, height, width, channels = struct.unpack_from(">BHHB", start, frame + 4)
    is_usual = bits == 8 and channels in (1, 3) and 0 < width * height <= _MOST_USUAL_PIXELS
    return (width, height) if is_usual else None


def _png_header(data: bytes) -> PhotoHeader:
    """Parse a PNG's chunks directly: Pillow opens a small PNG slower than OpenCV decodes it."""
    chunks, position = {}, len(PNG)
    while (kind := data[position + 4 : position + 8]).isalpha() and kind != b"IDAT":
        chunks[kind] = position + 8
        position += 12 + int.from_bytes(data[position : position + 4], "big")
    if len(data) <= _PNG_COLOUR_TYPE:
        return PhotoHeader()

    def number(chunk: bytes, length: int) -> int:
        return int.from_bytes(data[chunks[chunk] : chunks[chunk] + length], "big")

    depth, colour_type, clear_grey = data[_PNG_DEPTH], data[_PNG_COLOUR_TYPE], None
    if b"tRNS" in chunks and colour_type == _PNG_GREY and depth:
        clear_grey = number(b"tRNS", 2) * max(1, 255 // (2**depth - 1))
    has_alpha = b"tRNS" in chunks or bool(colour_type & _PNG_ALPHA_BIT)
    return PhotoHeader(has_alpha, b"acTL" in chunks and number(b"acTL", 4) > 1, clear_grey)


def exif_orientation(data: bytes) -> int:
    """Read a photo's EXIF orientation, which OpenCV applies only when it drops the alpha."""
    if not data.startswith(PNG) or b"eXIf" in data:  # else Pillow would decode the PNG to look
        with quietly(), Image.open(io.BytesIO(data)) as image:
            return image.getexif().get(ORIENTATION_TAG, 1)
    return 1
