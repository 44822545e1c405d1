"""Draws boxes on their image."""

import colorsys
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from paddlekit.core.images import ImageSource
from paddlekit.viz.fonts import drawable_name, font_for
from paddlekit.viz.predictions import displayable

_GOLDEN_RATIO = 0.618  # steps of hue that keep any number of classes apart


def _colour(number: int) -> tuple[int, ...]:
    rgb = colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.85, 1)
    return tuple(round(255 * value) for value in reversed(rgb))


def draw_detections(
    source: ImageSource,
    result: Sequence[dict[str, Any]],
    threshold: float,
    colours: Sequence[Sequence[int]] | None = None,
    long_side: int | None = None,
) -> np.ndarray:
    """A BGR picture, at the image's size or with that long side. `colours` are BGR, by class."""
    image = displayable(source)
    scale = 1.0 if long_side is None else long_side / max(image.shape[:2])
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    picture = Image.fromarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    pen, shown = ImageDraw.Draw(picture), [e for e in result if e["score"] >= threshold]
    for entry in sorted(shown, key=lambda entry: entry["score"]):
        number, (x, y, width, height) = entry["category_id"], np.multiply(entry["bbox"], scale)
        colour = _colour(number) if colours is None else tuple(map(int, colours[number]))
        font_size = int(np.clip(min(max(size) / 40, width / 4), 10, 48))
        corners = x, y, x + max(0, width - 1), y + max(0, height - 1)
        pen.rectangle(corners, outline=colour, width=max(1, font_size // 7))
        text = f"{drawable_name(entry['category'], f'class {number}')} {entry['score']:.2f}"
        font = font_for(text, font_size)
        _, _, text_width, text_height = pen.textbbox((0, 0), text, font)
        left, top = max(0, min(x, size[0] - text_width - 4)), max(0, y - text_height - 2)
        pen.rectangle((left, top, left + text_width + 3, top + text_height + 1), colour)
        is_light = np.dot(colour, (0.114, 0.587, 0.299)) > 128
        pen.text((left + 2, top), text, "black" if is_light else "white", font)
    return np.array(picture)
