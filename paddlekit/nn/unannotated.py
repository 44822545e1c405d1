"""Keeps a class out of the loss on images in which nobody labelled it.

A labelled object or pixel still counts against every other class, since it has only one.
A softmax leaves the class out where the label is the background. Adding its probability to the
background's would be the likelihood, but would reward finding it all over another folder's images.
"""

from collections.abc import Sequence

import numpy as np
import paddle

from paddlekit.nn import losses
from paddlekit.structures.sample import Sample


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
    return losses.muted(logits, is_free * losses.tensor(marks(samples, logits.shape[2])[:, None]))
