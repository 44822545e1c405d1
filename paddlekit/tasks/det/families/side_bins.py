"""What PicoDet and PP-YOLOE share: each side of a box as a distribution, and the loss for that.

Both follow generalised focal loss (Li et al., 2020) and varifocal loss (Zhang et al., 2021).
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import paddle
from paddle.nn import functional

from paddlekit.nn import detection, losses
from paddlekit.structures.sample import Batch, Instances
from paddlekit.tasks.det.assignment import Grid, match_adaptively, match_aligned, sides_from
from paddlekit.tasks.det.families.quality import class_scores, without_unlabelled
from paddlekit.tasks.det.model import BaseDetector, Targets

_OUTWARD = np.array([-1, -1, 1, 1])


class _SideBinDetector(BaseDetector):
    """A level's channels are the `bins` of four distances, any quality, and then the classes.

    A distance is a distribution over 0 to `bins - 1` cells. A match's box loss is weighted by its
    quality, or by `least_box_weight` if that is more.
    """

    bins: ClassVar[int]
    has_quality: ClassVar[bool]
    least_box_weight: ClassVar[float]
    weighs_matches: ClassVar[bool]  # whether a good match's score counts for more than a poor one's
    box_weight: ClassVar[float] = 2.5
    bin_weight: ClassVar[float] = 0.5
    margin: ClassVar[float] = 0.01  # by which a distance's target stays below the last bin
    _static_epochs: int  # for which cells are matched by position

    def _split(self, channels: paddle.Tensor, axis: int) -> list[paddle.Tensor]:
        sections = [4 * self.bins, 1] if self.has_quality else [4 * self.bins]
        return paddle.split(channels, [*sections, self.num_classes], axis=axis)

    def assign(self, objects: Instances, grid: Grid) -> Targets:
        return match_adaptively(objects.boxes, grid)._asdict()

    def loss(self, outputs: list[paddle.Tensor], batch: Batch) -> dict[str, paddle.Tensor]:
        grid, targets = self.grid_of(batch.images), batch.targets
        bins, *quality, logits = self._split(detection.by_cell(outputs).astype("float32"), axis=2)
        if batch.epoch >= self._static_epochs:
            with paddle.no_grad():
                targets = self._aligned_targets(outputs, _log_scores(logits, quality), batch, grid)
        logits = without_unlabelled(logits, targets, batch.samples, grid)
        return self._loss(bins, _log_scores(logits, quality), targets, grid)

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        boxes, scores = [], []
        for number, level in enumerate(outputs):
            parts = self._split(level, axis=1)
            boxes.append(self._boxes(parts[0], number))
            scores.append(class_scores(parts[-1], parts[1:-1]))
        return [detection.by_cell(boxes), detection.by_cell(scores)]

    def _boxes(self, bins: paddle.Tensor, level: int) -> paddle.Tensor:
        distances = paddle.arange(self.bins).astype("float32").reshape([self.bins, 1, 1])
        bins = bins.reshape([0, 4, self.bins, bins.shape[2], bins.shape[3]])
        sides = (functional.softmax(bins, axis=2) * distances).sum(axis=2)
        return detection.boxes_around(sides, self.strides[level])

    def _all_boxes(self, outputs: Sequence[paddle.Tensor]) -> paddle.Tensor:
        """Decode the boxes of all levels, as [N, 4, cells]."""
        bins = [level[:, : 4 * self.bins].astype("float32") for level in outputs]
        levels = [self._boxes(level, number).flatten(2) for number, level in enumerate(bins)]
        return paddle.concat(levels, axis=2)

    def _aligned_targets(
        self, outputs: Sequence[paddle.Tensor], log_scores: paddle.Tensor, batch: Batch, grid: Grid
    ) -> Targets:
        """Match cells to boxes on the host, after one copy of the boxes and scores it needs."""
        present = [np.unique(sample.objects.classes) for sample in batch.samples]
        count, _, classes = log_scores.shape
        owners = np.repeat(np.arange(count), [len(own) for own in present])
        rows = [self._all_boxes(outputs).flatten(0, 1)]
        if len(owners):
            wanted = owners * classes + np.concatenate(present)
            rows.append(losses.rows_at(log_scores.transpose([0, 2, 1]), wanted).exp())
        corners, scores = np.split(paddle.concat(rows).numpy(), [4 * count])
        boxes, parts = corners.reshape(count, 4, -1).transpose(0, 2, 1), []
        for number, sample in enumerate(batch.samples):
            objects = sample.objects
            own = scores[owners == number][np.searchsorted(present[number], objects.classes)]
            parts.append(match_aligned(objects.boxes, grid, boxes[number], own))
        return self.join_targets(parts, batch.samples, grid)

    def _loss(
        self,
        bins: paddle.Tensor,
        log_scores: paddle.Tensor,
        targets: Targets,
        grid: Grid,
        log_against: paddle.Tensor | None = None,
    ) -> dict[str, paddle.Tensor]:
        """Compute the losses from [N, cells, channels]. A match's `quality` defaults to its IoU."""
        slots, own = targets["slots"], targets["slots"] % len(grid.points)
        wanted = sides_from(grid.points[own], targets["boxes"]) / grid.cell_strides[own, None]
        log_bins = functional.log_softmax(losses.rows_at(bins, slots).reshape([-1, 4, self.bins]))
        sides = (log_bins.exp() * losses.tensor(np.arange(self.bins))).sum(axis=2)
        outward = losses.tensor(_OUTWARD)
        iou, giou = losses.overlaps(sides * outward, losses.tensor(wanted * _OUTWARD))
        weights = losses.tensor(targets["weights"])
        quality = (
            losses.tensor(targets["quality"]) if "quality" in targets else iou.detach()
        ) * weights
        shares, count = self._shares(quality, log_scores, targets)
        shares = shares / shares.sum().clip(min=1.0)
        places = slots * log_scores.shape[2] + targets["classes"]
        is_real = targets["weights"] > 0
        emphasis = quality if self.weighs_matches else losses.tensor(is_real)
        scoring = losses.varifocal_loss(log_scores, places, is_real, quality, emphasis, log_against)
        reachable = wanted.clip(max=self.bins - 1 - self.margin)
        spread = (log_bins * losses.tensor(two_hot(reachable, self.bins))).sum(axis=[1, 2])
        return losses.with_total(
            loss_cls=scoring / count.clip(min=1.0),
            loss_bbox=((1 - giou) * shares).sum() * self.box_weight,
            loss_dfl=-(spread * shares).sum() * (self.bin_weight / 4),
        )

    def _shares(
        self, quality: paddle.Tensor, log_scores: paddle.Tensor, targets: Targets
    ) -> tuple[paddle.Tensor, paddle.Tensor]:
        """Give each match's weight in the box losses, and what divides the scores' loss."""
        least = self.least_box_weight * losses.tensor(targets["weights"])
        return paddle.maximum(quality, least), quality.sum()


def two_hot(places: np.ndarray, bins: int) -> np.ndarray:
    """Split each place between the two bins that it lies between, on a new last axis."""
    return (1 - np.abs(places.clip(0, bins - 1.01)[..., None] - np.arange(bins))).clip(0)


def _log_scores(logits: paddle.Tensor, quality: Sequence[paddle.Tensor]) -> paddle.Tensor:
    own = functional.log_sigmoid(logits)
    return (own + functional.log_sigmoid(quality[0])) / 2 if quality else own
