"""What the detectors of rotated boxes share: their assigner and their loss."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np
import paddle
from paddle.nn.functional import elu

from paddlekit.errors import DataError
from paddlekit.inference.decoder import Decoder
from paddlekit.nn import detection, losses
from paddlekit.structures import rotated
from paddlekit.structures.sample import Batch, Instances, Sample
from paddlekit.tasks.det.assignment import Grid, match_by_alignment
from paddlekit.tasks.det.families.quality import (
    aligned_class_loss,
    box_shares,
    copied_for_matching,
    fit_class_biases,
)
from paddlekit.tasks.det.model import BaseDetector, Targets
from paddlekit.tasks.obb.decoder import RotatedDetection
from paddlekit.tasks.obb.gaussians import distance, gaussian, shapes_of

_CELLS_FOR_A_BOX, _BOX_WEIGHT = 7, 4.0


def _cells_inside(shapes: np.ndarray, grid: Grid) -> np.ndarray:
    """Say whether each cell's centre is in each box, as [boxes, cells].

    Boxes are a cell or wider.
    """
    offsets = grid.points - shapes[:, None, :2]
    sides = np.maximum(shapes[:, 2:4], grid.strides[0])
    axes = rotated.half_axes(sides, np.arctan2(shapes[:, 5], shapes[:, 4]) / 2)
    along, across = (
        np.abs(offsets @ axis[..., None])[..., 0] < np.square(axis).sum(1, keepdims=True)
        for axis in axes
    )
    return along & across


class _RotatedDetector(BaseDetector):
    """A dense detector of rotated boxes.

    Its network's channels are a shift of the centre, two sides, `angle_channels`, and the classes.
    A subclass gives `build_net`, `doubled_angle` and `angle_loss`.
    """

    model_type = RotatedDetection.model_type
    decoder_class: ClassVar[type[Decoder]] = RotatedDetection
    angle_channels: ClassVar[int]
    learns_from_windows = True
    _looks_again = False  # whether the network has a `second_look`

    def doubled_angle(self, angles: paddle.Tensor) -> paddle.Tensor:
        """Turn the angle channels on axis 1 into a vector at twice the first side's angle."""
        raise NotImplementedError

    def angle_loss(self, angles: paddle.Tensor, wanted: np.ndarray) -> paddle.Tensor:
        """Return a loss for each match's angle, which ProbIoU can't see in a square box."""
        raise NotImplementedError

    def check_samples(self, samples: list[Sample]) -> None:
        super().check_samples(samples)
        for sample in samples:
            if len(sample.objects) and sample.objects.corners is None:
                raise DataError(
                    f"{sample.name} has no rotated boxes after the transforms. Steps of your own "
                    "may change its pixels, but must leave its geometry to paddlekit's."
                )

    def fit_priors(self, samples: Iterable[Sample]) -> None:
        tensors = self.net.state_dict()
        dense = (name for name in self.head_names() if not name.startswith("second_look."))
        biases = [tensors[name] for name in dense if name.endswith("bias")]
        fit_class_biases(biases, samples, self.strides)

    def assign(self, objects: Instances, grid: Grid) -> Targets:
        """Assign nothing yet, since task-aligned matching needs the network's outputs."""
        return {"slots": np.zeros(0, np.int64), "objects": np.zeros(0, np.int64)}

    def _split(self, channels: paddle.Tensor) -> list[paddle.Tensor]:
        return paddle.split(channels, [2, 2, self.angle_channels, self.num_classes], axis=1)

    def _shapes(self, level: paddle.Tensor, stride: int) -> paddle.Tensor:
        shift, sides, angles, _ = self._split(level)
        x, y = detection.cell_numbers(level)
        places = [shift[:, :1] + x + 0.5, shift[:, 1:] + y + 0.5, elu(sides) + 1]
        return paddle.concat([paddle.concat(places, 1) * stride, self.doubled_angle(angles)], 1)

    def _targets(self, shapes: paddle.Tensor, logits: paddle.Tensor, batch: Batch) -> Targets:
        grid, parts = self.grid_of(batch.images), []
        both = paddle.concat([shapes.detach(), logits.detach()], axis=2)
        for objects, cells, scores in copied_for_matching(both, 6, batch.samples):
            wanted = shapes_of(np.zeros((0, 4, 2)) if objects.corners is None else objects.corners)
            is_inside, overlaps = _cells_inside(wanted, grid), np.zeros((len(wanted), len(cells)))
            box, cell = np.nonzero(is_inside)
            pair = (gaussian(*rows.T.astype(np.float64)) for rows in (wanted[box], cells[cell]))
            overlaps[box, cell] = (1 - distance(next(pair), next(pair))).clip(0)
            found = match_by_alignment(
                objects.boxes, grid, overlaps, is_inside, scores, _CELLS_FOR_A_BOX
            )
            parts.append({**found, "shapes": wanted[found["objects"]]})
        return self.join_targets(parts, batch.samples, grid)

    def loss(self, outputs: list[paddle.Tensor], batch: Batch) -> dict[str, paddle.Tensor]:
        levels = [level.astype("float32") for level in outputs[: len(self.strides)]]
        grid = self.grid_of(batch.images)
        shapes = detection.by_cell(list(map(self._shapes, levels, self.strides)))
        _, angles, logits = detection.by_cell(levels).split(
            [4, self.angle_channels, self.num_classes], axis=2
        )
        targets = self._targets(shapes, logits, batch)
        slots, wanted = targets["slots"], targets["shapes"]
        # In cells, where float32 holds a Gaussian's determinant.
        scale = np.ones((len(slots), 6), np.float32)
        scale[:, :4] /= grid.cell_strides[slots % len(grid.points), None]
        found = losses.rows_at(shapes, slots) * losses.tensor(scale)
        pair = (
            gaussian(*paddle.unbind(rows, 1)) for rows in (found, losses.tensor(wanted * scale))
        )
        shares = losses.tensor(box_shares(targets))
        parts = {
            "loss_cls": aligned_class_loss(logits, targets, batch.samples, grid),
            "loss_bbox": (distance(next(pair), next(pair), paddle) * shares).sum() * _BOX_WEIGHT,
            "loss_angle": (self.angle_loss(losses.rows_at(angles, slots), wanted) * shares).sum(),
        }
        if self._looks_again:
            cells = shapes, logits
            parts |= self.net.second_look.losses(outputs[-1], cells, targets, batch, grid)
        return losses.with_total(**parts)

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        shapes, scores = [], []
        for number, level in enumerate(outputs[: len(self.strides)]):
            shapes.append(self._shapes(level, self.strides[number]))
            scores.append(detection.sigmoid_power(self._split(level)[3], 1.0))
        cells = [detection.by_cell(shapes), detection.by_cell(scores)]
        return self.net.second_look.revised(outputs[-1], *cells) if self._looks_again else cells
