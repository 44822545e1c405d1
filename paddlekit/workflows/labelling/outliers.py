"""Finds the images that are unlike all the others."""

from collections.abc import Sequence

import numpy as np

from paddlekit.errors import DownloadError, MissingDependencyError
from paddlekit.io.imaging.images import ImageSource
from paddlekit.runtime import cpu, logging
from paddlekit.runtime.threads import prefetch
from paddlekit.viz.predictions import colour_layout

_SIDE = 112  # enough to tell what an image shows, at a quarter of the usual cost
_LEAST_IMAGES, _NEIGHBOURS, _MOST_REFERENCES, _ROWS_AT_ONCE = 12, 3, 4000, 1024
_STANDS_OUT = 3.5  # Iglewicz and Hoaglin's bound, in robust standard deviations
_LEAST_RATIO = 1.5  # of the usual distance, or images that are all alike would have outliers


def descriptions(images: Sequence[ImageSource]) -> np.ndarray:
    """Embed the images with DINOv2, or by their colours alone if it or Paddle is missing."""
    try:
        from paddlekit.tasks.cls.embedding import Embedder

        return Embedder().describe(images, _SIDE)
    except (DownloadError, MissingDependencyError) as error:
        logging.warning(f"{error} Until then, outliers are found by their colours alone.")
    workers = cpu.usable_cores()
    return np.stack(list(prefetch(colour_layout, images, workers, 4 * workers)))


def outliers(features: np.ndarray) -> list[tuple[int, float]]:
    """Return each outlier's row, and its distance to its neighbours over the usual distance."""
    if len(features) < _LEAST_IMAGES:
        return []
    picks = np.unique(np.linspace(0, len(features) - 1, _MOST_REFERENCES).astype(int))
    lengths, distances = np.square(features).sum(axis=1), np.empty(len(features))
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(features)))
        squares = lengths[rows, None] + lengths[picks] - 2 * features[rows] @ features[picks].T
        squares[rows[:, None] == picks] = np.inf
        nearest = np.partition(squares, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
        distances[rows] = nearest.clip(0).mean(axis=1)
    usual = float(np.median(distances))
    spread = 1.4826 * np.median(np.abs(distances - usual))
    far = np.flatnonzero(distances > max(usual + _STANDS_OUT * spread, _LEAST_RATIO * usual, 1e-3))
    ratios = distances / max(usual, 1e-3)
    return sorted(((int(row), float(ratios[row])) for row in far), key=lambda pair: -pair[1])
