"""A second look at a dense detector's likeliest boxes, which corrects them and scores them anew.

A cell scores its box without knowing where that box lies. So it can't tell a whole crack from a
piece of one, or one fruit from a heap. This head sees the features on a grid over the box and its
surroundings, as the second stage of an R-CNN does, and costs little since it takes few boxes.
"""

import math
from typing import ClassVar

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.nn import detection, losses, unannotated
from paddlekit.nn.layers import LayerNorm, Linear
from paddlekit.nn.regions import constant
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Batch, Instances
from paddlekit.tasks.det.assignment import Grid
from paddlekit.tasks.det.ignored import ignored_slots
from paddlekit.tasks.det.model import Targets

MOST_SEEN = 512  # of an image's cells, in prediction. The others keep their own boxes and scores.
SHIFT_UNIT = 0.2  # of a box's side

_POINTS, _REACH = (
    5,
    0.6,
)  # The grid's side, and how far it goes from the centre, in the box's sides.
_HIDDEN, _FIRST_LOGIT, _TINY = 256, -3.0, 1e-12
_LEAST_LEARNED, _PIXELS_FOR_A_BOX = 48, 4096  # for each training image
_MATCHED_LEAD = 0.3  # in score, so that the cells which learn objects are seen from the first step
_JITTER = 0.3  # in shifts. The boxes of training images soon fit better than new ones will.
_BOX_WEIGHT, _LEAST_COUNT = 4.0, 4.0


def _padded(values: paddle.Tensor, count: int) -> paddle.Tensor:
    """Add zeros to [N, cells], so that `topk` has enough values however small the image is."""
    return paddle.concat([values, values[:, :1] * 0 + constant(np.zeros((1, count)))], axis=1)


