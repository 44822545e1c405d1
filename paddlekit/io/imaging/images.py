"""The one decoder for training and prediction. Python opens the file and the codec gets bytes."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
from PIL import Image

from paddlekit.errors import DataError, UsageError
from paddlekit.io import atomic
from paddlekit.io.files import find_files, open_quickly
from paddlekit.io.imaging import gdal, headers, heif, rasters, transparency
from paddlekit.io.imaging.headers import JPEG, ORIENTATION_TAG
from paddlekit.io.imaging.rasters import MAX_PIXELS

_OneImage = str | os.PathLike[str] | bytes | bytearray | memoryview | np.ndarray | Image.Image
ImageSource = _OneImage | tuple[_OneImage, ...]
"""A tuple is several images of one place, whose channels are stacked."""

_FORMATS = "jpg jpeg jpe jfif png bmp webp tif tiff pbm pgm ppm pnm jp2 gif avif heic heif"
SUFFIXES = frozenset(f".{name}" for name in _FORMATS.split())
RASTER_SUFFIXES = frozenset({".tif", ".tiff", ".npy"})
MAX_FILE_BYTES = 2**31 - 1

# For each `band_order` in model.yml, the band counts at which a TIFF's first three are reversed.
BAND_ORDERS = {"usual": (3,), "opencv": (3, 4), "file": ()}

_COLOUR = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
_REDUCED = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4}
_REDUCED[2] = cv2.IMREAD_REDUCED_COLOR_2
_JPEG_HEADER_BYTES = 4096
_PHOTO_CHANNELS = (None, 1, 3)  # a model of any other number takes the alpha as a band


class SeveralPagesError(DataError):
    """A file holds several images, and one was asked for."""


class DecodeOptions(NamedTuple):
    """How an image is decoded.

    With `channels=None`, a photo gives 3 channels and a raster all that it has. That is meant for
    looking at a file that no model is about to take, so no file is refused for its pages: an
    animation gives its first frame, and a TIFF's pages follow each other as bands.
    """

    channels: int | None = 3
    upright: bool = True
    band_order: str = "usual"
    pair: tuple[str, ...] = ()  # the words for its two images, if the model takes a pair


def source_name(source: ImageSource) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, tuple):
        return " with ".join(map(source_name, source))
    if isinstance(source, Image.Image):
        return getattr(source, "filename", "") or "the PIL image"
    return "the image array" if isinstance(source, np.ndarray) else "the encoded image"


def only_images(paths: list[Path]) -> list[Path]:
    """Keep the paths that are images. Beside photos, .npy files are taken for cached features."""
    photos = [path for path in paths if path.suffix.lower() in SUFFIXES]
    if not any(str(path).lower().endswith(".npy") for path in paths):
        return sorted(photos, key=Path.as_posix)
    folders = {path.parent for path in photos}
    arrays = [p for p in paths if p.suffix.lower() == ".npy" and p.parent not in folders]
    return sorted([*photos, *arrays], key=Path.as_posix)


def find_images(folder: Path) -> list[Path]:
    return only_images(find_files(folder, {*SUFFIXES, ".npy"}))


def read_image(source: ImageSource, reading: DecodeOptions | int = 3) -> np.ndarray:
    """Decode an image to HWC pixels, at the depth that it was stored in.

    Three channels come as BGR, and any other number in the file's order. A number in place of
    `reading` stands for the default options with that many channels.
    """
    reading = reading if isinstance(reading, DecodeOptions) else DecodeOptions(reading)
    name = source_name(source)
    if isinstance(source, tuple):
        return _stacked(source, reading)
    if isinstance(source, np.ndarray):
        image, is_photo = _checked_array(source), True
    elif isinstance(source, Image.Image):
        image, is_photo = _from_pillow(source, name, reading), True
    else:
        image, is_photo = _decode(source, name, reading)
    return _finished(image, is_photo, reading, name)


def from_raster(raster: rasters.Raster, reading: DecodeOptions, name: str) -> np.ndarray:
    """Turn a TIFF's decoded pixels into the array that `read_image` gives for that file."""
    image = _from_tiff(raster, reading)
    return _finished(image, image.shape[2] == 3, reading, name)


