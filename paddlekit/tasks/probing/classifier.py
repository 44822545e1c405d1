"""A small kernel classifier on plain features, which needs no network and fits in milliseconds."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from paddlekit.tasks.probing.examples import SIDE, Example

_FOLDS, _RIDGE = 5, 0.1
_DIRECTIONS, _CELLS = 12, 4


def _blocks(planes: np.ndarray, cells: int) -> np.ndarray:
    """Average [examples, side, side, channels] over blocks, into one row for each example."""
    count, side = planes.shape[:2]
    blocks = planes.reshape(count, cells, side // cells, cells, side // cells, -1)
    return blocks.mean(axis=(2, 4)).reshape(count, -1)


def appearance(pictures: np.ndarray) -> list[np.ndarray]:
    """Describe pictures by their colours, and by gradient histograms on three grids (PHOG)."""
    down, across = np.gradient(pictures.mean(axis=3, dtype=np.float32), axis=(1, 2))
    strength, angle = np.hypot(down, across), np.arctan2(down, across)
    direction = np.rint(angle * _DIRECTIONS / (2 * np.pi)).astype(int) % _DIRECTIONS
    rows = np.arange(SIDE) * _CELLS // SIDE
    cell = (np.arange(len(pictures))[:, None, None] * _CELLS + rows[:, None]) * _CELLS + rows
    # Squared, the edges of an object stand out from the noise around it.
    edges = np.bincount(
        (cell * _DIRECTIONS + direction).ravel(),
        np.square(strength).ravel(),
        len(pictures) * _CELLS**2 * _DIRECTIONS,
    ).reshape(-1, _CELLS, _CELLS, _DIRECTIONS)
    shares = edges / (edges.sum(axis=(1, 2, 3), keepdims=True) + 1e-6)
    return [_blocks(pictures, _CELLS), *(np.sqrt(_blocks(shares, n)) for n in (1, 2, _CELLS))]


def gaussian_kernel(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """Compute a Gaussian kernel matrix, in which each block of features has the same weight."""
    rows = np.hstack([b / math.sqrt(b.var(axis=0).sum() * len(blocks) + 1e-12) for b in blocks])
    rows = (rows - rows.mean(axis=0)).astype(np.float32)
    lengths = np.square(rows).sum(axis=1)
    return np.exp((2 * rows @ rows.T - lengths - lengths[:, None]) / 2)


def marks_of(examples: Sequence[Example]) -> tuple[list[Hashable], np.ndarray]:
    """Return the classes, and a table of [examples, classes] that says which each example has."""
    held = [own if isinstance(own := example.label, tuple) else (own,) for example in examples]
    classes = list(dict.fromkeys(label for labels in held for label in labels))
    return classes, np.array([[label in labels for label in classes] for labels in held])


def held_out_scores(
    examples: Sequence[Example], kernel: np.ndarray, *others: np.ndarray
) -> np.ndarray:
    """Score each example for each class, by a ridge regression that never saw its image.

    The result has one such table for `kernel` and one for each of `others`, which compare other
    forms of the examples with those that were learned. A rare class weighs as much as any.
    """
    marks = marks_of(examples)[1]
    images = np.unique([example.image_number for example in examples], return_inverse=True)[1]
    # The images come with their classes in turn, so every fifth would be no fair share.
    folds = np.random.default_rng(0).permutation(images.max() + 1)[images] % _FOLDS
    scores = np.zeros((1 + len(others), *marks.shape))
    for fold in np.unique(folds) if folds.any() else ():
        judged, known = folds == fold, folds != fold
        share = marks[known].mean(axis=0)
        wanted = (marks[known] - share) / np.sqrt(share.clip(1e-6))
        ridged = kernel[np.ix_(known, known)] + _RIDGE * np.eye(known.sum())
        weights = np.linalg.solve(ridged, wanted)
        scores[:, judged] = [own[np.ix_(judged, known)] @ weights for own in (kernel, *others)]
    return scores