class SecondLook(nn.Layer):
    """It works on upright boxes. A subclass for other shapes overrides the first six methods."""

    hint_count: ClassVar[int] = 0
    least_overlap: ClassVar[float] = 0.4
    """The overlap with an object from which a shape learns that object."""

    def __init__(self, width: int, stride: int, num_classes: int) -> None:
        """`width` and `stride` are those of the features that it samples."""
        super().__init__()
        self.stride, small = stride, nn.initializer.Normal(std=0.004)
        self.hidden = nn.Sequential(
            Linear(width * _POINTS**2 + self.hint_count, _HIDDEN),
            LayerNorm(_HIDDEN),
            nn.ReLU(),
            Linear(_HIDDEN, _HIDDEN),
            nn.ReLU(),
        )
        self.shifts = nn.Linear(_HIDDEN, 4, small)
        self.classes = nn.Linear(_HIDDEN, num_classes, small, nn.initializer.Constant(_FIRST_LOGIT))

    def extent(self, shapes: paddle.Tensor) -> tuple[paddle.Tensor, paddle.Tensor]:
        """Give the centres of [N, count, ...] shapes, and their widths and heights."""
        low, high = paddle.split(shapes, 2, axis=2)
        return (low + high) * 0.5, high - low

    def with_hints(self, samples: paddle.Tensor, shapes: paddle.Tensor) -> paddle.Tensor:
        """Add what the extent does not say of each shape."""
        return samples

    def moved(self, shapes: paddle.Tensor, shifts: paddle.Tensor) -> paddle.Tensor:
        sizes = self.extent(shapes)[1]
        return shapes + shifts * SHIFT_UNIT * paddle.concat([sizes, sizes], axis=2)

    def true_shapes(self, objects: Instances) -> np.ndarray:
        return objects.boxes

    def overlaps(self, shapes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Give the overlap of each shape with each wanted one."""
        return box_ops.iou(shapes[:, None], wanted)

    def fits(self, shapes: paddle.Tensor, wanted: np.ndarray) -> paddle.Tensor:
        """Measure how well each row fits its wanted shape, up to 1, with a gradient."""
        return losses.overlaps(shapes, losses.tensor(wanted))[1]

    def forward(
        self, features: paddle.Tensor, shapes: paddle.Tensor
    ) -> tuple[paddle.Tensor, paddle.Tensor]:
        """Give the corrected [N, count, ...] shapes, and the logits of their classes."""
        centres, sizes = self.extent(shapes)
        steps = np.linspace(-_REACH, _REACH, _POINTS)
        offsets = constant(np.stack(np.meshgrid(steps, steps), axis=2).reshape(1, 1, -1, 2))
        points = centres.unsqueeze(2) + sizes.unsqueeze(2) * offsets
        grid = points * (2 / self.stride) / detection.size_of(features) - 1
        sampled = functional.grid_sample(features.astype("float32"), grid, align_corners=False)
        hidden = self.hidden(self.with_hints(sampled.transpose([0, 2, 1, 3]).flatten(2), shapes))
        shifts, logits = self.shifts(hidden), self.classes(hidden)
        return self.moved(shapes, shifts.astype("float32")), logits.astype("float32")

    def revised(
        self, features: paddle.Tensor, shapes: paddle.Tensor, scores: paddle.Tensor
    ) -> list[paddle.Tensor]:
        """Give every cell's shape and scores again, after a look at the likeliest cells.

        The look counts in full from twice the best score that it left out, and fades to nothing at
        that score. So a tie for the last place changes nothing, and all runtimes agree.
        """
        count = min(MOST_SEEN, scores.shape[1]) if paddle.in_dynamic_mode() else MOST_SEEN
        best = scores.max(axis=2)
        floor = paddle.topk(_padded(best, count), count + 1)[0][:, count:]
        is_seen = (best > floor).astype("float32")
        # The seen cells are taken in the grid's order, so counting them finds each one's row.
        places = paddle.cumsum(is_seen, 1)
        keys, cells = paddle.topk(_padded(is_seen * (count + 1 - places), count), count)
        cells = cells * (keys > 0).astype("int64")
        moved, logits = self(features, detection.rows_of_each(shapes, cells))
        rows = (places - 1).clip(min=0).astype("int64")
        roots = detection.rows_of_each(detection.sigmoid_power(logits, 0.5), rows)
        share = ((best - floor) / (floor + _TINY)).clip(0, 1).unsqueeze(2)
        return [
            shapes + share * (detection.rows_of_each(moved, rows) - shapes),
            scores + share * (paddle.sqrt(scores) * roots - scores),
        ]

    def _matches(self, shapes: np.ndarray, batch: Batch) -> Targets:
        """Find the object that each of [N, count, ...] shapes learns, as `join_targets` does."""
        parts = []
        for number, (own, sample) in enumerate(zip(shapes, batch.samples, strict=True)):
            if len(sample.objects):
                wanted = self.true_shapes(sample.objects)
                overlaps = self.overlaps(own, wanted)
                rows = np.flatnonzero(overlaps.max(axis=1) > self.least_overlap)
                chosen = overlaps[rows].argmax(axis=1)
                found = sample.objects.classes[chosen], sample.objects.shares[chosen]
                parts.append((rows + number * len(own), wanted[chosen], *found))
        # A row of weight 0 lets a batch without objects run the same code as any.
        parts.append((np.zeros(1, np.int64), shapes[0, :1], np.zeros(1, np.int64), np.zeros(1)))
        names = "slots", "shapes", "classes", "weights"
        return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))

    def losses(
        self,
        features: paddle.Tensor,
        cells: tuple[paddle.Tensor, paddle.Tensor],
        targets: Targets,
        batch: Batch,
        grid: Grid,
    ) -> dict[str, paddle.Tensor]:
        """`cells` are the dense head's shapes and logits, and `targets` its matches."""
        shapes, dense_logits = (part.detach() for part in cells)
        best, matched = dense_logits.max(axis=2), targets["slots"][targets["weights"] > 0]
        merit = functional.sigmoid(best) + losses.filled(best, 0, matched, _MATCHED_LEAD)
        count = min(best.shape[1], max(_LEAST_LEARNED, math.prod(grid.size) // _PIXELS_FOR_A_BOX))
        chosen = paddle.topk(merit, count)[1]
        jitter = paddle.randn([*chosen.shape, 4]) * _JITTER
        shapes = self.moved(detection.rows_of_each(shapes, chosen), jitter)
        own = self._matches(shapes.numpy(), batch)
        slots, weights = own["slots"], own["weights"]

        moved, logits = self(features, shapes)
        fits = self.fits(losses.rows_at(moved, slots), own["shapes"])
        shares = losses.tensor(weights / (total := max(_LEAST_COUNT, float(weights.sum()))))
        found = losses.rows_at(logits, slots)
        places = np.arange(len(slots)) * logits.shape[2] + own["classes"]
        # As in the dense head, a score learns how well its box fits, and the classes compete.
        right = losses.values_at(found + functional.log_softmax(found), places)
        logits = unannotated.silenced(logits, batch.samples, slots[weights > 0])
        if len(ignored := ignored_slots(batch.samples, grid, targets)):
            numbers = chosen.numpy() + np.arange(len(chosen))[:, None] * best.shape[1]
            rows = np.flatnonzero(np.isin(numbers, ignored))
            logits = losses.silenced(logits, np.setdiff1d(rows, slots[weights > 0]))
        against = functional.softplus(logits).sum() / total
        return {
            "loss_look_cls": against - (right * fits.detach().clip(min=0) * shares).sum(),
            "loss_look_bbox": ((1 - fits) * shares).sum() * _BOX_WEIGHT,
        }


class LookingNetwork(detection.DetectorNetwork):
    """Gives the head's maps, and after them the neck's finest map for the second look."""

    def __init__(
        self, backbone: nn.Layer, neck: nn.Layer, head: nn.Layer, second_look: SecondLook
    ) -> None:
        super().__init__(backbone, neck, head)
        self.second_look = second_look

    def forward(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        levels = self.neck(self.backbone(image))
        return [*self.head(levels), levels[0]]