def _finished(image: np.ndarray, is_photo: bool, reading: DecodeOptions, name: str) -> np.ndarray:
    if image.dtype not in (np.uint8, np.uint16):
        image = image.astype(np.float32, copy=False)
        if not np.isfinite(image).all():
            raise DataError(f"{name} holds NaN or infinite values. Replace them.")
    image = image.reshape(*image.shape[:2], -1)
    if reading.pair and reading.channels not in (None, image.shape[2]):
        raise DataError(
            "This model compares two images ({}, then {}), and ".format(*reading.pair)
            + f"{name} is only one. Give its partner too; in Python, a pair is a tuple."
        )
    return _with_channels(image, reading.channels or image.shape[2], is_photo, name)


def check_image(source: ImageSource, reading: DecodeOptions | int = 3) -> np.ndarray:
    """Raise DataError if the image can't be read, or return it (a JPEG in grey, at 1/8 size)."""
    channels = reading.channels if isinstance(reading, DecodeOptions) else reading
    if channels is None:
        refuse_pages(source)
    if isinstance(source, str | os.PathLike) and channels in (1, 3):
        data = read_bytes(source)
        if data.startswith(JPEG):
            return decode_photo(data, source_name(source), cv2.IMREAD_REDUCED_GRAYSCALE_8)
    return read_image(source, reading)


def refuse_pages(source: ImageSource) -> None:
    """Raise SeveralPagesError for a file of several images."""
    for part in source if isinstance(source, tuple) else [source]:
        if not isinstance(part, np.ndarray | Image.Image) and not is_jpeg(part):
            _refuse_pages(read_bytes(part), source_name(part), 3)


def _refuse_pages(data: bytes, name: str, channels: int) -> None:
    as_bands = ""
    if rasters.is_tiff(data):
        pages, bands = rasters.tiff_stack(data, name)
        # Whoever builds a model for exactly so many bands has said what the pages are.
        if pages == 1 or (channels == bands and channels not in _PHOTO_CHANNELS):
            return
        held = f"{pages} pages"
        as_bands = " If they are the bands of one image, save them as one page"
        as_bands += "." if bands == 3 else f", or build the model with input_channel={bands}."
    elif headers.photo_header(data).is_animated:
        held = "several frames"
    else:
        return
    raise SeveralPagesError(
        f"{name} holds {held}, and one image is needed here. Save each as a file of its own; "
        f"`paddlekit predict` and `paddlekit.predict` give a result for each.{as_bands}"
    )


def _start_of(path: str | os.PathLike[str], length: int) -> bytes:
    with contextlib.suppress(OSError, ValueError), open_quickly(path) as file:
        return file.read(length)
    return b""


def is_jpeg(source: ImageSource) -> bool:
    """Whether `source` is the path of a JPEG, going by the file's first bytes."""
    return isinstance(source, str | os.PathLike) and _start_of(source, len(JPEG)) == JPEG


def reduced_jpeg(
    path: str, reading: DecodeOptions, long_side: int
) -> tuple[np.ndarray, tuple[int, int]] | None:
    """Decode a JPEG at the smallest scale that keeps `long_side`, and give its full size too.

    The result is None for any other file, and for a JPEG that is too small to gain by this.
    """
    if reading.channels != 3 or not path.lower().endswith((".jpg", ".jpeg")):
        return None
    if gdal.has_sidecar(path, gdal.MASK):  # which fits only the whole image
        return None
    size, orientation = size_and_orientation(path)
    flag = next((f for times, f in _REDUCED.items() if max(size) >= times * long_side), None)
    if flag is None or not (data := read_bytes(path)).startswith(JPEG):
        return None
    if not reading.upright:
        flag, size = flag | cv2.IMREAD_IGNORE_ORIENTATION, size[::-1] if orientation > 4 else size
    return decode_photo(data, path, flag), size


def read_at_least(source: ImageSource, long_side: int, channels: int | None = None) -> np.ndarray:
    """Read an image as `read_image` does, but decode a large JPEG at a fraction of its size."""
    if isinstance(source, str | os.PathLike) and channels in (None, 3):
        reduced = reduced_jpeg(os.fspath(source), DecodeOptions(3), long_side)
        if reduced is not None:
            return reduced[0]
    return read_image(source, DecodeOptions(channels))


