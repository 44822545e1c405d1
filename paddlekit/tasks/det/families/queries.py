"""What detectors with queries share: each object is learned by one query, so they need no NMS.

In here, a box is its centre and size, as shares of the image.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import paddle

from paddlekit.nn import losses
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.decoder import QueryDetection
from paddlekit.tasks.det.ignored import IGNORED_SHARE
from paddlekit.tasks.det.model import BaseDetector
from paddlekit.tasks.det.nms import Suppression

_DISTANCE_WEIGHT, _OVERLAP_WEIGHT = 5.0, 2.0  # in the matching and in the loss alike
_SAME_IN_TWO_TILES = 0.6


class Truth(NamedTuple):
    """One image's objects and its ignored regions, both with corners as shares of the image."""

    objects: Instances
    ignored: np.ndarray

    @classmethod
    def of(cls, sample: Sample, extent: Sequence[int]) -> "Truth":
        objects, scale = sample.objects, np.tile(extent, 2).astype(np.float32)
        return cls(
            Instances(objects.boxes / scale, objects.classes, weights=objects.shares),
            sample.ignored / scale,
        )


class Pairs(NamedTuple):
    """Query number `slots[i]`, counted through the batch, learns `objects[i]`.

    A batch without objects has one pair of weight 0. The `idle` queries learn nothing.
    """

    slots: np.ndarray
    objects: Instances
    idle: np.ndarray

    @classmethod
    def joined(
        cls, slots: list[np.ndarray], objects: list[Instances], idle: Sequence[int] = ()
    ) -> "Pairs":
        pairs = cls(np.concatenate(slots), Instances.joined(objects), np.array(idle, np.int64))
        if len(pairs.slots):
            return pairs
        zero, whole = np.zeros(1, np.int64), np.array([[0, 0, 1, 1]], np.float32)
        return pairs._replace(slots=zero, objects=Instances(whole, zero, weights=np.zeros(1)))


def centred(corners: np.ndarray) -> np.ndarray:
    return np.concatenate([box_ops.centres(corners), box_ops.sizes(corners)], axis=-1)


def corners_of(boxes: paddle.Tensor) -> paddle.Tensor:
    centre, size = paddle.split(boxes, 2, axis=-1)
    return paddle.concat([centre - size * 0.5, centre + size * 0.5], axis=-1)


def in_pixels(boxes: paddle.Tensor, size: paddle.Tensor) -> paddle.Tensor:
    """Convert boxes to corners in pixels. `size` is the image's [width, height]."""
    return corners_of(boxes) * paddle.concat([size, size])


def matched(
    boxes: Sequence[paddle.Tensor],
    scores: Sequence[paddle.Tensor],
    truths: Sequence[Truth],
    cost_of: Callable[[np.ndarray], np.ndarray],
) -> list[Pairs]:
    """Pair queries with objects in each stage, by the Hungarian method. `cost_of` takes scores.

    One copy brings the boxes from the device, and the scores of the classes present.
    """
    present = np.unique(np.concatenate([truth.objects.classes for truth in truths]))
    columns = paddle.to_tensor(np.concatenate([np.arange(4), 4 + present]))
    with paddle.no_grad():
        both = paddle.concat([corners_of(paddle.stack(boxes)), paddle.stack(scores)], axis=3)
        # A diverged step is for the trainer to skip, once it has seen the loss.
        stages = np.nan_to_num(
            paddle.index_select(both, columns, axis=3).numpy(), posinf=0, neginf=0
        )
    return [_paired(found[..., :4], cost_of(found[..., 4:]), present, truths) for found in stages]


def _paired(
    corners: np.ndarray, class_costs: np.ndarray, present: np.ndarray, truths: Sequence[Truth]
) -> Pairs:
    slots, objects, idle = [], [], []
    for number, (own, truth) in enumerate(zip(corners, truths, strict=True)):
        wanted = truth.objects
        costs = class_costs[number][:, np.searchsorted(present, wanted.classes)]
        costs += np.abs(centred(own)[:, None] - centred(wanted.boxes)).sum(2) * _DISTANCE_WEIGHT
        costs -= box_ops.generalised_iou(own[:, None], wanted.boxes) * _OVERLAP_WEIGHT
        from scipy.optimize import linear_sum_assignment  # which takes half a second to import

        queries, chosen = linear_sum_assignment(costs)
        inside = np.flatnonzero(box_ops.share_inside(own, truth.ignored) >= IGNORED_SHARE)
        slots.append(queries + number * len(own))
        objects.append(wanted[chosen])
        idle += (np.setdiff1d(inside, queries) + number * len(own)).tolist()
    return Pairs.joined(slots, objects, idle)


def box_losses(
    boxes: paddle.Tensor, pairs: Pairs
) -> tuple[dict[str, paddle.Tensor], paddle.Tensor]:
    """Return the L1 and GIoU losses, summed over the pairs, and each pair's IoU."""
    found, weights = losses.rows_at(boxes, pairs.slots), losses.tensor(pairs.objects.shares)
    iou, giou = losses.overlaps(corners_of(found), losses.tensor(pairs.objects.boxes))
    distance = (found - losses.tensor(centred(pairs.objects.boxes))).abs().sum(axis=1)
    return {
        "loss_bbox": (distance * weights).sum() * _DISTANCE_WEIGHT,
        "loss_giou": ((1 - giou) * weights).sum() * _OVERLAP_WEIGHT,
    }, iou.detach()


def summed(stages: Sequence[dict[str, paddle.Tensor]]) -> dict[str, paddle.Tensor]:
    names = dict.fromkeys(name for stage in stages for name in stage)
    return losses.with_total(**{n: paddle.add_n([s[n] for s in stages if n in s]) for n in names})


class _QueryDetector(BaseDetector):
    """A detector whose network's `forward` gives only the feature maps.

    Its decoder runs from `loss` and from `decode`, which hand it what only they know: the padding
    of a batch, or noisy copies of its objects.
    """

    decoder_class: ClassVar = QueryDetection

    def __init__(
        self,
        num_classes: int,
        backbone: str,
        queries: int,
        score_threshold: float,
        input_channel: int,
    ) -> None:
        selection = Suppression.checked("none", score_threshold, -1, queries, _SAME_IN_TWO_TILES)
        super().__init__(num_classes, backbone, selection, input_channel)
        self.queries = queries
