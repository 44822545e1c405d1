"""The one decoder for training and prediction. Python opens the file and OpenCV gets bytes."""

import contextlib
import os
import warnings
from collections.abc import Collection
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from paddlekit.errors import DataError, UsageError
from paddlekit.utils import atomic, logging

ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | np.ndarray

# HEIC can't be decoded, but such a file should be named in an error and not passed over.
_FORMATS = "jpg jpeg jpe jfif png bmp webp tif tiff pbm pgm ppm pnm jp2 gif avif heic heif"
SUFFIXES = frozenset(f".{name}" for name in _FORMATS.split())
MAX_FILE_BYTES = 2**31 - 1
MAX_PIXELS = 2**30  # OpenCV checks this against the header, before it allocates

_UPRIGHT_COLOUR = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
_ORIENTATION_TAG = 0x0112


def source_name(source: ImageSource) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return "the image array" if isinstance(source, np.ndarray) else "the image bytes"


def is_junk(path: Path) -> bool:
    """Whether an operating system, an archiver or an editor left this behind."""
    return path.name.startswith(".") or path.name in ("__MACOSX", "__pycache__", "@eaDir")


def find_images(folder: Path) -> list[Path]:
    return find_files(folder, SUFFIXES)


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """All such files below `folder`, in the same order on every system. Links are followed once."""
    found, seen = [], set()
    for root, folders, files in os.walk(folder, followlinks=True):
        real = Path(root).resolve()
        folders[:] = [] if real in seen else sorted(f for f in folders if not is_junk(Path(f)))
        if real not in seen:
            paths = (Path(root, name) for name in files)
            found += [p for p in paths if p.suffix.lower() in suffixes and not is_junk(p)]
        seen.add(real)
    return sorted(found, key=Path.as_posix)


def read_image(source: ImageSource, channels: int = 3) -> np.ndarray:
    """An upright HWC image with `channels` channels (BGR if 3), at the depth it was stored in."""
    if isinstance(source, np.ndarray):
        image = _checked_array(source)
    else:
        image = _decode(source, _UPRIGHT_COLOUR if channels in (1, 3) else cv2.IMREAD_UNCHANGED)
    if image.dtype not in (np.uint8, np.uint16):
        image = image.astype(np.float32, copy=False)
        if not np.isfinite(image).all():
            raise DataError(f"{source_name(source)} holds NaN or infinite values. Replace them.")
    return _with_channels(image, channels, source_name(source))


def check_image(path: str) -> None:
    """Raise DataError if `path` is missing or damaged. Several times faster than reading it."""
    _decode(path, cv2.IMREAD_UNCHANGED, jpeg_flags=cv2.IMREAD_REDUCED_GRAYSCALE_8)


def size_and_orientation(path: Path) -> tuple[tuple[int, int], int]:
    """The (width, height) that `read_image` gives, and the EXIF orientation that it applies."""
    orientation = 1
    with contextlib.suppress(Exception), warnings.catch_warnings():  # the decoder names any fault
        warnings.simplefilter("ignore")
        with Image.open(path) as header:
            if header.format != "PNG" or "exif" in header.info:  # else it would decode the file
                orientation = header.getexif().get(_ORIENTATION_TAG, 1)
            if orientation == 1:
                return header.size, 1
    height, width = read_image(path).shape[:2]
    return (width, height), orientation


def write_image(path: Path, image: np.ndarray) -> None:
    atomic.write_file(path, cv2.imencode(path.suffix, image)[1].tobytes())


def _checked_array(image: np.ndarray) -> np.ndarray:
    if image.ndim not in (2, 3) or image.size == 0 or image.dtype.kind not in "uif":
        raise DataError(
            f"An image array must hold numbers as (height, width, channels), not {image.dtype} "
            f"with shape {image.shape}. Pass an encoded file as bytes, and a batch as a list."
        )
    if image.dtype.kind == "f" and 0 < image.max() <= 1:
        logging.warning_once(
            "An image array has no value over 1. Pixels are taken as 0 to 255 unless "
            "Normalize's max_val says otherwise, so it may need multiplying by 255."
        )
    return image


def _with_channels(image: np.ndarray, channels: int, name: str) -> np.ndarray:
    image = image.reshape(*image.shape[:2], -1)
    found = image.shape[2]
    if found == channels:
        return image
    if channels == 3 and found in (1, 4):
        return np.repeat(image, 3, axis=2) if found == 1 else image[..., :3]
    if channels == 1 and found in (3, 4):
        return cv2.cvtColor(np.ascontiguousarray(image[..., :3]), cv2.COLOR_BGR2GRAY)[..., None]
    raise DataError(
        f"{name} has shape {image.shape}, but the model takes (height, width, {channels}). "
        "Reorder its axes, or build the model with the matching input_channel."
    )


def _read_bytes(source: ImageSource) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            f"An image is a path, bytes or a BGR array, not a {type(source).__name__}. "
            "For a PIL image, pass numpy.asarray(image.convert('RGB'))[..., ::-1]."
        )
    path = Path(source)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise DataError(f"{path} is over the limit of 2 GiB for an image. Cut it into tiles.")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        reason = getattr(error, "strerror", error)
        raise DataError(f"Can't read the image {path}: {reason}. Check the path.") from error


def _decode(source: ImageSource, flags: int, jpeg_flags: int | None = None) -> np.ndarray:
    data, name = _read_bytes(source), source_name(source)
    if not data:
        raise DataError(f"{name} is empty. Replace it or leave it out.")
    if data.startswith(b"\xff\xd8"):
        flags = flags if jpeg_flags is None else jpeg_flags
        if _jpeg_is_cut_short(data):  # the codec would fill the rest with grey
            raise DataError(f"{name} is a truncated JPEG. Replace it or leave it out.")
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        raise DataError(
            f"{name} is damaged, or over the limit of {MAX_PIXELS:,} pixels. Replace or shrink it."
        ) from error
    if image is None:
        raise DataError(f"{name} is damaged or not an image that we read. Save it as JPEG or PNG.")
    return image


def _jpeg_is_cut_short(data: bytes) -> bool:
    # Skip the header's segments: an EXIF thumbnail has an end marker of its own.
    position = 2
    while data[position : position + 1] == b"\xff" and position + 4 <= len(data):
        marker = data[position + 1]
        if marker == 0xDA:
            break
        length = int.from_bytes(data[position + 2 : position + 4], "big")
        position += 1 if marker == 0xFF else 2 + length
    return data.find(b"\xff\xd9", position) < 0
