"""TIFF and .npy files of any number of bands, read whole."""

import io
import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from paddlekit.errors import DataError

MAX_PIXELS = 2**30
MAX_BANDS = 1024
MAX_DECODED_BYTES = 16 << 30

_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION_TAG, _NODATA_TAG = 274, 42113
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_ALPHA_SAMPLES = (1, 2)
_FLAT_SHARE = 0.9
_SILENCE = logging.NullHandler()


class Raster(NamedTuple):
    """HWC pixels with the bands in the file's order."""

    pixels: np.ndarray
    orientation: int = 1
    has_alpha: bool = False
    palette: np.ndarray | None = None  # RGB rows
    nodata: float | None = None

    def is_nodata(self) -> np.ndarray:
        """For each value."""
        assert self.nodata is not None
        if self.pixels.dtype.kind != "f":
            return self.pixels == self.nodata
        with np.errstate(over="ignore"):  # the tag may have been rounded past the type's end
            lowest = np.finfo(self.pixels.dtype).min
            return np.isnan(self.pixels) | np.isclose(
                self.pixels, max(self.nodata, lowest), 1e-6, 0
            )


class Header(NamedTuple):
    pixels: int
    orientation: int
    may_lack_data: bool
    software: str


def _nodata(page: Any) -> float | None:
    try:
        return float(str(page.tags.valueof(_NODATA_TAG)).replace(",", "."))
    except ValueError:
        return None


def header_of(source: Any) -> Header | None:
    """Of a TIFF's path or bytes. None if it is none; reading it then says what is wrong."""
    import tifffile

    logging.getLogger("tifffile").addHandler(_SILENCE)
    try:
        with tifffile.TiffFile(io.BytesIO(source) if isinstance(source, bytes) else source) as file:
            page = file.pages.first
            has_mask = page.is_geotiff and (bool(page.extrasamples) or len(file.pages) > 1)
            return Header(
                page.imagelength * page.imagewidth,
                int(page.tags.valueof(_ORIENTATION_TAG, 1)),
                has_mask or _nodata(page) is not None,
                page.software,
            )
    except Exception:  # noqa: BLE001 - a damaged header can raise anything
        return None


def is_tiff(data: bytes) -> bool:
    return data.startswith(_TIFF_MARKS)


def is_npy(data: bytes) -> bool:
    return data.startswith(b"\x93NUMPY")


def _check_header(shape: Sequence[int], dtype: Any, name: str) -> None:
    """`shape` is (height, width, bands)."""
    if dtype is None or np.dtype(dtype).kind not in "buif" or len(shape) != 3 or min(shape) < 1:
        raise DataError(f"{name} holds {dtype} with shape {tuple(shape)}, not one image's numbers.")
    is_large = math.prod(shape) * np.dtype(dtype).itemsize > MAX_DECODED_BYTES
    if is_large or shape[0] * shape[1] > MAX_PIXELS or shape[2] > MAX_BANDS:
        raise DataError(
            f"{name} has shape {tuple(shape)}, over the limits of {MAX_PIXELS:,} pixels, "
            f"{MAX_BANDS} bands and 16 GiB. Cut it into tiles."
        )


def _native(pixels: np.ndarray) -> np.ndarray:
    dtype = np.dtype(np.uint8) if pixels.dtype == bool else pixels.dtype.newbyteorder("=")
    return pixels.astype(dtype, copy=False)


def _npy_header(stream: io.BytesIO) -> Any:
    layout = np.lib.format
    is_first_version = layout.read_magic(stream)[0] == 1
    return (layout.read_array_header_1_0 if is_first_version else layout.read_array_header_2_0)(
        stream
    )


def stated_shape(data: bytes) -> tuple[int, ...]:
    """In any order. A TIFF's separate pages count as one more axis."""
    if is_npy(data):
        return _npy_header(io.BytesIO(data))[0]
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        return (len(file.series), *file.series[0].shape)


def read_npy(data: bytes, name: str, bands: int | None = None) -> Raster:
    """Bands come last, unless only the first axis has their number, or is far the shortest."""
    stream = io.BytesIO(data)
    try:
        shape, fortran, dtype = _npy_header(stream)
        shape = (*shape, 1) if len(shape) == 2 else shape
        are_first = (
            len(shape) == 3
            and shape[2] != bands
            and (shape[0] == bands or 2 * shape[0] < min(shape[1:]))
        )
        _check_header((*shape[1:], shape[0]) if are_first else shape, dtype, name)
        pixels = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
    except DataError:
        raise
    except Exception as error:  # NumPy parses the header as Python literals
        raise DataError(f"{name} is a damaged .npy file ({error}). Save it again.") from error
    pixels = pixels.reshape(shape, order="F" if fortran else "C")
    return Raster(_native(pixels.transpose(1, 2, 0) if are_first else pixels))


def read_tiff(data: bytes, name: str) -> Raster | None:
    """None for colour models such as CMYK, which a photo codec should convert."""
    import tifffile

    logging.getLogger("tifffile").addHandler(_SILENCE)  # else it prints each odd tag
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            return _read_tiff(file, len(data), name)
    except DataError:
        raise
    except Exception as error:  # each compression has errors of its own
        raise DataError(f"{name} is a damaged TIFF ({error}). Replace it.") from error


def _read_tiff(file: Any, length: int, name: str) -> Raster | None:
    page, series = file.pages.first, file.series[0]
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR):
        return None
    if any(map(lambda *span: sum(span) > length, page.dataoffsets, page.databytecounts)):
        raise DataError(f"{name} is a truncated TIFF. Replace it or leave it out.")
    shape, axes = list(series.shape), series.axes
    row, column = axes.index("Y"), axes.index("X")
    if axes == "QYX" and 2 * shape[2] < min(shape[:2]):
        row, column = 0, 1  # tifffile stores an HWC array of many bands as a page for each row
    bands = math.prod(shape) // max(1, shape[row] * shape[column])
    _check_header((shape[row], shape[column], bands), series.dtype, name)
    # Bands may also be written a page at a time, each as an image of its own.
    images = [part for part in file.series if not part.keyframe.is_mask]
    is_paged = len(shape) == 2 and all(part.shape == series.shape for part in images)
    if is_paged and len(images) > 1:
        _check_header((*shape, len(images)), series.dtype, name)
        pixels = np.stack([part.asarray() for part in images], axis=2)
    else:
        pixels = np.moveaxis(series.asarray(), (row, column), (0, 1))
        pixels = pixels.reshape(*pixels.shape[:2], bands)
    _check_header(pixels.shape, pixels.dtype, name)
    pixels = _native(pixels * np.uint8(255) if pixels.dtype == bool else pixels)
    if page.photometric == _WHITE_IS_ZERO and pixels.dtype.kind == "u":
        pixels = ~pixels
    palette = (page.colormap.T >> 8).astype(np.uint8) if page.photometric == _PALETTE else None
    orientation = int(page.tags.valueof(_ORIENTATION_TAG, 1))
    return Raster(pixels, orientation, _has_alpha(page, pixels), palette, _nodata(page))


def _has_alpha(page: Any, pixels: np.ndarray) -> bool:
    """Many writers mark any fourth band as alpha, so it must also look like one."""
    is_marked = len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHA_SAMPLES
    return is_marked and pixels.shape[2] in (2, 4) and looks_like_alpha(pixels[..., -1])


def looks_like_alpha(band: np.ndarray) -> bool:
    if band.dtype.kind != "u":
        return False
    return bool(((band == 0) | (band == np.iinfo(band.dtype).max)).mean() > _FLAT_SHARE)
