"""Close-ups, for what would be too small to see in a picture of its whole image."""

from collections.abc import Sequence

import numpy as np

from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.viz.detections import Mark, draw_marks
from paddlekit.viz.pages import PICTURE_SIDE

Window = tuple[int, int, int, int]

CLOSE_UP_SIDE = 480
_LEAST_SEEN = 32  # pixels of a picture, of which a phone shows half
_WINDOW_IN_OBJECTS, _LEAST_WINDOW = 4, 96


def is_too_small(box: Sequence[float], size: Sequence[int]) -> bool:
    """Whether a close-up would show `box` much better than a picture of an image of `size` does."""
    x1, y1, x2, y2 = window_around(box, size)
    side = np.sqrt(max(0, (box[2] - box[0]) * (box[3] - box[1])))
    is_closer = 2 * max(x2 - x1, y2 - y1) <= max(size)
    return bool(is_closer and side * PICTURE_SIDE / max(size) < _LEAST_SEEN)


def around(boxes: Sequence[Sequence[float]]) -> list[float]:
    """Return the box that holds all of these."""
    return [*np.min(boxes, axis=0)[:2].tolist(), *np.max(boxes, axis=0)[2:].tolist()]


def window_around(box: Sequence[float], size: Sequence[int]) -> Window:
    """Return a square with `box` and enough of its surroundings to judge it by."""
    sides = np.subtract(box[2:], box[:2]).clip(0)
    side = max(_LEAST_WINDOW, _WINDOW_IN_OBJECTS * np.sqrt(sides.prod()), 1.2 * sides.max())
    return window_at((box[0] + box[2]) / 2, (box[1] + box[3]) / 2, int(side), size)


def window_for(box: Sequence[float], size: Sequence[int]) -> Window:
    """Return what a picture of `box` should show: the whole image, unless it is too small there."""
    return window_around(box, size) if is_too_small(box, size) else whole(size)


def window_at(x: float, y: float, side: int, size: Sequence[int]) -> Window:
    """Return a square around a point, moved and cut to lie in an image of `size`."""
    reach = np.minimum(side, size)
    start = ((x, y) - reach / 2).clip(0, size - reach).astype(int)
    (x1, y1), (x2, y2) = start.tolist(), (start + reach).tolist()
    return x1, y1, x2, y2


def whole(size: Sequence[int]) -> Window:
    return 0, 0, size[0], size[1]


def cut_out(pixels: np.ndarray, window: Window) -> np.ndarray:
    x1, y1, x2, y2 = window
    return np.ascontiguousarray(pixels[y1:y2, x1:x2])


def place_of(box: Sequence[float]) -> str:
    """Say where a box's centre is in its image, so that a person can find the place again."""
    return f"at x {(box[0] + box[2]) / 2:.0f}, y {(box[1] + box[3]) / 2:.0f}"


def close_up(
    image: np.ndarray,
    window: Window,
    objects: Instances,
    marks: Sequence[Mark],
    side: int = CLOSE_UP_SIDE,
) -> np.ndarray:
    """Draw a window of an image, with the objects that reach into it."""
    rows = np.flatnonzero(box_ops.intersections(objects.boxes, np.array(window)) > 0).tolist()
    moved = objects[rows].moved(box_ops.affine(1, 1, -window[0], -window[1]))
    return draw_marks(cut_out(image, window), moved, [marks[row] for row in rows], side)
