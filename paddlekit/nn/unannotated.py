"""Keeps a class out of the loss on images in which nobody labelled it.

A labelled object or pixel still counts against every other class, since it has only one.
"""

from collections.abc import Sequence

import numpy as np
import paddle

from paddlekit.nn import losses
from paddlekit.structures.sample import Sample

_LEAST_SHARE = 1e-30  # keeps the logarithm finite


def has_gaps(samples: Sequence[Sample]) -> bool:
    return any(sample.unannotated for sample in samples)


def marks(samples: Sequence[Sample], classes: int) -> np.ndarray:
    """Return [samples, classes], which is True where a sample has no labels for a class."""
    found = np.zeros((len(samples), classes), bool)
    for row, sample in zip(found, samples, strict=True):
        row[list(sample.unannotated)] = True
    return found


def silenced(
    logits: paddle.Tensor, samples: Sequence[Sample], matched: np.ndarray
) -> paddle.Tensor:
    """Make the unannotated classes cost nothing in [N, cells, classes] logits of sigmoids.

    The `matched` cells, which are counted through the batch, learn objects and stay as they are.
    """
    if not has_gaps(samples):
        return logits
    is_free = losses.filled(logits[..., :1], 1, np.unique(matched), 0)
    is_silent = is_free * losses.tensor(marks(samples, logits.shape[2])[:, None])
    return logits * (1 - is_silent) + is_silent * losses.SILENT_LOGIT


def as_background(
    logits: paddle.Tensor, is_joined: paddle.Tensor, background: int
) -> paddle.Tensor:
    """Give the `background` the probability of the classes that `is_joined` marks with 1.

    The logits are those of a softmax over axis 1, which then can't tell these classes from it.
    """
    shape = [1, -1, *[1] * (logits.ndim - 2)]
    is_background = losses.tensor(np.arange(logits.shape[1]) == background).reshape(shape)
    is_pooled = is_joined + is_background
    with paddle.no_grad():
        least = logits.min(axis=1, keepdim=True)
        peak = ((logits - least) * is_pooled).max(axis=1, keepdim=True) + least
    shares = paddle.exp((logits - peak) * is_pooled) * is_pooled
    pooled = paddle.log(shares.sum(axis=1, keepdim=True) + _LEAST_SHARE) + peak
    silent = least + losses.SILENT_LOGIT
    return logits * (1 - is_pooled) + pooled * is_background + silent * is_joined
