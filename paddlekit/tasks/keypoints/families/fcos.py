"""FCOS with keypoints, for any number of objects."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import paddle
from paddle import nn

from paddlekit.models.backbones import build_backbone
from paddlekit.models.fitting import Fitting
from paddlekit.nn import detection, losses
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Batch, Sample
from paddlekit.tasks.det.assignment import Grid
from paddlekit.tasks.det.families import fcos
from paddlekit.tasks.det.families.quality import box_shares
from paddlekit.tasks.det.families.second_look import SecondLook
from paddlekit.tasks.det.model import Targets
from paddlekit.tasks.keypoints.families.base import _KeypointModel
from paddlekit.tasks.keypoints.field import points_of
from paddlekit.tasks.keypoints.heat_maps import HeatMapHead, heat_losses
from paddlekit.tasks.keypoints.stored_points import Names

_GUESS_UNIT = 4.0  # in cells, which is about half of an object on its level
_GUESS_WEIGHT, _SURPRISE_WEIGHT = 2.0, 0.5


class _GuessHead(nn.Layer):
    """Gives the way from each cell to each point of its object, and how far off that may be."""

    def __init__(
        self, width: int, depth: int, levels: int, count: int, norm: fcos.HeadNorm
    ) -> None:
        super().__init__()
        self.tower = fcos.tower(width, depth, levels, norm)
        self.keypoints = detection.output_conv(width, 3 * count, 3)

    def forward(self, levels: list[paddle.Tensor]) -> list[paddle.Tensor]:
        return [self.keypoints(self.tower.at(n)(level)) for n, level in enumerate(levels)]


class _Network(detection.DetectorNetwork):
    """Gives FCOS's maps, the guesses on each level, the heat maps, and the neck's finest map."""

    def __init__(
        self,
        detector: Sequence[nn.Layer],
        second_look: SecondLook | None,
        guess_head: _GuessHead,
        heat_head: HeatMapHead,
    ) -> None:
        super().__init__(*detector)
        self.second_look, self.guess_head, self.heat_head = second_look, guess_head, heat_head

    def forward(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        features = self.backbone(image)
        levels = self.neck(features)
        return [*self.head(levels), *self.guess_head(levels), self.heat_head(features), levels[0]]


class KeypointFCOS(_KeypointModel, fcos.FCOS):
    """Finds objects as FCOS does, and each one's points on heat maps that all objects share.

    `keypoints` is the points' names, or their count. `skeleton` lists the pairs of names that a
    picture joins. `class_keypoints` lists each class's points, if the classes have different ones.
    The other arguments are as in FCOS.
    """

    def __init__(
        self,
        num_classes: int = 1,
        backbone: str = "ResNet50",
        *,
        keypoints: int | Names = 17,
        skeleton: Sequence[Names] = (),
        class_keypoints: Sequence[Names] | None = None,
        levels: int = 5,
        fpn_channels: int = 256,
        head_convs: int = 4,
        nms_score_threshold: float = 0.02,
        nms_topk: int = 1000,
        nms_keep_topk: int = 20,
        nms_iou_threshold: float = 0.75,
        input_channel: int = 3,
        first_stride: Literal[4, 8, 16] = 8,
        head_norm: fcos.HeadNorm = "group",
        cut_backbone: bool = False,
        second_look: bool = False,
    ) -> None:
        super().__init__(
            num_classes,
            backbone,
            levels=levels,
            fpn_channels=fpn_channels,
            head_convs=head_convs,
            nms_score_threshold=nms_score_threshold,
            nms_topk=nms_topk,
            nms_keep_topk=nms_keep_topk,
            nms_iou_threshold=nms_iou_threshold,
            input_channel=input_channel,
            assigner="aligned",
            first_stride=first_stride,
            head_norm=head_norm,
            cut_backbone=cut_backbone,
            second_look=second_look,
        )
        self.choose_points(keypoints, skeleton, class_keypoints)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        arguments = fcos.FCOS.fitted_arguments(fitting)
        return {name: value for name, value in arguments.items() if name != "assigner"}

    def build_net(self) -> nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel)
        neck = fcos.pyramid_on(backbone, self.strides, self._width, self._cuts_backbone)
        shape = self._width, self._depth, len(self.strides)
        head = fcos.FCOSHead(*shape, self.num_classes, False, self._norm)
        look = None
        if self._looks_again:
            look = SecondLook(self._width, self.strides[0], self.num_classes)
        guesses = _GuessHead(*shape, self.num_keypoints, self._norm)
        heat = HeatMapHead(backbone, min(self._width, 128), self.num_keypoints)
        return _Network((backbone, neck, head), look, guesses, heat)

    def join_targets(self, parts: list[Targets], samples: list[Sample], grid: Grid) -> Targets:
        count = self.num_keypoints
        parts = [
            {**part, "points": points_of(sample.objects, count)[part["objects"]]}
            for part, sample in zip(parts, samples, strict=True)
        ]
        return super().join_targets(parts, samples, grid)

    def _guesses(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        return outputs[len(self.strides) : 2 * len(self.strides)]

    def field_losses(
        self, outputs: list[paddle.Tensor], targets: Targets, batch: Batch
    ) -> dict[str, paddle.Tensor]:
        grid, points = self.grid_of(batch.images), targets["points"]
        cells, is_known = targets["slots"] % len(grid.points), points[..., 2:] > 0
        units = _GUESS_UNIT * grid.cell_strides[cells, None, None]
        wanted = np.where(is_known, points[..., :2] - grid.points[cells, None], 0) / units
        # An error counts as a share of its object's size, and each object's points together as one.
        sides = box_ops.sizes(targets["boxes"]).max(axis=1).clip(grid.cell_strides[cells])
        shares = box_shares(targets) / sides / is_known.sum(axis=(1, 2)).clip(1)
        weights = losses.tensor(is_known * units * shares[:, None, None])
        found = losses.rows_at(detection.by_cell(self._guesses(outputs)), targets["slots"])
        ways, expected = found.astype("float32").reshape([0, -1, 3]).split([2, 1], axis=2)
        errors = (ways - losses.tensor(wanted)).abs().sum(axis=2, keepdim=True)
        surprise = (expected - errors.detach() / 2).abs()
        return {
            "loss_guess": ((errors + surprise * _SURPRISE_WEIGHT) * weights).sum() * _GUESS_WEIGHT,
            **heat_losses(outputs[-2], batch.targets),
        }

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        guesses = []
        for number, level in enumerate(self._guesses(outputs)):
            ways = detection.by_cell([level]).reshape([0, -1, self.num_keypoints, 3]) * _GUESS_UNIT
            centres = detection.cell_places(level) + 0.5
            centres = paddle.concat([centres, centres[:, :1] * 0], axis=1).unsqueeze(1)
            guesses.append((ways + centres) * self.strides[number])
        return [*super().decode(outputs), paddle.concat(guesses, axis=1), outputs[-2]]
