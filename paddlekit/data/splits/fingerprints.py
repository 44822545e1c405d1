"""Knows an image again after it was resized or saved anew.

This is much stricter than `look_alikes`, because what it finds is left out of training or a score.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.data.splits.neighbours import nearest
from paddlekit.data.splits.thumbnails import SIDE, glances_at, shrunk

_SIDE, _DETAILED_SIDE = 8, 32
FINGERPRINT_BYTES = _SIDE * _SIDE
_IMAGES_AT_ONCE = 1024

# Resizing and JPEG change a fingerprint by less than this, in grey levels: at any one place, and as
# a root mean square.
_MOST_CHANGE, _MOST_USUAL_CHANGE = 4, 1.5

# Distinct parts on one background differ as little. But then many are equally near, whereas a copy
# is far nearer to its original than to the last of its neighbours.
_NEIGHBOURS, _NEARER_BY, _SMALLEST_CROWD = 12, 8, 4
# Under a fixed camera, a part that lies a little differently changes this share of the contrast.
_SAME_VIEW = 0.15

# In more detail, they leave small differences all over. A scratch leaves a large one in one place.
_MOST_DETAILED_CHANGE, _MOST_PEAK = 8, 9


def fingerprints_of(images: Sequence[ImageFiles]) -> np.ndarray:
    """Returns a row of 8 by 8 grey levels for each image."""
    glances, rows = glances_at(images), np.empty((len(images), FINGERPRINT_BYTES), np.uint8)
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        part = slice(start, start + _IMAGES_AT_ONCE)
        column = glances.of("thumbnail", part).reshape(-1, SIDE, 3)  # each below the one before
        grey, scale = cv2.cvtColor(column, cv2.COLOR_BGR2GRAY), _SIDE / SIDE
        small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        rows[part] = small.reshape(-1, FINGERPRINT_BYTES)
    return rows


def matches(fingerprints: np.ndarray, known: np.ndarray) -> list[tuple[int, int]]:
    """Pairs the position of each of `fingerprints` with any `known` one that it is a copy of."""
    if not len(fingerprints) or not len(known):
        return []
    # With the middle grey at 0, the squares are small enough to be exact in 32 bits.
    own, others = (rows.astype(np.float32) - 128 for rows in (fingerprints, known))
    found = nearest(own, others, _NEIGHBOURS)
    changes = found.distances / _SIDE
    last = min(len(known), _NEIGHBOURS) - 1
    crowd = changes[:, last] if len(known) >= _SMALLEST_CROWD else np.full(len(own), np.inf)
    limits = np.minimum(_MOST_USUAL_CHANGE, crowd / _NEARER_BY)
    has_contrast = own.std(axis=1) > _MOST_USUAL_CHANGE
    rows, ranks = np.nonzero((changes < limits[:, None]) & has_contrast[:, None])
    columns = found.positions[rows, ranks]
    is_copy = np.abs(own[rows] - others[columns]).max(axis=1) <= _MOST_CHANGE
    is_copy[is_copy] = ~_show_a_fixed_view(others, columns[is_copy])
    return list(zip(rows[is_copy].tolist(), columns[is_copy].tolist(), strict=True))


def _show_a_fixed_view(known: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Whether several of the `known` images differ from each of those only as one view does.

    Parts under a fixed camera differ in their lighting and a little in their place, whereas their
    flaws are far too small for a fingerprint.
    """
    if len(known) < _SMALLEST_CROWD or not len(rows):
        return np.zeros(len(rows), bool)
    contrasts = known.std(axis=1, keepdims=True).clip(_MOST_USUAL_CHANGE)
    patterns = (known - known.mean(axis=1, keepdims=True)) / contrasts
    distances = nearest(patterns[rows], patterns, _SMALLEST_CROWD).distances[:, -1]
    return distances / _SIDE <= np.maximum(_MOST_USUAL_CHANGE / contrasts[rows, 0], _SAME_VIEW)


def agree_in_detail(first: ImageFiles, second: ImageFiles) -> bool:
    """Compares two images whose fingerprints match again, at a higher resolution."""
    changes = shrunk(first, _DETAILED_SIDE).astype(np.float32) - shrunk(second, _DETAILED_SIDE)
    usual = np.sqrt(np.square(changes).mean())
    peak = np.abs(changes.mean(axis=2)).max()
    return bool(usual <= _MOST_DETAILED_CHANGE and peak <= _MOST_PEAK * max(usual, 0.5))


def copies_among(
    images: Sequence[ImageFiles], known: Sequence[ImageFiles]
) -> list[tuple[int, int]]:
    """Does as `matches` for files, and confirms each pair in detail."""
    if not images or not known:
        return []
    pairs = matches(fingerprints_of(images), fingerprints_of(known))
    return [(own, other) for own, other in pairs if agree_in_detail(images[own], known[other])]
