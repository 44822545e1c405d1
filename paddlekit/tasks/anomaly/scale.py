"""The scale at which photos are seen, and whether large ones are taken in windows.

Sizes are in the photo's own pixels. A `cell` is the side of the square that one patch stands for.
"""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from paddlekit.data.labels.folder_data import Entry
from paddlekit.data.spreading import spread_over
from paddlekit.io.imaging.images import own_path, size_and_orientation
from paddlekit.tasks.anomaly.datasets import mask_of

WINDOW_CELLS, OVERLAP_CELLS = 24, 2
FINEST_CELL = 14  # DINOv2's own patch. Enlarging a photo would show it nothing more.
LEAST_GAIN = 1.5  # Windows must show a defect this much larger than the whole photo does.

_CELLS_IN_A_DEFECT = 1.25
_BLIND_CELL, _BLIND_GAIN = 24, 2  # where no mask says how large the defects are
_MOST_CELLS_IN_A_PHOTO = 128 * 128  # Without masks, nothing justifies a slower prediction.
_LEAST_TRAINING_PHOTOS = 12
_MASKS_OF_A_KIND, _SMALL_DEFECTS = 12, 0.25
_HARMLESS_STRETCH, _ODD_SHAPES = 1.25, 0.05  # The second is the share left out at each end.


class Workload(NamedTuple):
    """The photos that a run must look at, and how many patches it has time for."""

    area: float
    training: int
    scored: int
    patches: float

    def _covered(self) -> float:
        return self.area * (WINDOW_CELLS / (WINDOW_CELLS - OVERLAP_CELLS)) ** 2

    def finest_cell(self) -> float:
        """The cell at which there is just time for the fewest photos that will do."""
        photos = self.scored + min(self.training, _LEAST_TRAINING_PHOTOS)
        return math.sqrt(photos * self._covered() / max(1.0, self.patches))

    def training_photos(self, cell: float) -> int:
        affordable = int(self.patches * cell**2 / self._covered()) - self.scored
        return min(self.training, max(_LEAST_TRAINING_PHOTOS, affordable))


def shapes_vary(shapes: np.ndarray) -> bool:
    """Whether photos of these widths and heights differ in aspect ratio, beyond an odd one."""
    narrow, wide = np.quantile(shapes[:, 0] / shapes[:, 1], [_ODD_SHAPES, 1 - _ODD_SHAPES])
    return bool(wide > _HARMLESS_STRETCH * narrow)


def common_factor(shapes: np.ndarray, pixels: int, largest: float) -> float:
    """The factor that gives photos of these shapes that many pixels on average.

    A photo counts as at most `largest` usual ones, or a huge one would shrink all the others.
    """
    areas = shapes.prod(axis=1, dtype=float)
    return float(f"{math.sqrt(pixels / areas.clip(max=largest * np.median(areas)).mean()):.3g}")


def by_kind(entries: Sequence[Entry]) -> dict[str | None, list[Entry]]:
    kinds = collections.defaultdict(list)
    for entry in entries:
        kinds[entry[1].defect].append(entry)
    return kinds


def _largest_defect(entry: Entry) -> float:
    """The root of its area. To reject the photo, it is enough to see that one."""
    mask = mask_of(*entry)
    assert mask is not None
    areas = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    photo = math.prod(size_and_orientation(own_path(entry[0]))[0])
    return math.sqrt(int(areas.max(initial=0)) * photo / mask.size)


def small_defect(entries: Sequence[Entry]) -> float | None:
    """The side of a small defect of the smallest kind. It is None unless masks show every kind."""
    sides = []
    for own in (own for kind, own in by_kind(entries).items() if kind is not None):
        masked = spread_over([entry for entry in own if entry[1].path], _MASKS_OF_A_KIND)
        if not (measured := list(filter(None, map(_largest_defect, masked)))):
            return None
        sides.append(float(np.quantile(measured, _SMALL_DEFECTS)))
    return min(sides, default=None)


def cell_for(whole_cell: float, defect: float | None, work: Workload) -> int | None:
    """The windows' cell, or None if the photo will do whole, where its cell is `whole_cell`.

    A short budget coarsens the windows, but never so far that they would lose their purpose.
    """
    if defect is None:
        wanted = max(_BLIND_CELL, math.sqrt(work.area / _MOST_CELLS_IN_A_PHOTO))
        coarsest = whole_cell / _BLIND_GAIN
    else:
        wanted = max(FINEST_CELL, defect / _CELLS_IN_A_DEFECT)
        coarsest = min(whole_cell / LEAST_GAIN, max(wanted, defect * _CELLS_IN_A_DEFECT))
    return round(np.clip(work.finest_cell(), wanted, coarsest)) if wanted <= coarsest else None
