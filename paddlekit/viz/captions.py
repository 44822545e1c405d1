"""Writes captions beside their objects, where they hide no object and no other caption."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from paddlekit.viz.fonts import font_for

_LEAST_FONT, _SIDE_IN_LETTERS = 10, 32
_LARGEST_KEPT_FONT = 32  # larger captions would fill the memory
_MOST_OF_AN_OBJECT = 0.25  # a caption may lie on an object only if it is under this share of it
_MOST_OF_THE_PICTURE = 0.15
_MOST_TRIED = 300  # each is compared with every object, and nobody reads more


class Caption(NamedTuple):
    """The words for the object in that row. The `suffix` is left out where room is short."""

    row: int
    name: str
    suffix: str
    colour: tuple[int, ...]


def write_captions(
    canvas: np.ndarray, boxes: np.ndarray, captions: Iterable[Caption], is_for_a_page: bool
) -> None:
    """Write each caption that finds room, in their order. `boxes` are those of all objects."""
    side, budget = max(canvas.shape[:2]), _MOST_OF_THE_PICTURE * canvas.shape[0] * canvas.shape[1]
    # A picture that was sized for a page or a notebook may be shown on a phone.
    least = max(_LEAST_FONT, side // (_SIDE_IN_LETTERS if is_for_a_page else 2 * _SIDE_IN_LETTERS))
    most = max(least, side // _SIDE_IN_LETTERS)
    taken, bearable = boxes, np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) * _MOST_OF_AN_OBJECT
    for _, (row, name, suffix, colour) in zip(range(_MOST_TRIED), captions, strict=False):
        letters = int(min(max((boxes[row, 2] - boxes[row, 0]) / 4, least), most))
        small = max(_LEAST_FONT, least * 3 // 4)
        forms = [(name + suffix, letters), (name + suffix, least), (name + suffix, small)]
        for text, size in dict.fromkeys([*forms, (name, small)]):
            width, height = _extent(text, size)
            if width * height > budget:
                continue
            obstacles = taken[bearable < width * height]
            place = _free_place(boxes[row], width, height, obstacles, canvas.shape)
            if place is not None:
                render = _kept_picture if size <= _LARGEST_KEPT_FONT else _picture
                canvas[place[1] : place[3], place[0] : place[2]] = render(text, size, colour)
                taken, bearable = np.vstack([taken, place]), np.append(bearable, 0)
                budget -= width * height
                break


def _free_place(
    box: np.ndarray, width: int, height: int, obstacles: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray | None:
    """The first place at the box that touches no obstacle: above, below or inside it.

    Only a box that is far narrower than its caption may have it beside it. In a crowd of larger
    boxes, a caption there would seem to be a neighbour's.
    """
    x1, y1, x2, y2 = box.tolist()
    limits, middle = (shape[1] - width, shape[0] - height), (y1 + y2 - height) // 2
    if min(limits) < 0:
        return None
    outside = [(x, y) for y in (y1 - height, y2) for x in (x1, x2 - width)]
    beside = [(x2, middle), (x1 - width, middle)] if x2 - x1 < width / 2 else []
    starts = np.array([*outside, (x1, y1), *beside]).clip(0, limits)
    places = np.hstack([starts, starts + np.array([width, height])])
    meets = (places[:, None, :2] < obstacles[:, 2:]) & (places[:, None, 2:] > obstacles[:, :2])
    free = places[~np.any(meets[..., 0] & meets[..., 1], axis=1)]
    return free[0] if len(free) else None


@functools.lru_cache(4096)
def _extent(text: str, letters: int) -> tuple[int, int]:
    pen = ImageDraw.Draw(Image.new("RGB", (1, 1)))
    _, _, width, height = pen.textbbox((0, 0), text, font_for(text, letters))
    return int(width) + 4, int(height) + 2 + letters // 12


def _picture(text: str, letters: int, colour: tuple[int, ...]) -> np.ndarray:
    """Write `text` on a ground of `colour`, in letters of that size."""
    picture = Image.new("RGB", _extent(text, letters), colour)
    ink = "black" if np.dot(colour, (0.114, 0.587, 0.299)) > 128 else "white"
    ImageDraw.Draw(picture).text((2, 0), text, ink, font_for(text, letters))
    return np.asarray(picture)


# Rendering its letters costs far more than all else that is drawn for an object.
_kept_picture = functools.lru_cache(1024)(_picture)
