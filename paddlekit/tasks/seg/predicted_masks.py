"""A label map that a model predicted, as a dataset takes one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False)
class PredictedMask:
    """It is held as runs of equal pixels, so that thousands fit in memory."""

    path: Path  # the image's
    size: tuple[int, int]
    ids: np.ndarray
    counts: np.ndarray
    _run_ids: np.ndarray  # as positions in `ids`
    _run_lengths: np.ndarray

    @classmethod
    def of(cls, label_map: np.ndarray, image: Path) -> "PredictedMask":
        flat = label_map.ravel()
        starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
        lengths = np.diff(starts, append=flat.size).astype(np.uint32)
        ids, positions = np.unique(flat[starts], return_inverse=True)
        counts = np.bincount(positions, lengths).astype(np.int64)
        size = label_map.shape[1], label_map.shape[0]
        return cls(image, size, ids.astype(np.int64), counts, positions.astype(np.uint8), lengths)

    def read(self, ids: np.ndarray) -> np.ndarray:
        values = ids.astype(np.uint8)[self._run_ids]
        return values.repeat(self._run_lengths.astype(np.intp)).reshape(self.size[::-1])
