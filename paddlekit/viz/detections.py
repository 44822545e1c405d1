"""Draws objects on their image: their boxes and classes, and whatever their fields draw."""

import colorsys
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw

from paddlekit.io.imaging.images import ImageSource
from paddlekit.structures.boxes import affine, to_xywh
from paddlekit.structures.sample import UPRIGHT, Instances
from paddlekit.viz.fonts import drawable_name, font_for
from paddlekit.viz.predictions import displayable, scaled_size

_GOLDEN_RATIO = 0.618  # steps of hue that keep any number of classes apart
_LEAST_FONT, _SIDE_IN_LETTERS, _SIDE_IN_LINES = 10, 32, 280
_LARGEST_KEPT_FONT = 32  # larger captions would fill the memory


class Mark(NamedTuple):
    """How an object is drawn. `stand_in` is written if no font has the letters of its `name`."""

    colour: tuple[int, ...]
    name: str = ""
    stand_in: str = ""
    suffix: str = ""


def class_colour(number: int) -> tuple[int, ...]:
    rgb = colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.85, 1)
    return tuple(round(255 * value) for value in reversed(rgb))


def draw_objects(
    source: ImageSource,
    objects: Instances,
    names: Sequence[str] | Mapping[int, str],
    colours: Sequence[Sequence[int]] | None = None,
    long_side: int | None = None,
    track_ids: np.ndarray | None = None,
) -> np.ndarray:
    """Draw objects on a BGR copy of their image. `colours` has a BGR colour for each class."""
    order = np.argsort(objects.confidence, kind="stable")  # the best are drawn on top
    shown = objects[order]
    captions = [field.captions(values) for field, values in shown.fields.items()]
    if track_ids is not None:
        captions = [[f" #{number}" for number in track_ids[order]]]
    marks = [
        Mark(
            class_colour(n) if colours is None else tuple(map(int, colours[n])),
            names[n],
            f"class {n}",
            "".join(texts[row] for texts in captions),
        )
        for row, n in enumerate(shown.classes.tolist())
    ]
    return draw_marks(source, shown, marks, long_side)


def draw_marks(
    source: ImageSource, objects: Instances, marks: Sequence[Mark], long_side: int | None = None
) -> np.ndarray:
    """Draw each object in turn with its own mark. Lines and letters grow with the picture."""
    image = displayable(source)
    scale = 1.0 if long_side is None else long_side / max(image.shape[:2])
    size = scaled_size(image, long_side)
    canvas = cv2.resize(
        image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    )
    to_canvas = affine(size[0] / image.shape[1], size[1] / image.shape[0])
    for field, values in objects.fields.items():
        field.draw(canvas, field.moved(values, to_canvas), [mark.colour for mark in marks])
    outlines, geometry = objects.outlines()
    line = max(1, round(max(size) / _SIDE_IN_LINES))
    # A picture that was sized for a page or a notebook may be shown on a phone.
    least = max(_LEAST_FONT, max(size) / (_SIDE_IN_LETTERS if long_side else 2 * _SIDE_IN_LETTERS))
    most = max(least, max(size) / _SIDE_IN_LETTERS)
    for row, (x, y, width, height) in enumerate((to_xywh(objects.boxes) * scale).tolist()):
        mark = marks[row]
        if geometry is UPRIGHT:
            x1, y1, x2, y2 = map(int, (x, y, x + max(0, width - 1), y + max(0, height - 1)))
            for n in range(min(line, (x2 - x1) // 2 + 1, (y2 - y1) // 2 + 1)):  # inwards
                cv2.rectangle(canvas, (x1 + n, y1 + n), (x2 - n, y2 - n), mark.colour)
        else:
            ring = (outlines[row] * scale - 0.5).astype(np.int32)
            cv2.polylines(canvas, [ring], True, mark.colour, line)
        if not mark.name:
            continue
        text = drawable_name(mark.name, mark.stand_in) + mark.suffix
        letters = int(min(max(width / 4, least), most))
        render = _kept_caption if letters <= _LARGEST_KEPT_FONT else _caption
        caption = render(text, letters, mark.colour)
        left = int(max(0, min(x, size[0] - caption.shape[1])))
        top = int(max(0, y - len(caption)))
        window = canvas[top : top + len(caption), left : left + caption.shape[1]]
        window[:] = caption[: len(window), : window.shape[1]]
    return canvas


def _caption(text: str, letters: int, colour: tuple[int, ...]) -> np.ndarray:
    """Write `text` on a ground of `colour`, in letters of that size."""
    font = font_for(text, letters)
    _, _, width, height = ImageDraw.Draw(Image.new("RGB", (1, 1))).textbbox((0, 0), text, font)
    picture = Image.new("RGB", (int(width) + 4, int(height) + 2), colour)
    is_light = np.dot(colour, (0.114, 0.587, 0.299)) > 128
    ImageDraw.Draw(picture).text((2, 0), text, "black" if is_light else "white", font)
    return np.asarray(picture)


# Rendering its letters costs far more than all else that is drawn for an object.
_kept_caption = functools.lru_cache(1024)(_caption)
