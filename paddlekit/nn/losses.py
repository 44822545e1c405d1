"""Pieces of losses.

Only a batch's few matches come from the host. What has a value for every output is made on the
device, and nothing here reads a tensor back, which would make the host wait for a GPU.
"""

import math

import numpy as np
import paddle
from paddle.nn import functional

_TINY, _LEAST_VARIANCE = 1e-7, 1e-2
_SILENT_LOGIT, _BACKGROUND_WEIGHT = -30.0, 0.75


def tensor(array: np.ndarray) -> paddle.Tensor:
    """As float32. Bytes travel as bytes, and are widened on the device."""
    if array.dtype in (np.bool_, np.uint8):
        return paddle.to_tensor(np.ascontiguousarray(array).view(np.uint8)).astype("float32")
    return paddle.to_tensor(np.ascontiguousarray(array, np.float32))


def is_on_host(values: paddle.Tensor) -> bool:
    return values.place.is_cpu_place()


def rows_at(values: paddle.Tensor, slots: np.ndarray) -> paddle.Tensor:
    """Of [N, cells, channels], the rows with these numbers, counted through the batch."""
    return paddle.gather(values.reshape([-1, values.shape[2]]), paddle.to_tensor(slots))


def values_at(values: paddle.Tensor, places: np.ndarray) -> paddle.Tensor:
    """`places` count through all of its elements."""
    return paddle.gather(values.flatten(), paddle.to_tensor(places))


def filled(like: paddle.Tensor, usual: float, places: np.ndarray, others: object) -> paddle.Tensor:
    """`usual` in the shape of `like`, but `others` at `places`, which count through all elements.

    No place may come twice: a GPU would write them in any order.
    """
    flat = paddle.full([math.prod(like.shape)], usual, "float32")
    if len(places):
        flat.scatter_(paddle.to_tensor(places), tensor(np.full(len(places), others)))
    return flat.reshape(like.shape)


def silenced(logits: paddle.Tensor, slots: np.ndarray) -> paddle.Tensor:
    """[N, cells, classes], in which those rows say 'background' so firmly that they cost nothing.

    No gradient reaches them. `slots` count through the batch.
    """
    if not len(slots):
        return logits
    return muted(logits, filled(logits[..., :1], 0, slots, 1))


def muted(logits: paddle.Tensor, is_silent: paddle.Tensor) -> paddle.Tensor:
    """Where `is_silent` is 1, the logits are so low that they count for nothing, and stay so."""
    return logits * (1 - is_silent) + is_silent * _SILENT_LOGIT


def cross_entropy(logits: paddle.Tensor, targets: paddle.Tensor) -> paddle.Tensor:
    """Binary, for each element. Much faster on a CPU than Paddle's operator."""
    return functional.softplus(logits) - logits * targets


def focal_loss(
    logits: paddle.Tensor,
    places: np.ndarray,
    weights: np.ndarray,
    alpha: float = 0.25,
    gamma: float = 2,
) -> paddle.Tensor:
    """Lin et al. (2017), summed. True are the `places`, as in `filled`, whose weight is over 0."""
    places, weights = places[weights > 0], weights[weights > 0]
    wrongness = logits * filled(logits, 1, places, -1)
    miss = functional.sigmoid(wrongness)
    easing = miss * miss if gamma == 2 else (miss + _TINY).pow(gamma)
    balance = filled(logits, 1 - alpha, places, alpha * weights)
    return (functional.softplus(wrongness) * easing * balance).sum()


def varifocal_loss(
    log_scores: paddle.Tensor,
    places: np.ndarray,
    is_real: np.ndarray,
    merit: paddle.Tensor,
    emphasis: paddle.Tensor,
    log_against: paddle.Tensor | None = None,
) -> paddle.Tensor:
    """Zhang et al. (2021), summed. The scores at `places` learn how good their boxes are.

    `log_against` is the logarithm of 1 less each score. Made from logits, it stays exact near 1.
    """
    scores, matched = log_scores.exp(), values_at(log_scores, places)
    if log_against is None:
        log_against = paddle.log(1 + 1e-6 - scores)
    balance = filled(scores, _BACKGROUND_WEIGHT, places[is_real], 0)
    background = log_against * (balance * scores.detach() * scores.detach())
    found = matched * merit + values_at(log_against, places) * (1 - merit)
    return -(background.sum() + (found * emphasis).sum())


def overlaps(found: paddle.Tensor, wanted: paddle.Tensor) -> tuple[paddle.Tensor, paddle.Tensor]:
    """The IoU and the generalised IoU of each pair of rows."""

    def area(low: paddle.Tensor, high: paddle.Tensor) -> paddle.Tensor:
        width, height = functional.relu(high - low).unbind(axis=1)
        return width * height

    (low, high), (true_low, true_high) = found.split(2, axis=1), wanted.split(2, axis=1)
    shared = area(paddle.maximum(low, true_low), paddle.minimum(high, true_high))
    union = area(low, high) + area(true_low, true_high) - shared + _TINY
    hull = area(paddle.minimum(low, true_low), paddle.maximum(high, true_high)) + _TINY
    return shared / union, shared / union - (hull - union) / hull


def complete_iou(found: paddle.Tensor, wanted: paddle.Tensor) -> paddle.Tensor:
    """As `structures.boxes.complete_iou`, for each pair of rows."""
    overlap = overlaps(found, wanted)[0]
    (low, high), (true_low, true_high) = found.split(2, axis=1), wanted.split(2, axis=1)
    hull = paddle.maximum(high, true_high) - paddle.minimum(low, true_low)
    gap = (low + high - true_low - true_high) / 2
    apart = (gap * gap).sum(axis=1) / ((hull * hull).sum(axis=1) + _TINY)
    angles = [paddle.atan(s[:, 0] / (s[:, 1] + _TINY)) for s in (high - low, true_high - true_low)]
    unlike = ((angles[0] - angles[1]) * (2 / np.pi)).square()
    return overlap - apart - unlike * (unlike / (1 - overlap + unlike + _TINY)).detach()


def with_total(**parts: paddle.Tensor) -> dict[str, paddle.Tensor]:
    return {"loss": paddle.add_n(list(parts.values())), **parts}


def divergence(logits: paddle.Tensor, teachers: paddle.Tensor, temperature: float) -> paddle.Tensor:
    """Hinton et al. (2015), for classes on axis 1."""
    own, wanted = (
        functional.log_softmax(x.astype("float32") / temperature, 1) for x in (logits, teachers)
    )
    return (wanted.exp() * (wanted - own)).mean() * (logits.shape[1] * temperature**2)


def relative_gap(outputs: object, teachers: object) -> paddle.Tensor:
    """The mean squared difference, as a share of the variance within each channel."""
    gaps = []
    for own, wanted in zip(*map(paddle.utils.flatten, (outputs, teachers)), strict=True):
        if not own.stop_gradient and own.shape == wanted.shape:  # an R-CNN's maps may be pruned
            own, wanted = own.astype("float32"), wanted.astype("float32")
            axes = [0, 2, 3] if wanted.ndim == 4 else list(range(wanted.ndim - 1))
            spread = (wanted - wanted.mean(axes, keepdim=True)).square().mean()
            gaps.append((own - wanted).square().mean() / (spread + _LEAST_VARIANCE))
    return paddle.add_n(gaps) / len(gaps)
