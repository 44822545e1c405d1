"""Draws a counting line and the totals so far."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw

from paddlekit.viz.fonts import drawable_name, font_for

_YELLOW, _SIDE_IN_LINES, _SIDE_IN_LETTERS, _LEAST_FONT = (0, 220, 255), 280, 40, 10


def draw_counts(picture: np.ndarray, line: np.ndarray | None, texts: Sequence[str]) -> np.ndarray:
    """Draw the totals and the counting line, with an arrow in the direction that counts as 'in'."""
    side = max(picture.shape[:2])
    if line is not None:
        (start, end), width = line, max(1, round(side / _SIDE_IN_LINES))
        middle, way = (start + end) / 2, (end - start)[::-1] * (-1, 1) / np.hypot(*(end - start))
        points = (
            np.rint([start, end, middle, middle + way * side / 20])
            .clip(-(2**20), 2**20)
            .astype(int)
            .tolist()
        )
        cv2.line(picture, *points[:2], _YELLOW, width)
        cv2.arrowedLine(picture, *points[2:], _YELLOW, width, tipLength=0.3)
    canvas, size = Image.fromarray(picture), max(_LEAST_FONT, side // _SIDE_IN_LETTERS)
    pen = ImageDraw.Draw(canvas)
    for row, text in enumerate(drawable_name(text, text.rpartition(": ")[2]) for text in texts):
        place, font = (4, 2 + row * size * 3 // 2), font_for(text, size)
        pen.text(place, text, "white", font, stroke_width=max(1, size // 8), stroke_fill="black")
    return np.array(canvas)
