"""Draws predictions on their images."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from paddlekit.core.images import ImageSource, read_image
from paddlekit.viz.fonts import drawable_name, font_for

_WIDTH, _FONT_SIZE, _LINE_HEIGHT, _BACKGROUND = 256, 16, 24, 32


def displayable(source: ImageSource) -> np.ndarray:
    image = read_image(source)
    if image.dtype != np.uint8:
        image = cv2.normalize(image.astype(np.float32), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return np.ascontiguousarray(image)


def _caption(entry: dict[str, Any], width: int) -> np.ndarray:
    name = drawable_name(entry["category"], f"class {entry['category_id']}")
    strip = Image.new("RGB", (width, _LINE_HEIGHT), (_BACKGROUND,) * 3)
    pen = ImageDraw.Draw(strip)
    pen.text((4, 2), f"{entry['score']:.0%}", "white", font_for("0%", _FONT_SIZE))
    pen.text((52, 2), name, "white", font_for(name, _FONT_SIZE))
    return np.asarray(strip)


def draw_classification(source: ImageSource, result: Sequence[dict[str, Any]]) -> np.ndarray:
    """A BGR thumbnail with a line under it for each predicted class."""
    image = displayable(source)
    scale = _WIDTH / max(image.shape[:2])
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    thumbnail = _padded(cv2.resize(image, size, interpolation=cv2.INTER_AREA), _WIDTH, _WIDTH)
    return np.vstack([thumbnail, *(_caption(entry, _WIDTH) for entry in result)])


def _padded(image: np.ndarray, width: int, height: int) -> np.ndarray:
    canvas = np.full((height, width, 3), _BACKGROUND, np.uint8)
    top, left = (height - image.shape[0]) // 2, (width - image.shape[1]) // 2
    canvas[top : top + image.shape[0], left : left + image.shape[1]] = image
    return canvas


def grid(pictures: Sequence[np.ndarray], columns: int = 4) -> np.ndarray:
    height, width = np.max([picture.shape[:2] for picture in pictures], axis=0) + 4
    cells = [_padded(picture, width, height) for picture in pictures]
    columns = min(columns, len(cells))
    cells += [np.full_like(cells[0], _BACKGROUND)] * (-len(cells) % columns)
    return np.vstack([np.hstack(cells[i : i + columns]) for i in range(0, len(cells), columns)])
