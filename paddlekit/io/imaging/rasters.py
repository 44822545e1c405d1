"""TIFF and .npy files of any number of bands, read whole."""

import contextlib
import io
import logging
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paddlekit.errors import DataError
from paddlekit.io.imaging import transparency

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

MAX_PIXELS = 2**30
MAX_BANDS = 1024
MAX_DECODED_BYTES = 16 << 30

_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION_TAG, _NODATA_TAG = 274, 42113
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_PLAIN_COLOURS = (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR)
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2
_BAND_AXES = "SCE"  # tifffile's letters for samples, declared channels and wavelengths
_OVERVIEW, _MASK = 1, 4  # kinds of pages
_THUMBNAIL_SIDE = 256
_SILENCE = logging.NullHandler()


class Raster(NamedTuple):
    """HWC pixels with the bands in the file's order."""

    pixels: np.ndarray
    orientation: int = 1
    has_alpha: bool = False
    palette: np.ndarray | None = None  # RGB rows
    nodata: float | None = None
    is_map: bool = False  # whose alpha marks where it has no data
    is_premultiplied: bool = False
    has_mask: bool = False  # on a page of its own
    on_black: bool | None = None  # the background, if it was chosen for a larger image

    def is_nodata(self) -> np.ndarray:
        """Return a boolean array that is true for each value that equals `nodata`."""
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
    bits: int
    is_premultiplied: bool


def _nodata(page: "TiffPage") -> float | None:
    try:
        return float(str(page.tags.valueof(_NODATA_TAG)).replace(",", "."))
    except ValueError:
        return None


def _has_mask(file: "TiffFile") -> bool:
    """Whether a TIFF has a mask page, which GDAL stores right after the image or its overviews."""
    later = (file.pages[number].aspage() for number in range(1, len(file.pages)))
    return next((page.subfiletype for page in later if page.subfiletype != _OVERVIEW), 0) == _MASK


def header_of(source: object) -> Header | None:
    """Read the header of a TIFF's path or bytes. It is None for a damaged file, or any other."""
    try:
        with _opened_tiff(source, "") as file:
            page = file.pages.first
            has_mask = _has_mask(file) or (page.is_geotiff and bool(page.extrasamples))
            return Header(
                page.imagelength * page.imagewidth,
                int(page.tags.valueof(_ORIENTATION_TAG, 1)),
                has_mask or _nodata(page) is not None,
                page.software,
                page.bitspersample,
                _PREMULTIPLIED_ALPHA in page.extrasamples,
            )
    except DataError:
        return None


def is_tiff(data: bytes) -> bool:
    return data.startswith(_TIFF_MARKS)


def is_npy(data: bytes) -> bool:
    return data.startswith(b"\x93NUMPY")


def _check_header(shape: Sequence[int], dtype: np.dtype | None, name: str) -> None:
    """Refuse an image whose (height, width, bands) or type is unusable, before it is decoded."""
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


