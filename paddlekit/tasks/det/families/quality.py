"""The losses' shared parts where a score learns how well its box fits, as in TOOD."""

import math
from collections.abc import Mapping

import numpy as np
import paddle
from paddle.nn.functional import log_softmax, softplus

from paddlekit.core.sample import Sample
from paddlekit.nn import losses
from paddlekit.tasks.det.assignment import Grid
from paddlekit.tasks.det.ignored import ignored_slots

_LEAST_PULL = 0.05  # a tiny box starts with no merit, and must still be learned
_STARTING_SHARE = 2e-4  # about one object in an image of 1,000 px


def starting_logit(num_classes: int) -> float:
    """The bias that the classes' layer must start with under `aligned_class_loss`.

    That loss, unlike a focal one, gives full weight to the background. If the scores start above
    the share of cells that really hold an object, the first steps make all of the layer's weights
    negative. Its inputs come from a ReLU, so no score can then rise above the bias again. Starting
    too low has no such trap, so the start suits the emptiest images.
    """
    return math.log(_STARTING_SHARE / num_classes)


def box_shares(targets: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each match's weight in the loss of the boxes."""
    pull = np.maximum(targets["merit"], _LEAST_PULL) * targets["weights"]
    return pull / max(1.0, pull.sum())


def aligned_class_loss(
    logits: paddle.Tensor, targets: dict[str, np.ndarray], samples: list[Sample], grid: Grid
) -> paddle.Tensor:
    """Of [N, cells, classes]."""
    merit, matched = targets["merit"] * targets["weights"], losses.rows_at(logits, targets["slots"])
    count = max(1.0, float(merit.sum()))
    places = np.arange(len(merit)) * logits.shape[2] + targets["classes"]
    # The binary cross-entropy of every score, whose target is 0 or a match's merit.
    against = softplus(losses.silenced(logits, ignored_slots(samples, grid, targets))).sum() / count
    # That alone is slow to tell similar classes apart, so they also compete at each match.
    right = losses.values_at(matched + log_softmax(matched), places)
    return against - (right * losses.tensor(merit / count)).sum()
