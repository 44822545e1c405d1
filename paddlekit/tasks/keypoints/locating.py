"""Finds each object's points on the heat maps, which the objects of an image share.

A heat map shows every point of one name, and shows it exactly. An object's own guess says which of
those is its own, but only roughly. `graph_locating.py` repeats this for one-file exports.
"""

import numpy as np

from paddlekit.tasks.keypoints.field import HIDDEN

STRIDE = 4
"""The pixels of the network's input for each cell of a heat map."""

# Each of these is a share of the object's long side, and the least that it may be in cells.
MARGIN = 0.25, 3.0  # by which the search goes beyond the box and the guesses
SPREAD = 0.15, 1.5  # around a guess, beyond which a peak counts for less
RADIUS = 0.04, 2.5  # around a peak, within which the cells are averaged
SPREAD_IN_ERRORS = 3.0  # The spread widens where the network expects its guess to be far off.
SHIFTS = 2  # The first mean leans towards the cell that was taken for the peak, so it is repeated.
GUESS_MASS = 0.01  # A whole peak's mass is 1, so the guess only counts where the map is empty.
SURE_MASS = 0.4  # A new image's peaks are lower and wider than those of a training image.
SURE_SHARE = 0.85  # of all the peaks' mass, when each is weighed by its nearness to the guess
LOWEST_LOGIT, FARTHEST = -30.0, 100.0  # Beyond these, the product would round to 0 in float32.


def _chances(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, LOWEST_LOGIT)))


def _located(heat: np.ndarray, seen: np.ndarray, box: np.ndarray, rough: np.ndarray) -> np.ndarray:
    """One object's [points, 3]. All lengths are in cells."""
    side, count = (box[2:] - box[:2]).max(), len(rough)
    margin, spread, radius = (max(share * side, least) for share, least in (MARGIN, SPREAD, RADIUS))
    guess, spread = rough[:, :2], np.maximum(SPREAD_IN_ERRORS * rough[:, 2:], spread)
    limits = np.array(heat.shape[:0:-1])
    low = np.floor(np.minimum(box[:2], guess.min(axis=0)) - margin).clip(0, limits - 1).astype(int)
    high = np.ceil(np.maximum(box[2:], guess.max(axis=0)) + margin).clip(low + 1, limits)
    (left, top), (right, bottom) = low, high.astype(int)
    chances = _chances(heat[:, top:bottom, left:right])
    xs, ys = (np.arange(*ends, dtype=np.float32) + 0.5 for ends in ((left, right), (top, bottom)))

    def prior(places: np.ndarray, axis: int) -> np.ndarray:
        gaps = np.minimum(np.abs(places - guess[:, axis, None]) / spread, FARTHEST)
        return 1 / np.square(1 + gaps * gaps)

    posterior = chances * prior(ys, 1)[:, :, None] * prior(xs, 0)[:, None]
    rows, columns = np.divmod(posterior.reshape(count, -1).argmax(axis=1), len(xs))
    places = np.column_stack([xs[columns], ys[rows]])
    for _ in range(SHIFTS):
        across = (radius + 0.5 - np.abs(xs - places[:, :1])).clip(0, 1)
        down = (radius + 0.5 - np.abs(ys - places[:, 1:])).clip(0, 1)
        by_column = (down[:, None] @ chances)[:, 0] * across
        by_row = (chances @ across[:, :, None])[:, :, 0] * down
        mass, moments = by_row.sum(axis=1), np.column_stack([by_column @ xs, by_row @ ys])
        places = moments / mass[:, None]
    leaning = GUESS_MASS * np.maximum(1 - mass / SURE_MASS, 0)[:, None]
    places = (moments + leaning * guess) / (mass[:, None] + leaning)
    visibility = HIDDEN + (1 - HIDDEN) * _chances(seen[range(count), rows + top, columns + left])
    # Where two peaks suit the guess equally, as two wings may, neither one is a sure point.
    share = (down[:, None] @ posterior @ across[:, :, None])[:, 0, 0] / posterior.sum(axis=(1, 2))
    sureness = np.minimum(mass / SURE_MASS, 1) * np.square(np.minimum(share / SURE_SHARE, 1))
    return np.column_stack([places, visibility * sureness])


def located(maps: np.ndarray, boxes: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """The [objects, points, 3] keypoints, from the objects' boxes and their guesses.

    A guess is x, y and the error that the network expects in each.
    `maps` has the logits of each point's heat map, and then those of its being visible there.
    Places are in the pixels of the network's input.
    """
    heat, seen = np.split(maps, 2)
    points = np.zeros(guesses.shape, np.float32)
    for own, box, guess in zip(points, boxes / STRIDE, guesses / STRIDE, strict=True):
        own[:] = _located(heat, seen, box, guess) * (STRIDE, STRIDE, 1)
    return points
