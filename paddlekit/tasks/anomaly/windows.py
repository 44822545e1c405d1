"""A large photo's windows, and the one map that is stitched from their patches.

The photo is scored by that map as a small image is by its own. So a defect on a seam counts whole,
and the patches at a window's edge, which lack their surroundings, count nowhere.
"""

from collections.abc import Iterator

import numpy as np

from paddlekit.io.maps import geo
from paddlekit.stored.windows import Windows

OVERVIEW_LIMIT = "overview_limit"
"""A key of the card's `postprocess`: the whole photo's limit, as a multiple of the windows'."""


def views_of(photo: np.ndarray, windows: Windows) -> Iterator[np.ndarray]:
    """The pixels of each window, and last those of the whole photo if it is looked at too."""
    for x1, y1, x2, y2 in windows.boxes((photo.shape[1], photo.shape[0])).tolist():
        yield photo[y1:y2, x1:x2]
    if windows.overview:
        yield photo.overview() if isinstance(photo, geo.Windows) else photo


def _sources(starts: np.ndarray, extent: int, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """For each cell of the map along one axis, the nearest window and the cell of it to take.

    The one-file export repeats this in whole numbers, so that both take the very same cells.
    """
    length = int(starts[-1]) + extent
    count = (2 * length * cells + extent) // (2 * extent)
    doubled = (2 * np.arange(count) + 1) * length // count  # twice each centre, in pixels
    owners = np.abs(doubled[:, None] - (2 * starts + extent)).argmin(axis=1)
    return owners, ((doubled - 2 * starts[owners]) * cells // (2 * extent)).clip(0, cells - 1)


def stitched(maps: np.ndarray, windows: Windows, size: tuple[int, int]) -> np.ndarray:
    """[rows, columns, ...] for a photo of that size, from its [windows, rows, columns, ...]."""
    boxes = windows.boxes(size)
    (across, columns), (down, rows) = (
        _sources(np.unique(boxes[:, axis]), min(windows.side, size[axis]), maps.shape[2 - axis])
        for axis in (0, 1)
    )
    numbers = across * len(np.unique(boxes[:, 1])) + down[:, None]
    return maps[numbers, rows[:, None], columns]
