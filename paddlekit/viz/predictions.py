"""Draws predictions on their images."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import (
    DecodeOptions,
    ImageSource,
    read_at_least,
    read_image,
    write_picture,
)
from paddlekit.io.imaging.transparency import without_fourth_channel
from paddlekit.runtime import logging
from paddlekit.viz.fonts import drawable_name, font_for

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
THUMBNAIL_SIDE = 256
_LEAST_FONT, _SIDE_IN_LETTERS, _BACKGROUND = 16, 24, 32
_DARKEST_PERCENT = 0.5  # of a deep image, shown as black; as many are shown as white


def displayable(source: ImageSource, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Read any image as 8-bit BGR, from its first three bands.

    If the upright image does not have a result's `shape`, its EXIF orientation is ignored, as it
    was for that result.
    """
    source = source[-1] if isinstance(source, tuple) else source
    image = read_image(source, DecodeOptions(None))
    if shape not in (None, image.shape[:2]):
        image = read_image(source, DecodeOptions(None, upright=False))
    if image.shape[2] == 4:
        image = without_fourth_channel(image)
    image = image[..., :3] if image.shape[2] >= 3 else image[..., :1].repeat(3, axis=2)
    if image.dtype == np.uint8:
        return np.ascontiguousarray(image)
    step = max(1, max(image.shape[:2]) // THUMBNAIL_SIDE)
    low, high = np.percentile(image[::step, ::step], [_DARKEST_PERCENT, 100 - _DARKEST_PERCENT])
    if image.dtype.kind == "f" and low >= 0 and 1 < high <= 255:  # a photo, as floats
        low, high = 0, 255
    scale = 255 / ((high - low) or 1)
    image = np.ascontiguousarray(image)
    return cv2.addWeighted(image, scale, image, 0, -low * scale, dtype=cv2.CV_8U)


def _caption(name: str, score: float, width: int) -> np.ndarray:
    size = max(_LEAST_FONT, width // _SIDE_IN_LETTERS)
    strip = Image.new("RGB", (width, size * 3 // 2), (_BACKGROUND,) * 3)
    pen = ImageDraw.Draw(strip)
    pen.text((size // 4, size // 8), f"{score:.0%}", "white", font_for("0%", size))
    pen.text((size * 13 // 4, size // 8), name, "white", font_for(name, size))
    return np.asarray(strip)


def draw_classes(
    source: ImageSource, scores: Mapping[int, float], names: Sequence[str], side: int | None = None
) -> np.ndarray:
    """Draw a square BGR thumbnail, with a caption under it for each class id in `scores`."""
    side = side or THUMBNAIL_SIDE
    lines = [_caption(drawable_name(names[n], f"class {n}"), s, side) for n, s in scores.items()]
    return np.vstack([_padded(thumbnail(source, side), side, side), *lines])


def scaled_size(image: np.ndarray, long_side: int | None) -> list[int]:
    """Return the [width, height] at which the image has that long side, or else its own size."""
    longest = max(image.shape[:2])
    return [max(1, round(side * (long_side or longest) / longest)) for side in image.shape[1::-1]]


def thumbnail(source: ImageSource, long_side: int) -> np.ndarray:
    source = source[-1] if isinstance(source, tuple) else source
    image = displayable(read_at_least(source, 2 * long_side))  # twice, for a sharp picture
    return cv2.resize(image, scaled_size(image, long_side), interpolation=cv2.INTER_AREA)


def colour_layout(source: ImageSource) -> np.ndarray:
    """Describe an image by the mean colours of an 8 by 8 grid, a cheap way to find similar ones."""
    cells = cv2.resize(displayable(source), (8, 8), interpolation=cv2.INTER_AREA)
    return cells.ravel().astype(np.float32) / 255


def _padded(image: np.ndarray, width: int, height: int) -> np.ndarray:
    canvas = np.full((height, width, 3), _BACKGROUND, np.uint8)
    top, left = (height - image.shape[0]) // 2, (width - image.shape[1]) // 2
    canvas[top : top + image.shape[0], left : left + image.shape[1]] = image
    return canvas


def save_picture(picture: np.ndarray, source: ImageSource, save_dir: PathLike) -> None:
    """Write `visualize_<name>`, as PaddleX's `visualize` functions do."""
    source = source[-1] if isinstance(source, tuple) else source
    name = Path(source if isinstance(source, str | os.PathLike) else f"{time.time_ns()}.jpg")
    ending = "" if name.suffix.lower() in PICTURE_SUFFIXES else ".jpg"
    target = Path(save_dir, f"visualize_{name.name}{ending}")
    write_picture(target, picture)
    logging.info(f"Drew {target}.")


def grid(pictures: Sequence[np.ndarray], columns: int = 4) -> np.ndarray:
    height, width = np.max([picture.shape[:2] for picture in pictures], axis=0) + 4
    cells = [_padded(picture, width, height) for picture in pictures]
    columns = min(columns, len(cells))
    cells += [np.full_like(cells[0], _BACKGROUND)] * (-len(cells) % columns)
    return np.vstack([np.hstack(cells[i : i + columns]) for i in range(0, len(cells), columns)])