def size_and_orientation(path: str | Path) -> tuple[tuple[int, int], int]:
    """The (width, height) that `read_image` gives, and the EXIF orientation that it applies."""
    # Pillow would take longer to open a small JPEG than OpenCV takes to decode it.
    if size := headers.plain_jpeg_size(_start_of(path, _JPEG_HEADER_BYTES)):
        return size, 1
    path, orientation = Path(path), 1
    with headers.quietly():
        if path.suffix.lower() in RASTER_SUFFIXES:
            data = read_bytes(path)
            raster = rasters.read_tiff(data, str(path)) if rasters.is_tiff(data) else None
            if raster is not None:
                upright = turned_upright(raster.pixels, raster.orientation)
                return (upright.shape[1], upright.shape[0]), raster.orientation
        if path.suffix.lower() in (".heic", ".heif") and headers.is_heic(data := read_bytes(path)):
            return heif.heic_size(data, str(path)), 1
        with Image.open(path) as header:
            if header.format != "PNG" or "exif" in header.info:  # else it would decode the file
                orientation = header.getexif().get(ORIENTATION_TAG, 1)
            if orientation == 1:
                return header.size, 1
    height, width = read_image(path, DecodeOptions(None)).shape[:2]
    return (width, height), orientation if orientation in range(1, 9) else 1


def turned_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turn and flip stored pixels as a viewer does for this EXIF orientation."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    axes = [axis for axis, when in ((0, (3, 4, 7, 8)), (1, (2, 3, 6, 7))) if orientation in when]
    return np.flip(pixels, tuple(axes))


def encoded(image: np.ndarray, path: Path) -> bytes:
    """Encode an image in the format that `path`'s suffix names, or raise UsageError."""
    is_whole = False
    with contextlib.suppress(cv2.error):
        is_whole, content = cv2.imencode(path.suffix, image)
    if not is_whole:
        raise UsageError(
            f"{path} can't hold an image of {image.shape[1]}x{image.shape[0]} in that format. "
            "Save it as .png or .tif."
        )
    return content.tobytes()


def write_image(path: Path, image: np.ndarray) -> None:
    atomic.write_file(path, encoded(image, path))


def write_picture(path: Path, image: np.ndarray) -> None:
    """Write an image for a person to look at. If a viewer holds the old one, only warn."""
    atomic.write_unless_held(path, encoded(image, path))


