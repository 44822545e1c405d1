"""The windows through which a model looks at a large photo, as its card records them."""

import itertools
import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Windows:
    """Squares of `side` pixels of the photo. Neighbours share at least `overlap` pixels."""

    side: int
    overlap: int
    overview: bool = False
    """Whether the whole photo is looked at too, for objects that are larger than the overlap."""

    def __post_init__(self) -> None:
        if not 0 <= self.overlap <= self.side // 2:
            raise ValueError(f"tile_overlap is {self.overlap}, and must be at most half the tile")

    def _starts(self, length: int) -> np.ndarray:
        """Where the windows start along one axis. They are spread evenly from edge to edge."""
        count = max(1, math.ceil((length - self.overlap) / (self.side - self.overlap)))
        return np.arange(count) * max(0, length - self.side) // max(1, count - 1)

    def boxes(self, size: tuple[int, int]) -> np.ndarray:
        """The windows of a photo of this width and height, column by column."""
        corners = np.array(list(itertools.product(*map(self._starts, size))))
        return np.hstack([corners, corners + np.minimum(self.side, size)])

    def cores(self, size: tuple[int, int]) -> np.ndarray:
        """For each window, the part of the photo that it answers for.

        The cores meet in the middle of each overlap, and together they cover the photo once.
        """
        spans = []
        for length in size:
            starts = self._starts(length)
            seams = (starts[:-1] + self.side + starts[1:]) // 2
            spans.append(list(itertools.pairwise([0, *seams.tolist(), length])))
        return np.array([[x1, y1, x2, y2] for (x1, x2), (y1, y2) in itertools.product(*spans)])

    def padded(self, pixels: np.ndarray) -> np.ndarray:
        """Widen a photo that is smaller than a window with black, so that it keeps its scale."""
        if max(pixels.shape[:2]) >= self.side:
            return pixels
        return np.pad(pixels, ((0, 0), (0, self.side - pixels.shape[1]), (0, 0)))
