"""Draws objects on their image: their boxes and classes, and whatever their fields draw."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from paddlekit.io.imaging.images import ImageSource
from paddlekit.structures.boxes import affine
from paddlekit.structures.sample import UPRIGHT, Instances
from paddlekit.viz.captions import Caption, write_captions
from paddlekit.viz.colours import class_colour
from paddlekit.viz.fonts import drawable_name
from paddlekit.viz.predictions import displayable, scaled_size

_SIDE_IN_LINES, _OBJECT_IN_LINES = 280, 20  # a small object has a thinner line than the picture's
_SMALL_IN_LINES = 8  # an object under this many lines across is outlined from outside
_SIDE_IN_SPECKS = 50  # an object under this share of the picture's side gets a ring
_MOST_IN_RINGS = 0.1  # of the picture. More rings would hide what they point at.


class Mark(NamedTuple):
    """How an object is drawn. `stand_in` is written if no font has the letters of its `name`."""

    colour: tuple[int, ...]
    name: str = ""
    stand_in: str = ""
    suffix: str = ""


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
    """Draw each object in turn with its own mark. Lines and letters grow with the picture.

    Where room is short, rings and captions go to the rarest colours, and then to the last marks.
    """
    image = displayable(source)
    scale = 1.0 if long_side is None else long_side / max(image.shape[:2])
    size = scaled_size(image, long_side)
    canvas = cv2.resize(
        image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    )
    to_canvas = affine(size[0] / image.shape[1], size[1] / image.shape[0])
    for field, values in objects.fields.items():
        field.draw(canvas, field.moved(values, to_canvas), [mark.colour for mark in marks])
    (outlines, geometry), colours = objects.outlines(), [mark.colour for mark in marks]
    line = max(1 + (max(size) > _SIDE_IN_LINES), round(max(size) / _SIDE_IN_LINES))
    counts = collections.Counter(colours)
    boxes = np.nan_to_num(objects.boxes * scale).clip(-max(size), 2 * max(size)).astype(int)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1)
    rows = sorted(range(len(marks)), key=lambda row: (counts[colours[row]], -row))
    rings = _draw_rings(canvas, boxes, rows, colours, line)
    for row, colour in enumerate(colours):
        if geometry is UPRIGHT:
            boxes[row] = _draw_box(canvas, boxes[row], colour, line)
        else:
            boxes[row] = _draw_polygon(canvas, outlines[row] * scale, colour, line)
    for row, ring in rings.items():
        boxes[row] = ring
    captions = (
        Caption(row, drawable_name(mark.name, mark.stand_in), mark.suffix, mark.colour)
        for row in rows
        if (mark := marks[row]).name
    )
    write_captions(canvas, boxes, captions, long_side is not None)
    return canvas


def _outline_of(across: float, line: int) -> tuple[int, int]:
    """The width of the line around an object of that breadth, and how far it lies outside."""
    width = int(np.clip(across / _OBJECT_IN_LINES, max(min(line, 2), line // 3), line))
    return width, width if across < _SMALL_IN_LINES * line else 0


def _draw_box(canvas: np.ndarray, box: np.ndarray, colour: Sequence[int], line: int) -> list[int]:
    """Draw an upright box, and return the box around what was drawn."""
    x1, y1, x2, y2 = box.tolist()
    width, reach = _outline_of(min(x2 - x1, y2 - y1), line)
    for n in range(-reach, width - reach):
        cv2.rectangle(canvas, (x1 + n, y1 + n), (x2 - 1 - n, y2 - 1 - n), colour)
    return [x1 - reach, y1 - reach, x2 + reach, y2 + reach]


def _draw_polygon(
    canvas: np.ndarray, corners: np.ndarray, colour: Sequence[int], line: int
) -> list[int]:
    """Draw a rotated box, and return the upright box around what was drawn."""
    edges = corners - np.roll(corners, 1, axis=0)
    lengths = np.hypot(*edges.T)
    width, reach = _outline_of(lengths.min(), line)
    ways = edges / lengths.clip(1e-6)[:, None]
    outwards = ways - np.roll(ways, -1, axis=0)
    ring = np.rint(corners + outwards * (reach + 1 if reach else 0) / 2 - 0.5).astype(np.int32)
    cv2.polylines(canvas, [ring], True, colour, width)
    return [*(ring.min(axis=0) - width // 2), *(ring.max(axis=0) + width // 2 + 1)]


def _draw_rings(
    canvas: np.ndarray,
    boxes: np.ndarray,
    rows: Sequence[int],
    colours: Sequence[Sequence[int]],
    line: int,
) -> dict[int, list[int]]:
    """Ring the objects that are too small to find in the whole picture. Return each ring's box.

    A colour's objects get rings all together or not at all, so that none seems to matter more.
    """
    speck = max(canvas.shape[:2]) // _SIDE_IN_SPECKS
    radius = max(speck, 5 * line)
    is_speck = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) < speck
    specks = collections.defaultdict(list)
    for row in rows:
        if is_speck[row]:
            specks[colours[row]].append(row)
    room = _MOST_IN_RINGS * canvas.shape[0] * canvas.shape[1] / (np.pi * radius**2)
    ringed: list[int] = []
    for own in specks.values():
        if len(ringed) + len(own) <= room:
            ringed += own
    if not ringed:
        return {}
    # A ring passes behind its small neighbours, whose pixels are put back afterwards.
    windows = [np.s_[y1:y2, x1:x2] for x1, y1, x2, y2 in boxes[is_speck].clip(0).tolist()]
    kept, rings = [canvas[window].copy() for window in windows], {}
    for row in ringed:
        x, y = ((boxes[row, :2] + boxes[row, 2:]) // 2).tolist()
        cv2.circle(canvas, (x, y), radius, (0, 0, 0), line + 2 * max(1, line // 6), cv2.LINE_AA)
        cv2.circle(canvas, (x, y), radius, colours[row], line, cv2.LINE_AA)
        rings[row] = [x - radius, y - radius, x + radius, y + radius]
    for window, pixels in zip(windows, kept, strict=True):
        canvas[window] = pixels
    return rings