def _stacked(sources: tuple[_OneImage, ...], reading: DecodeOptions) -> np.ndarray:
    name, total = source_name(sources), reading.channels
    if reading.pair and len(sources) != len(reading.pair):
        raise DataError(f"This model compares two images, and {name or 'the tuple'} is no pair.")
    if not sources or (total and total % len(sources)):
        raise DataError(
            f"{name} can't be stacked into {total} channels. Build the model with an "
            "input_channel that counts the channels of all of them."
        )
    each = reading._replace(channels=total and total // len(sources), pair=())
    images = [read_image(source, each) for source in sources]
    if len({image.shape[:2] for image in images}) > 1:
        sides = " and ".join("{1}x{0}".format(*image.shape) for image in images)
        raise DataError(
            f"{name} can't be stacked: their sizes are {sides}. Crop or resize them to one size "
            "that shows the same area."
        )
    if len({(image.shape, image.dtype) for image in images}) > 1:
        found = " and ".join(f"{image.shape} {image.dtype}" for image in images)
        raise DataError(f"{name} can't be stacked: they are {found}. Make them alike.")
    return np.concatenate(images, axis=2)


def _checked_array(image: np.ndarray) -> np.ndarray:
    if image.ndim not in (2, 3) or image.size == 0 or image.dtype.kind not in "uif":
        raise DataError(
            f"An image array must hold numbers as (height, width, channels), not {image.dtype} "
            f"with shape {image.shape}. Pass an encoded file as bytes, and a batch as a list."
        )
    return image


def _from_pillow(image: Image.Image, name: str, reading: DecodeOptions) -> np.ndarray:
    """Convert a PIL image to the pixels that reading its file would give."""
    try:
        if image.mode.startswith(("I", "F")):  # 16 or 32 bits of grey, which `convert` would clip
            pixels = np.asarray(image, np.uint16 if "16" in image.mode else np.float32)
        elif reading.channels == 4 or image.has_transparency_data:
            pixels = cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
            pixels = pixels if reading.channels == 4 else transparency.composited(pixels)
        else:
            pixels = np.asarray(image.convert("RGB"))[..., ::-1]
        orientation = image.getexif().get(ORIENTATION_TAG, 1) if reading.upright else 1
    except (OSError, ValueError) as error:  # Pillow reads a file only now
        raise DataError(f"{name} can't be read: {error}. Replace it or leave it out.") from error
    return np.array(turned_upright(_checked_array(pixels), orientation), order="C")


def _with_channels(image: np.ndarray, channels: int, is_photo: bool, name: str) -> np.ndarray:
    """Fit an image to `channels`. A photo may lose its alpha or colour, but a raster no band."""
    found = image.shape[2]
    if found == channels:
        return image
    if found == 4 and is_photo and channels in _PHOTO_CHANNELS:
        return _with_channels(transparency.without_fourth_channel(image), channels, True, name)
    if channels == 3 and found == 1:
        return np.repeat(image, 3, axis=2)
    if channels == 1 and found == 3 and is_photo:
        return cv2.cvtColor(np.ascontiguousarray(image), cv2.COLOR_BGR2GRAY)[..., None]
    raise DataError(
        f"{name} has {found} channels, as shape {image.shape}, but the model takes {channels}. "
        f"Give (height, width, {channels}), or build the model with input_channel={found}."
    )


def _decode(source: ImageSource, name: str, reading: DecodeOptions) -> tuple[np.ndarray, bool]:
    """Decode a file or bytes. The flag is true for a photo, and false for a raster's bands."""
    data = read_bytes(source)
    source = source if isinstance(source, str | os.PathLike) else data
    if rasters.is_npy(data):
        return rasters.read_npy(data, name, reading.channels).pixels, False
    if rasters.is_tiff(data):
        if reading.channels:
            _refuse_pages(data, name, reading.channels)
        if (raster := rasters.read_tiff(data, name)) is not None:
            image = _from_tiff(gdal.masked(raster, source, name), reading)
            return image, image.shape[2] == 3
    if headers.is_heic(data):
        return _as_photo(heif.read_heic(data, name), reading), True
    image = _from_photo(data, name, reading)
    if gdal.has_sidecar(source, gdal.MASK):
        photo = rasters.Raster(image, headers.exif_orientation(data))
        image = gdal.masked(photo, source, name).pixels
    return image, True


def _from_photo(data: bytes, name: str, reading: DecodeOptions) -> np.ndarray:
    header = headers.photo_header(data)
    if header.is_animated and reading.channels:
        _refuse_pages(data, name, reading.channels)
    # Not every build of OpenCV reads GIF and AVIF, and none turns an AVIF upright.
    if header.is_animated or data.startswith(headers.GIF) or headers.AVIF.match(data):
        with opened_by_pillow(data, name) as first_frame:
            return _from_pillow(first_frame, name, reading)
    if reading.channels not in _PHOTO_CHANNELS:
        return decode_photo(data, name, cv2.IMREAD_UNCHANGED)
    if not header.has_alpha:
        turning = 0 if reading.upright else cv2.IMREAD_IGNORE_ORIENTATION
        return decode_photo(data, name, _COLOUR | turning)
    orientation = headers.exif_orientation(data) if reading.upright else 1
    image = decode_photo(data, name, cv2.IMREAD_UNCHANGED)
    if header.clear_grey is not None and image.ndim == 2:
        opaque = image.dtype.type(np.iinfo(image.dtype).max)
        image = np.dstack([image, (image != header.clear_grey) * opaque])
    return np.ascontiguousarray(turned_upright(_as_photo(image, reading), orientation))


def _as_photo(pixels: np.ndarray, reading: DecodeOptions) -> np.ndarray:
    """Convert grey or BGR, with or without alpha, to BGR, unless the model takes other bands."""
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if reading.channels not in _PHOTO_CHANNELS:
        return pixels
    if pixels.shape[2] in (2, 4):
        pixels = transparency.composited(pixels)
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


@contextlib.contextmanager
def opened_by_pillow(data: bytes, name: str) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(data)) as image:
            yield image
    except DataError:
        raise
    except Exception as error:  # Pillow's errors share no narrower base
        raise DataError(f"{name} is damaged ({error}). Replace it or leave it out.") from error