def _npy_header(stream: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    layout = np.lib.format
    is_first_version = layout.read_magic(stream)[0] == 1
    return (layout.read_array_header_1_0 if is_first_version else layout.read_array_header_2_0)(
        stream
    )


def stated_shape(data: bytes) -> tuple[int, ...]:
    """Read the sides and bands from a header, in any order. A TIFF's pages are one more axis."""
    if is_npy(data):
        return _npy_header(io.BytesIO(data))[0]
    with _opened_tiff(data, "") as file:
        return (len(file.series), *file.series[0].shape)


def read_npy(data: bytes, name: str, bands: int | None = None) -> Raster:
    """Read a .npy image. Its first axis is the bands if only that fits, or if it is far shorter."""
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


@contextlib.contextmanager
def _opened_tiff(source: object, name: str) -> Iterator["TiffFile"]:
    import tifffile

    logging.getLogger("tifffile").addHandler(_SILENCE)  # else it prints each odd tag
    try:
        with tifffile.TiffFile(io.BytesIO(source) if isinstance(source, bytes) else source) as file:
            yield file
    except DataError:
        raise
    except Exception as error:  # each compression has errors of its own
        raise DataError(f"{name} is a damaged TIFF ({error}). Replace it.") from error


def _row_and_column_axes(series: "TiffPageSeries") -> tuple[int, int]:
    if series.axes == "QYX" and 2 * series.shape[2] < min(series.shape[:2]):
        return 0, 1  # tifffile stores an HWC array of many bands as a page for each row
    return series.axes.index("Y"), series.axes.index("X")


def _page_axes(series: "TiffPageSeries") -> list[int]:
    """List the axes that count images, such as time and depth, and are neither sides nor bands."""
    if _row_and_column_axes(series) == (0, 1) and series.ndim == 3:
        return []
    return [axis for axis, letter in enumerate(series.axes) if letter not in "YX" + _BAND_AXES]


def _image_series(file: "TiffFile") -> list["TiffPageSeries"]:
    """List a TIFF's series of pages, without its masks, overviews and thumbnails."""
    images = [s for s in file.series if not s.keyframe.is_mask and not s.keyframe.is_reduced]
    first, *others = images or file.series[:1]
    if file.is_svs or file.is_ndpi:  # a slide, with photos of its label and its glass
        return [first]
    return [first, *(s for s in others if not _is_thumbnail(s.keyframe, first.keyframe))]


def _is_thumbnail(page: "TiffPage", whole: "TiffPage") -> bool:
    """Not every writer marks its thumbnail, which is a far smaller page of the same shape."""
    shrink = page.imagewidth / whole.imagewidth
    is_small = shrink <= 1 / 4 and max(page.imagewidth, page.imagelength) <= _THUMBNAIL_SIDE
    return is_small and abs(page.imagelength - shrink * whole.imagelength) <= 2


def tiff_stack(data: bytes, name: str) -> tuple[int, int]:
    """Count the images that a TIFF holds, and the bands that they would make together."""
    with _opened_tiff(data, name) as file:
        pages = bands = 0
        for series in _image_series(file):
            pages += math.prod(series.shape[axis] for axis in _page_axes(series))
            bands += _band_count(series)
        return pages, bands


def _band_count(series: "TiffPageSeries") -> int:
    sides = _row_and_column_axes(series)
    return math.prod(size for axis, size in enumerate(series.shape) if axis not in sides)


def read_tiff(data: bytes, name: str) -> Raster | None:
    """Read a TIFF as one image, in which pages of one size follow each other as bands.

    The result is None for colour models such as CMYK, which a photo codec should convert.
    """
    with _opened_tiff(data, name) as file:
        series, *_ = images = _image_series(file)
        if series.keyframe.photometric not in _PLAIN_COLOURS:
            return None
        if series.ndim > 2 or any(part.shape != series.shape for part in images):
            images = [series]
        for part in images:
            _check_series(part, len(images) * _band_count(series), len(data), name)
        sides = _row_and_column_axes(series)
        parts = [_bands_last(part.asarray(), sides) for part in images]
        raster = _raster(np.dstack(parts) if len(parts) > 1 else parts[0], series.keyframe, name)
        return raster._replace(has_mask=_has_mask(file))


def tiff_pages(data: bytes, name: str) -> Iterator[Raster | int]:
    """Yield each image of a TIFF, or only its page index if a photo codec should convert it."""
    with _opened_tiff(data, name) as file:
        # tifffile gathers alike pages into a series, even from between others.
        places = [
            (series.pages[0 if series.is_truncated else int(numbers[0])].index, series, numbers)
            for series in _image_series(file)
            for numbers in _directories_by_page(series)
        ]
        for place, series, numbers in sorted(places, key=lambda entry: entry[0]):
            page = series.keyframe
            if page.photometric not in _PLAIN_COLOURS:
                yield place
                continue
            _check_series(series, len(numbers) * page.samplesperpixel, len(data), name)
            sides = page.axes.index("Y"), page.axes.index("X")
            parts = [_bands_last(_directory(series, int(n), data), sides) for n in numbers]
            yield _raster(np.dstack(parts), page, name)


def _directory(series: "TiffPageSeries", number: int, data: bytes) -> np.ndarray:
    if not series.is_truncated:
        return series.pages[number].asarray()
    # ImageJ may describe only the first page. The others then follow it, uncompressed.
    page = series.keyframe
    dtype = page.dtype.newbyteorder(page.parent.byteorder)
    start = series.dataoffset + number * page.nbytes
    return np.frombuffer(data, dtype, page.size, start).reshape(page.shape)


def _directories_by_page(series: "TiffPageSeries") -> np.ndarray:
    """Number the TIFF directories that make up each image, as one row for each image."""
    outer = series.shape[: series.ndim - series.keyframe.ndim]
    axes = [axis for axis in _page_axes(series) if axis < len(outer)]
    numbers = np.moveaxis(np.arange(math.prod(outer)).reshape(outer), axes, range(len(axes)))
    return numbers.reshape(math.prod(outer[axis] for axis in axes), -1)


def _check_series(series: "TiffPageSeries", bands: int, length: int, name: str) -> None:
    page, (row, column) = series.keyframe, _row_and_column_axes(series)
    # tifffile would fill the strips or tiles that a damaged file does not list with zeros.
    lacks_parts = not page.is_contiguous and len(page.dataoffsets) < math.prod(page.chunked)
    spans = zip(page.dataoffsets, page.databytecounts, strict=False)
    if lacks_parts or any(start + count > length for start, count in spans):
        raise DataError(f"{name} is a truncated TIFF. Replace it or leave it out.")
    _check_header((series.shape[row], series.shape[column], bands), series.dtype, name)


def _bands_last(pixels: np.ndarray, sides: tuple[int, int]) -> np.ndarray:
    pixels = np.moveaxis(pixels, sides, (0, 1))
    return pixels.reshape(*pixels.shape[:2], -1)


def _raster(pixels: np.ndarray, page: "TiffPage", name: str) -> Raster:
    _check_header(pixels.shape, pixels.dtype, name)
    pixels = _native(pixels * np.uint8(255) if pixels.dtype == bool else pixels)
    if page.photometric == _WHITE_IS_ZERO and pixels.dtype.kind == "u":
        pixels = ~pixels
    palette = (page.colormap.T >> 8).astype(np.uint8) if page.photometric == _PALETTE else None
    return Raster(
        pixels,
        int(page.tags.valueof(_ORIENTATION_TAG, 1)),
        _is_marked_as_alpha(page) and looks_like_alpha(pixels, page.is_geotiff),
        palette,
        _nodata(page),
        page.is_geotiff,
        _PREMULTIPLIED_ALPHA in page.extrasamples,
    )


def _is_marked_as_alpha(page: "TiffPage") -> bool:
    if not page.extrasamples:  # OpenCV writes its alpha without the tag
        return page.photometric == _RGB and page.samplesperpixel == 4
    return page.extrasamples in ((_PREMULTIPLIED_ALPHA,), (_STRAIGHT_ALPHA,))


def looks_like_alpha(pixels: np.ndarray, is_map: bool) -> bool:
    """Whether the last band looks like alpha. Many writers mark any fourth band as alpha."""
    if pixels.shape[2] not in (2, 4) or pixels.dtype not in (np.uint8, np.uint16):
        return False
    return transparency.is_mask(pixels[..., -1]) if is_map else transparency.ends_in_alpha(pixels)
