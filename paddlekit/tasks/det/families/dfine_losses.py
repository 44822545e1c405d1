"""D-FINE's denoising queries, and the loss of each of its stages."""

from collections.abc import Sequence

import numpy as np
import paddle
from paddle.nn import functional

from paddlekit.nn import losses, unannotated
from paddlekit.nn.attention import UNSEEN
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Sample
from paddlekit.tasks.det.families.dfine_network import BINS, OFFSETS, DenoisingQueries, Stage
from paddlekit.tasks.det.families.queries import Pairs, Truth, box_losses, centred, corners_of
from paddlekit.tasks.det.model import Targets

_DENOISING_QUERIES, _WRONG_CLASS_SHARE = 100, 0.25
_SIDE_WEIGHT, _DISTILLATION_WEIGHT, _TEMPERATURE = 0.15, 1.5, 5.0


def noisy_copies(truths: Sequence[Truth], num_classes: int, rng: np.random.Generator) -> Targets:
    """Make the noisy boxes and classes for contrastive denoising (Zhang et al., 2022).

    They are shaped [N, groups, 2, most objects]. In each group, a near copy of each object is to be
    found, and a far one refused. Empty places have the class `num_classes`.
    """
    most = max(len(truth.objects) for truth in truths)
    if not most:
        return {}
    shape = len(truths), max(1, _DENOISING_QUERIES // most), 2, most
    classes, boxes = np.full(shape, num_classes), np.zeros((*shape, 4))
    for number, (objects, _) in enumerate(truths):
        classes[number, :, :, : len(objects)] = objects.classes
        boxes[number, :, :, : len(objects)] = objects.boxes
    is_changed = (rng.random(shape) < _WRONG_CLASS_SHARE) & (classes < num_classes)
    classes = np.where(is_changed, rng.integers(num_classes, size=shape), classes)
    shifts = (rng.random(boxes.shape) + np.arange(2)[:, None, None]) * rng.choice(
        [-1, 1], boxes.shape
    )
    boxes = (boxes + shifts * np.tile(box_ops.sizes(boxes), 2) / 2).clip(0, 1)
    return {"noisy_classes": classes, "noisy_boxes": centred(boxes).clip(1e-5, 1 - 1e-5)}


def denoising_queries(noisy: Targets, queries: int) -> DenoisingQueries:
    """Build the queries, masking each group from all others so that it gives no answer away."""
    count, groups, _, most = noisy["noisy_classes"].shape
    group = losses.tensor(
        np.concatenate([np.repeat(np.arange(groups) + 1, 2 * most), [0] * queries])
    )
    is_hidden = paddle.logical_and(group.unsqueeze(1) != group, group > 0)
    return DenoisingQueries(
        paddle.to_tensor(noisy["noisy_classes"].reshape(count, -1)),
        losses.tensor(noisy["noisy_boxes"].reshape(count, -1, 4)),
        is_hidden.astype("float32") * UNSEEN,
    )


def denoising_pairs(noisy: Targets, truths: Sequence[Truth]) -> Pairs:
    numbers = np.arange(noisy["noisy_classes"].size).reshape(noisy["noisy_classes"].shape)
    slots, objects = [], []
    for own, truth in zip(numbers[:, :, 0], truths, strict=True):
        slots.append(own[:, : len(truth.objects)].ravel())
        objects.append(truth.objects[np.tile(np.arange(len(truth.objects)), len(own))])
    return Pairs.joined(slots, objects)


def focal_cost(logits: np.ndarray) -> np.ndarray:
    """Return the matching's class cost: what a match would save of the focal loss, weighted."""
    wrong, right = np.logaddexp(0, logits), np.logaddexp(0, -logits)
    return 2 * (0.25 * np.exp(-2 * wrong) * right - 0.75 * np.exp(-2 * right) * wrong)


def stage_loss(
    stage: Stage, pairs: Pairs, last: Stage, samples: Sequence[Sample]
) -> dict[str, paddle.Tensor]:
    shares = pairs.objects.shares
    sums, iou = box_losses(stage.boxes, pairs)
    quality = iou * losses.tensor(shares)
    logits = unannotated.silenced(stage.logits, samples, pairs.slots[shares > 0])
    log_scores = functional.log_sigmoid(losses.silenced(logits, pairs.idle))
    places = pairs.slots * stage.logits.shape[2] + pairs.objects.classes
    sums["loss_cls"] = losses.varifocal_loss(log_scores, places, shares > 0, quality, quality)
    if stage.bins is not None:
        sums["loss_fgl"] = (_side_loss(stage, pairs) * quality).sum() * _SIDE_WEIGHT
    parts = {name: value / max(1.0, float(shares.sum())) for name, value in sums.items()}
    if stage.bins is not None and stage is not last:
        parts["loss_ddf"] = _self_distillation(stage, last, pairs, quality) * _DISTILLATION_WEIGHT
    return parts


def _side_loss(stage: Stage, pairs: Pairs) -> paddle.Tensor:
    """Return each pair's cross-entropy with the two bins around each true side."""
    start = losses.rows_at(stage.start, pairs.slots)
    gaps = (losses.tensor(pairs.objects.boxes) - corners_of(start)) * losses.tensor(
        np.repeat([-1, 1], 2)
    )
    wanted = (gaps / (start[:, 2:].tile([1, 2]) + 1e-16)).unsqueeze(2)
    # How far it has come through each step between two bins. A bin's share is the drop after it.
    passed = ((wanted - losses.tensor(OFFSETS[:-1])) / losses.tensor(np.diff(OFFSETS))).clip(0, 1)
    one = paddle.ones_like(wanted)
    two_hot = paddle.concat([one, passed], axis=2) - paddle.concat([passed, one * 0], axis=2)
    assert stage.bins is not None
    bins = losses.rows_at(stage.bins.flatten(2), pairs.slots).reshape([-1, 4, BINS])
    return -(functional.log_softmax(bins) * two_hot).sum(axis=[1, 2])


def _self_distillation(
    stage: Stage, last: Stage, pairs: Pairs, quality: paddle.Tensor
) -> paddle.Tensor:
    """Teach an earlier layer the last layer's distributions.

    Matched queries weigh by their IoU, and the others by their score. The two kinds count in
    proportion to the square roots of their numbers.
    """
    assert stage.bins is not None and last.bins is not None
    own, wanted = (
        functional.log_softmax(b / _TEMPERATURE) for b in (stage.bins, last.bins.detach())
    )
    gaps = (wanted.exp() * (wanted - own)).sum(axis=[2, 3]) * (_TEMPERATURE**2 / 4)
    real = pairs.slots[pairs.objects.shares > 0]
    confidence = functional.sigmoid(last.logits.detach().max(axis=2))
    others = (gaps * confidence * losses.filled(gaps, 1, real, 0)).sum()
    roots = np.sqrt([len(real), np.prod(gaps.shape) - len(real)]).tolist()
    matches = (losses.values_at(gaps, pairs.slots) * quality).sum()
    return (matches / max(roots[0], 1) + others / max(roots[1], 1)) / sum(roots)
