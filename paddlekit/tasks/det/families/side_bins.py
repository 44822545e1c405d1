"""What PicoDet and PP-YOLOE share: each side of a box as a distribution, and the loss for that.

Both follow generalised focal loss (Li et al., 2020) and varifocal loss (Zhang et al., 2021).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import paddle
from paddle.nn import functional

from paddlekit.nn import detection, losses
from paddlekit.structures.sample import Batch
from paddlekit.tasks.det.assignment import Grid, match_aligned, sides_from
from paddlekit.tasks.det.model import Targets

_BOX_WEIGHT, _BIN_WEIGHT = 2.5, 0.5
_OUTWARD = np.array([-1, -1, 1, 1])


@dataclass(frozen=True)
class SideBins:
    """A distance is a distribution over 0 to `count - 1` cells, in a level's first channels.

    A match's box loss is weighted by its quality, or by `least_box_weight` if that is more.
    """

    count: int
    strides: Sequence[int]
    least_box_weight: float
    weighs_matches: bool  # whether a good match's score counts for more than a poor one's

    def boxes(self, bins: paddle.Tensor, level: int) -> paddle.Tensor:
        distances = paddle.arange(self.count).astype("float32").reshape([self.count, 1, 1])
        bins = bins.reshape([0, 4, self.count, bins.shape[2], bins.shape[3]])
        sides = (functional.softmax(bins, axis=2) * distances).sum(axis=2)
        return detection.boxes_around(sides, self.strides[level])

    def aligned_matches(
        self, outputs: Sequence[paddle.Tensor], log_scores: paddle.Tensor, batch: Batch, grid: Grid
    ) -> list[Targets]:
        """Match cells to boxes on the host, after one copy of the boxes and scores it needs."""
        present = [np.unique(sample.objects.classes) for sample in batch.samples]
        count, _, classes = log_scores.shape
        owners = np.repeat(np.arange(count), [len(own) for own in present])
        with paddle.no_grad():
            bins = [level[:, : 4 * self.count].astype("float32") for level in outputs]
            levels = [self.boxes(level, number).flatten(2) for number, level in enumerate(bins)]
            rows = [paddle.concat(levels, axis=2).flatten(0, 1)]
            if len(owners):
                wanted = owners * classes + np.concatenate(present)
                rows.append(losses.rows_at(log_scores.transpose([0, 2, 1]), wanted).exp())
            corners, scores = np.split(paddle.concat(rows).numpy(), [4 * count])
        boxes, parts = corners.reshape(count, 4, -1).transpose(0, 2, 1), []
        for number, sample in enumerate(batch.samples):
            objects = sample.objects
            own = scores[owners == number][np.searchsorted(present[number], objects.classes)]
            matches, quality = match_aligned(objects.boxes, grid, boxes[number], own)
            parts.append({"slots": matches.slots, "objects": matches.boxes, "quality": quality})
        return parts

    def loss(
        self, bins: paddle.Tensor, log_scores: paddle.Tensor, targets: Targets, grid: Grid
    ) -> dict[str, paddle.Tensor]:
        """Compute the losses from [N, cells, channels]. A match's `quality` defaults to its IoU."""
        slots, own = targets["slots"], targets["slots"] % len(grid.points)
        wanted = sides_from(grid.points[own], targets["boxes"]) / grid.cell_strides[own, None]
        log_bins = functional.log_softmax(losses.rows_at(bins, slots).reshape([-1, 4, self.count]))
        sides = (log_bins.exp() * losses.tensor(np.arange(self.count))).sum(axis=2)
        outward = losses.tensor(_OUTWARD)
        iou, giou = losses.overlaps(sides * outward, losses.tensor(wanted * _OUTWARD))
        weights = losses.tensor(targets["weights"])
        quality = (
            losses.tensor(targets["quality"]) if "quality" in targets else iou.detach()
        ) * weights
        shares = paddle.maximum(quality, self.least_box_weight * weights)
        shares = shares / shares.sum().clip(min=1.0)
        places = slots * log_scores.shape[2] + targets["classes"]
        is_real = targets["weights"] > 0
        emphasis = quality if self.weighs_matches else losses.tensor(is_real)
        scoring = losses.varifocal_loss(log_scores, places, is_real, quality, emphasis)
        spread = (log_bins * losses.tensor(two_hot(wanted, self.count))).sum(axis=[1, 2])
        return losses.with_total(
            loss_cls=scoring / quality.sum().clip(min=1.0),
            loss_bbox=((1 - giou) * shares).sum() * _BOX_WEIGHT,
            loss_dfl=-(spread * shares).sum() * (_BIN_WEIGHT / 4),
        )


def two_hot(places: np.ndarray, bins: int) -> np.ndarray:
    """Split each place between the two bins that it lies between, on a new last axis."""
    return (1 - np.abs(places.clip(0, bins - 1.01)[..., None] - np.arange(bins))).clip(0)
