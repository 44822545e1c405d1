"""Shows how many objects there are: by class in a legend, and as they cross a line."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw

from paddlekit.viz.colours import class_colour
from paddlekit.viz.fonts import drawable_name, font_for
from paddlekit.viz.legends import MOST_LISTED_IN_FULL, Entry, Legend

_YELLOW, _SIDE_IN_LINES, _SIDE_IN_LETTERS, _LEAST_FONT = (0, 220, 255), 280, 40, 10


def counts_legend(
    class_ids: np.ndarray,
    names: Mapping[int, str],
    totals: Mapping[str, str] | None = None,
    widest: str | None = None,
) -> Legend:
    """Each class's colour and its number of objects, followed by any `totals` under its name.

    With `widest`, an example of the longest such text, the legend has one size for any objects.
    """
    counts, entries = np.bincount(class_ids, minlength=max(names) + 1).tolist(), []
    for n, name in names.items():
        total = (totals or {}).get(name)
        if counts[n] or total or len(names) <= MOST_LISTED_IN_FULL:
            amount = f"{counts[n]:,} now, {total}" if total else f"{counts[n]:,}"
            entries.append(Entry(class_colour(n), name, amount, f"class {n}", counts[n] > 0))
    heading = f"{len(class_ids):,} found"
    if widest is None:
        return Legend(entries, heading)
    if len(entries) > MOST_LISTED_IN_FULL:
        heading += f", of {len(entries)} classes; {MOST_LISTED_IN_FULL} are listed"
        entries = sorted(entries, key=lambda entry: not entry.is_present)[:MOST_LISTED_IN_FULL]
    longest = sorted(names.items(), key=lambda item: len(item[1]))[-MOST_LISTED_IN_FULL:]
    return Legend(entries, heading, [Entry((), own, widest, f"class {n}") for n, own in longest])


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
    if not texts:
        return picture
    canvas, size = Image.fromarray(picture), max(_LEAST_FONT, side // _SIDE_IN_LETTERS)
    pen = ImageDraw.Draw(canvas)
    for row, text in enumerate(drawable_name(text, text.rpartition(": ")[2]) for text in texts):
        place, font = (4, 2 + row * size * 3 // 2), font_for(text, size)
        pen.text(place, text, "white", font, stroke_width=max(1, size // 8), stroke_fill="black")
    return np.array(canvas)
