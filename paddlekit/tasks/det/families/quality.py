"""The losses of heads whose score learns its box's quality, as in TOOD (Feng et al., 2021)."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import paddle
from paddle.nn.functional import log_softmax, softplus

from paddlekit.nn import detection, losses, unannotated
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.assignment import Grid
from paddlekit.tasks.det.ignored import ignored_slots

_LEAST_BOX_WEIGHT = 0.05  # a tiny box starts with no quality, and must still be learned
_QUALITY_OF_AN_OBJECT = 3.5  # Seven cells learn it, each with a target of about a half.


def fit_class_biases(
    biases: Sequence[paddle.Tensor], samples: Iterable[Sample], strides: Sequence[int]
) -> None:
    """Start each class's score at its mean target in `samples`, unless the biases are trained.

    `aligned_class_loss`, unlike a focal loss, gives full weight to the background. If the scores
    start far too high, as the usual 1% is for a few large objects, the first steps make all of
    the last layer's weights negative. Its inputs come from a ReLU, so no score can then rise above
    the bias again. If they start far too low, a short run is spent on raising them.
    """
    if any((bias.numpy() != np.float32(detection.RARE)).any() for bias in biases):
        return
    # Half an object of each class, for one that happens not to be in the samples.
    counts, cells = np.full(biases[0].shape, 0.5), 0
    for sample in samples:
        counts += np.bincount(sample.objects.classes, minlength=len(counts))[: len(counts)]
        cells += sum(Grid(sample.size, strides).counts)
    scores = (counts * _QUALITY_OF_AN_OBJECT / cells).clip(max=0.1)
    for bias in biases:
        bias.set_value(np.log(scores / (1 - scores)).astype(np.float32))


def box_shares(targets: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return each match's weight in the box loss, which grows with the match's quality."""
    weights = np.maximum(targets["quality"], _LEAST_BOX_WEIGHT) * targets["weights"]
    return weights / max(1.0, weights.sum())


def without_unlabelled(
    logits: paddle.Tensor, targets: dict[str, np.ndarray], samples: list[Sample], grid: Grid
) -> paddle.Tensor:
    """Silence [N, cells, classes] logits in ignored regions, and for unannotated classes."""
    logits = losses.silenced(logits, ignored_slots(samples, grid, targets))
    return unannotated.silenced(logits, samples, targets["slots"][targets["weights"] > 0])


def aligned_class_loss(
    logits: paddle.Tensor, targets: dict[str, np.ndarray], samples: list[Sample], grid: Grid
) -> paddle.Tensor:
    """Return the classification loss of [N, cells, classes] logits."""
    quality = targets["quality"] * targets["weights"]
    matched = losses.rows_at(logits, targets["slots"])
    count = max(1.0, float(quality.sum()))
    places = np.arange(len(quality)) * logits.shape[2] + targets["classes"]
    # The binary cross-entropy of every score, whose target is 0 or a match's quality.
    against = softplus(without_unlabelled(logits, targets, samples, grid)).sum() / count
    # That alone is slow to tell similar classes apart, so they also compete at each match.
    right = losses.values_at(matched + log_softmax(matched), places)
    return against - (right * losses.tensor(quality / count)).sum()


def class_scores(logits: paddle.Tensor, quality: Sequence[paddle.Tensor] = ()) -> paddle.Tensor:
    """Turn logits into scores. If a head also gives a `quality`, take the two's geometric mean."""
    if not quality:
        return detection.sigmoid_power(logits, 1.0)
    return detection.sigmoid_power(logits, 0.5) * detection.sigmoid_power(quality[0], 0.5)


def copied_for_matching(
    cells: paddle.Tensor, width: int, samples: list[Sample]
) -> Iterator[tuple[Instances, np.ndarray, np.ndarray]]:
    """Yield each image's objects, its cells' first `width` channels, and [objects, cells] scores.

    One copy from the device serves the batch. A score is the root of that for the object's class.
    """
    present = np.unique(np.concatenate([sample.objects.classes for sample in samples]))
    columns = paddle.to_tensor(np.concatenate([np.arange(width), width + present]))
    found = paddle.index_select(cells.detach(), columns, axis=2).numpy()
    roots = np.exp(-np.logaddexp(0, -found[..., width:]) / 2)
    for sample, shapes, scores in zip(samples, found[..., :width], roots, strict=True):
        yield sample.objects, shapes, scores[:, np.searchsorted(present, sample.objects.classes)].T
