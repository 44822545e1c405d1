"""Mask files as they are stored, and label maps as palette PNGs."""

import io
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, PngImagePlugin

from paddlekit.errors import DataError
from paddlekit.io import atomic
from paddlekit.io.imaging import rasters
from paddlekit.io.imaging.images import ImageSource, decode_photo, read_bytes, source_name
from paddlekit.structures.sample import IGNORE_LABEL

_PNG, _PNG_COLOUR_TYPE, _PNG_PALETTE = b"\x89PNG", slice(25, 26), b"\x03"
GREY_STEP = 0x010101  # a packed colour is a multiple of this if it is grey


def packed(colours: ArrayLike) -> np.ndarray:
    """Pack each row of red, green and blue into one number, 0xRRGGBB."""
    red, green, blue = np.moveaxis(np.asarray(colours, np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def _voc_colours() -> np.ndarray:
    """Pascal VOC deals each id's bits to red, green and blue in turn, from their top bit down."""
    bits = (np.arange(256)[:, None] >> np.arange(9) & 1).reshape(256, 3, 3)
    return (bits << np.array([7, 6, 5])[:, None]).sum(axis=1).astype(np.uint8)


VOC_COLOURS = _voc_colours()


class MaskFile(NamedTuple):
    """A mask as it is stored. Its `codes` are grey levels, palette indices or packed colours."""

    codes: np.ndarray
    is_coloured: bool = False
    palette: np.ndarray | None = None  # packed
    nodata: int | None = None  # the code that a GeoTIFF declares so


def read_mask_file(source: ImageSource) -> MaskFile:
    data, name = read_bytes(source), source_name(source)
    raster = rasters.read_tiff(data, name) if rasters.is_tiff(data) else None
    if rasters.is_npy(data):
        raster = rasters.read_npy(data, name)
    elif raster is None:
        raster = _paletted(data, name)
    if raster is None:
        pixels = decode_photo(data, name, cv2.IMREAD_UNCHANGED)
        pixels = pixels.reshape(*pixels.shape[:2], -1)
        raster = rasters.Raster(pixels[..., 2::-1] if pixels.shape[2] > 2 else pixels[..., :1])
        if pixels.shape[2] == 4 and (pixels[..., 3] != pixels[0, 0, 3]).any():
            raster = rasters.Raster(_painted_layer(pixels))
    return _as_codes(raster, name)


def _painted_layer(pixels: np.ndarray) -> np.ndarray:
    """Take the visible part of a BGRA mask, since what is transparent can't be a label."""
    if not pixels[..., :3].any():
        return pixels[..., 3:]
    return pixels[..., 2::-1] * (pixels[..., 3:] > 0)


def _paletted(data: bytes, name: str) -> rasters.Raster | None:
    """Read a paletted image's indices with Pillow, since OpenCV would give only their colours."""
    is_png = data.startswith(_PNG) and data[_PNG_COLOUR_TYPE] == _PNG_PALETTE
    if not is_png and not data.startswith((b"GIF8", b"BM")):
        return None
    try:
        # Image.open has a limit of its own, far below ours.
        image = (PngImagePlugin.PngImageFile if is_png else Image.open)(io.BytesIO(data))
        if image.mode != "P" or image.width * image.height > rasters.MAX_PIXELS:
            return None
        palette = np.resize(np.array(image.getpalette() or [0], np.uint8), (256, 3))
        return rasters.Raster(np.asarray(image)[..., None], palette=palette)
    except Exception as error:  # Pillow's errors share no narrower base
        raise DataError(f"{name} is damaged ({error}). Replace it or leave it out.") from error


def _as_codes(raster: rasters.Raster, name: str) -> MaskFile:
    pixels = raster.pixels[..., :-1] if raster.has_alpha else raster.pixels
    nodata = raster.nodata
    if pixels.dtype.kind == "f":
        if nodata is not None and not 0 <= nodata <= IGNORE_LABEL:
            pixels, nodata = np.where(raster.is_nodata(), -1, pixels), -1
        if not (np.abs(pixels) < 2**31).all() or (pixels % 1).any():
            raise DataError(f"The mask {name} holds fractions or NaN. Store whole class ids.")
        pixels = pixels.astype(np.int32)
    first = pixels[..., 0]
    if pixels.shape[2] == 1 or (pixels == pixels[..., :1]).all():
        palette = None if raster.palette is None else packed(raster.palette)
        return MaskFile(
            first, False, palette, int(nodata) if nodata is not None and nodata % 1 == 0 else None
        )
    if pixels.shape[2] != 3 or pixels.dtype != np.uint8:
        raise DataError(
            f"The mask {name} has {pixels.shape[2]} channels of {pixels.dtype}. Store one channel "
            "of class ids, or 8-bit colours."
        )
    return MaskFile(packed(pixels), is_coloured=True)


def write_label_map(path: Path, label_map: np.ndarray) -> None:
    atomic.write_file(path, palette_png(label_map))


def palette_png(label_map: np.ndarray) -> bytes:
    """Encode a label map as a PNG whose values are the class ids, in Pascal VOC's palette."""
    image, content = Image.fromarray(np.asarray(label_map, np.uint8)), io.BytesIO()
    image.putpalette(VOC_COLOURS.tobytes())
    image.save(content, "PNG")
    return content.getvalue()


def class_pixels(label_map: np.ndarray) -> np.ndarray:
    """Count the pixels of each value, in strips: `bincount` copies its input at 8 bytes a pixel."""
    rows = max(1, 2**20 // label_map.shape[1])
    parts = (label_map[top : top + rows].ravel() for top in range(0, len(label_map), rows))
    return np.sum([np.bincount(part, minlength=IGNORE_LABEL + 1) for part in parts], axis=0)