def _from_tiff(raster: rasters.Raster, reading: DecodeOptions) -> np.ndarray:
    image = raster.pixels
    if raster.nodata and image.dtype != np.uint8:  # NaN or -9999 would swamp its neighbours
        image = np.where(raster.is_nodata(), image.dtype.type(0), image)
    image = turned_upright(image, raster.orientation if reading.upright else 1)
    if raster.palette is not None and image.shape[2] == 1:
        image = raster.palette[image[..., 0]]
    if raster.has_alpha and reading.channels != image.shape[2]:
        image = _without_alpha(image, raster)
    if image.shape[2] in BAND_ORDERS[reading.band_order]:
        return image[..., ::-1] if image.shape[2] == 3 else image[..., [2, 1, 0, 3]]
    return image


def _without_alpha(image: np.ndarray, raster: rasters.Raster) -> np.ndarray:
    if raster.on_black is None and transparency.is_padding(image):
        return image[..., :-1]
    if raster.is_map:  # where it has no data it is 0, as with a nodata value
        return image[..., :-1] * (image[..., -1:] > 0)
    return transparency.composited(image, raster.on_black, raster.is_premultiplied)


def read_bytes(source: ImageSource) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            f"An image is a path, bytes, a BGR array or a PIL image, not a {type(source).__name__}."
        )
    try:
        with open_quickly(source) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                limit = "the limit of 2 GiB for an image"
                raise DataError(f"{Path(source)} is over {limit}. Cut it into tiles.")
            return file.read()
    except (OSError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        reason = getattr(error, "strerror", error)
        message = f"Can't read the image {Path(source)}: {reason}. Check the path."
        raise DataError(message) from error


def decode_photo(data: bytes, name: str, flags: int) -> np.ndarray:
    """Decode with OpenCV, which checks MAX_PIXELS against the header before it allocates."""
    if not data:
        raise DataError(f"{name} is empty. Replace it or leave it out.")
    if data.startswith(JPEG) and _jpeg_is_cut_short(data):  # the rest would be filled with grey
        raise DataError(f"{name} is a truncated JPEG. Replace it or leave it out.")
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        raise DataError(
            f"{name} is damaged, or over the limit of {MAX_PIXELS:,} pixels. Replace or shrink it."
        ) from error
    if image is None:
        raise DataError(
            f"{name} is damaged or not an image that we read. Save it as JPEG, PNG or TIFF."
        )
    return image


def _jpeg_is_cut_short(data: bytes) -> bool:
    # Skip the header's segments: an EXIF thumbnail has an end marker of its own.
    return data.rfind(b"\xff\xd9", headers.jpeg_segments(data)[1]) < 0


def stated_shape(data: bytes) -> tuple[int, ...] | None:
    """The sides, and any bands, that a file's header states. Nothing is decoded."""
    with headers.quietly():
        if rasters.is_npy(data) or rasters.is_tiff(data):
            return rasters.stated_shape(data)
        if headers.is_heic(data):
            return heif.heic_size(data, "the encoded image")
        try:
            return Image.open(io.BytesIO(data)).size
        except Image.DecompressionBombError:
            return MAX_PIXELS, MAX_PIXELS
    return None


def own_path(image: Any) -> Path:
    """Return an image's path. A pair goes by its second, as many may share one reference."""
    own = image[-1] if isinstance(image, tuple) else image
    return own if isinstance(own, Path) else Path(own)


def as_text(image: Any) -> str | tuple[str, ...]:
    """Spell the path of an image, or the paths of a pair, as a dataset's `file_list` has them."""
    return tuple(map(str, image)) if isinstance(image, tuple) else str(image)


def own_copy(source: ImageSource) -> ImageSource:
    """Copy an image that is in memory, since the caller may go on to reuse or close it."""
    if isinstance(source, tuple):
        return cast(ImageSource, tuple(map(own_copy, source)))
    if isinstance(source, np.ndarray):
        return source.copy()
    if isinstance(source, Image.Image):
        with contextlib.suppress(OSError, ValueError):  # reading it names the fault
            return source.copy()
    return bytes(source) if isinstance(source, bytearray | memoryview) else source
