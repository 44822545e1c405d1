"""Guesses each point of a pose from the others, by how the training poses place them.

In an unusual pose, a heat map may have two weak peaks, such as one on each front paw. The points
that were found clearly then say which of the two is meant.
"""

from paddlekit import models  # noqa: F401 - it imports Paddle with our settings, so it comes first

# isort: split
import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.nn.regions import constant

_FEWEST_POSES = 8  # that must show two points together before one may speak for the other
_LEAST_VARIANCE = 0.25  # All lengths here are in cells.
_OWN_PRECISION = 1e-4  # It is so low that a point's own place counts only if nothing else does.
_TINY = 1e-12
_MEAN_ERROR = 0.8  # of a normal distribution, in standard deviations


class PosePrior(nn.Layer):
    """Holds the mean way from each point to each other, and one over its variance, on each axis.

    Where objects lie every way, those ways vary so much that the guesses have no effect.
    """

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("ways", paddle.zeros([count, count, 2]))
        self.register_buffer("precisions", paddle.zeros([count, count, 2]))

    def fit(self, poses: np.ndarray) -> None:
        """`poses` is [poses, points, 2], with NaN for a point that has no place."""
        counts, sums, squares = np.zeros((3, *self.ways.shape))
        for pose in poses:
            is_known = ~np.isnan(ways := pose[:, None] - pose)
            ways = np.nan_to_num(ways)
            counts, sums, squares = counts + is_known, sums + ways, squares + ways * ways
        means = sums / counts.clip(1)
        variances = (squares - sums * means) / (counts - 1).clip(1) + _LEAST_VARIANCE
        precisions = np.where(counts >= _FEWEST_POSES, 1 / variances, 0)
        precisions[np.diag_indices(len(precisions))] = 0
        self.ways.set_value(means.astype(np.float32))
        self.precisions.set_value(precisions.astype(np.float32))

    def forward(self, places: paddle.Tensor, clarity: paddle.Tensor) -> paddle.Tensor:
        """Takes [N, points, 2] and [N, points, 1], and gives each guess's x, y and usual error."""
        own = constant(np.eye(self.ways.shape[0])[..., None] * _OWN_PRECISION)
        precisions = (clarity * clarity).unsqueeze(1) * self.precisions + own
        # The votes repeat each other, so the surest ones decide, and many are no surer than one.
        weights = functional.softmax(2 * precisions.clip(min=_TINY).log(), axis=2)
        guesses = ((places.unsqueeze(1) + self.ways) * weights).sum(axis=2)
        best = precisions.max(axis=2).min(axis=2, keepdim=True)
        return paddle.concat([guesses, _MEAN_ERROR * best.pow(-0.5)], axis=2)
