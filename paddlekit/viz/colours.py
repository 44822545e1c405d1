"""Each class's colour. The web page in deploy/ computes the same ones."""

import colorsys
import functools
import itertools

import numpy as np

_GOLDEN_RATIO = 0.618  # steps of hue that keep the first classes apart
_HUES, _COLOURS = 8, 256
_LEVELS = 0, 51, 85, 119, 153, 187, 221, 255
_WEIGHTS = 2, 4, 3  # how well the eye tells differences in red, green and blue


@functools.cache
def _palette() -> list[tuple[int, ...]]:
    """Bright hues come first. Each further colour is the farthest from all before it, as RGB."""
    hues = (colorsys.hsv_to_rgb(n * _GOLDEN_RATIO % 1, 0.85, 1) for n in range(_HUES))
    chosen = [tuple(round(255 * value) for value in rgb) for rgb in hues]
    # Dark and grey colours would not show on a photo.
    grid = itertools.product(_LEVELS, repeat=3)
    free = np.array([rgb for rgb in grid if max(rgb) > 100 and max(rgb) - min(rgb) > 60])
    distances = np.full(len(free), np.inf)
    for number in range(_COLOURS):
        if number == len(chosen):
            chosen.append(tuple(free[distances.argmax()].tolist()))
        distances = np.minimum(distances, (free - chosen[number]) ** 2 @ _WEIGHTS)
    return chosen


def class_colour(number: int) -> tuple[int, ...]:
    """The colour of the class with that id, as BGR."""
    return _palette()[number % _COLOURS][::-1]
