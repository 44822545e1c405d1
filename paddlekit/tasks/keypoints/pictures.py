"""Draws predicted points beside their labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.structures.boxes import affine
from paddlekit.structures.sample import Instances
from paddlekit.tasks.keypoints.field import draw_dot, draw_line
from paddlekit.viz import zoom
from paddlekit.viz.captions import Caption, write_captions
from paddlekit.viz.detections import Mark
from paddlekit.viz.fonts import drawable_name
from paddlekit.viz.pages import FALSE_ALARM, HIT, IGNORED, MISS, PICTURE_SIDE

LEGEND = (
    HIT,
    MISS._replace(name="missed, or a misplaced point's label"),
    FALSE_ALARM._replace(name="false alarm, or a misplaced point"),
    IGNORED,
)
_RADIUS = 3
_LEAST_WINDOW, _WINDOW_IN_OBJECTS = 96, 1.4


class Paired(NamedTuple):
    """An object's labelled and predicted [points, 3], and which of the latter are too far off."""

    true: np.ndarray
    found: np.ndarray
    is_wrong: np.ndarray


def _draw_pairs(
    canvas: np.ndarray, pairs: Sequence[Paired], names: Sequence[str], matrix: np.ndarray
) -> None:
    """Paints on a picture to which `matrix` takes the image. A line ties a wrong point's two."""
    boxes, captions = list[np.ndarray](), list[Caption]()
    for true, found, is_wrong in pairs:
        labels, points = (own[:, :2] @ matrix[:2, :2].T + matrix[:2, 2] for own in (true, found))
        for number in np.flatnonzero(true[:, 2] > 0).tolist():
            if not is_wrong[number]:
                draw_dot(canvas, points[number], _RADIUS, HIT.bgr, True)
                continue
            draw_line(canvas, labels[number], points[number], FALSE_ALARM.bgr, 1)
            draw_dot(canvas, labels[number], _RADIUS, MISS.bgr, True)
            draw_dot(canvas, points[number], _RADIUS, FALSE_ALARM.bgr, True)
            name = drawable_name(names[number], f"point {number}")
            captions.append(Caption(len(boxes), name, "", MISS.bgr))
            boxes.append(np.r_[labels[number] - _RADIUS, labels[number] + _RADIUS])
    write_captions(canvas, np.reshape(boxes, (-1, 4)).astype(int), captions, True)


def close_up(
    image: np.ndarray,
    objects: Instances,
    marks: Sequence[Mark],
    pairs: Sequence[Paired],
    names: Sequence[str],
) -> np.ndarray:
    """Shows the part of the image that holds the objects, since points are small."""
    size = image.shape[1], image.shape[0]
    window = zoom.whole(size)
    if len(objects):
        x1, y1, x2, y2 = zoom.around(objects.boxes.tolist())
        side = max(_LEAST_WINDOW, _WINDOW_IN_OBJECTS * max(x2 - x1, y2 - y1))
        window = zoom.window_at((x1 + x2) / 2, (y1 + y2) / 2, int(side), size)
    canvas = zoom.close_up(image, window, objects, marks, PICTURE_SIDE)
    factor = canvas.shape[1] / (window[2] - window[0])
    _draw_pairs(canvas, pairs, names, affine(factor, factor) @ affine(1, 1, -window[0], -window[1]))
    return canvas
