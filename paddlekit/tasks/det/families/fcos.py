"""FCOS (Tian et al., 2019), with the generalised IoU loss, and either of two assigners."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal, get_args

import numpy as np
import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.errors import UsageError
from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone, dinov2
from paddlekit.models.fitting import Fitting
from paddlekit.nn import detection, losses
from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import ConvNorm, GroupNormConv, Series
from paddlekit.nn.pyramids import FeaturePyramid
from paddlekit.runtime import checks
from paddlekit.structures.sample import Batch, Instances, Sample
from paddlekit.tasks.det.assignment import Grid, match_aligned, match_centres, sides_from
from paddlekit.tasks.det.families.quality import (
    aligned_class_loss,
    box_shares,
    class_scores,
    copied_for_matching,
    fit_class_biases,
    without_unlabelled,
)
from paddlekit.tasks.det.families.second_look import LookingNetwork, SecondLook
from paddlekit.tasks.det.model import BaseDetector, Targets
from paddlekit.tasks.det.nms import Suppression
from paddlekit.weights.paddledet import coco_weights

HeadNorm = Literal["group", "batch"]

_STRIDES = (4, 8, 16, 32, 64, 128)
_CUT_STRIDE = 16
_LARGEST_SIZE_FOR_3_LEVELS = 640
NORM_GROUPS = 32
_OUTWARD = np.array([-1, -1, 1, 1], np.float32)
_CELLS_FOR_A_BOX = 9
_FIRST_SIDE = 2.0  # in cells; above 0, or the ReLU would start with no gradient
_LEAST_CENTERNESS = 0.1  # for a box that is thinner than a cell
_ALIGNED_CELLS, _BOX_WEIGHT = 7, 4.0
_ALIGNED_THRESHOLD = 0.02  # its scores are lower, being no square roots


class LevelTowers(nn.LayerList):
    """A tower with BatchNorm for each level, since the levels' statistics differ."""

    def __init__(self, width: int, depth: int, levels: int) -> None:
        layers = (
            (ConvNorm(width, width, 3, activation=relu) for _ in range(depth))
            for _ in range(levels)
        )
        super().__init__([Series(*own) for own in layers])

    def at(self, level: int) -> nn.Layer:
        return self[level]


class SharedTower(nn.Sequential):
    """One tower with GroupNorm, which all levels share."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__(*(GroupNormConv(width, width) for _ in range(depth)))

    def at(self, level: int) -> nn.Layer:
        return self


def tower(width: int, depth: int, levels: int, norm: HeadNorm) -> LevelTowers | SharedTower:
    """The convolutions before one of a head's outputs."""
    return SharedTower(width, depth) if norm == "group" else LevelTowers(width, depth, levels)


def level_strides(levels: int, first_stride: int, width: int) -> tuple[int, ...]:
    """The stride of each level. It refuses the shapes that FCOS can't have."""
    if levels not in (3, 5) or width % NORM_GROUPS:
        raise UsageError("FCOS takes 3 or 5 levels, and fpn_channels in multiples of 32.")
    if first_stride not in (4, 8) and (first_stride, levels) != (16, 3):
        raise UsageError("FCOS takes a first_stride of 4 or 8, or of 16 with levels=3.")
    return _STRIDES[_STRIDES.index(first_stride) :][:levels]


def pyramid_on(
    backbone: Backbone, strides: Sequence[int], width: int, cuts_backbone: bool
) -> FeaturePyramid:
    """Build the neck for those levels, after any cut of the backbone."""
    if cuts_backbone:
        if type(backbone) is not Backbone:
            raise UsageError("That backbone is no chain of stages. Leave cut_backbone out.")
        backbone.end_at(_CUT_STRIDE)
    last = backbone.strides[-1]
    maps = (last // strides[0]).bit_length()
    if last > strides[-1]:
        raise UsageError("With a first_stride of 4, FCOS needs 5 levels or cut_backbone=True.")
    return FeaturePyramid(backbone.channels[-maps:], width, len(strides) - maps)


class FCOSHead(nn.Layer):
    """The head that all levels share. It gives four distances, any centerness, and the classes."""

    def __init__(
        self,
        width: int,
        depth: int,
        levels: int,
        num_classes: int,
        has_centerness: bool = True,
        norm: HeadNorm = "group",
    ) -> None:
        super().__init__()
        self.class_tower = tower(width, depth, levels, norm)
        self.box_tower = tower(width, depth, levels, norm)
        self.classes = detection.output_conv(width, num_classes, 3, detection.RARE)
        self.sides = detection.output_conv(width, 4, 3, _FIRST_SIDE)
        self.centerness = detection.output_conv(width, 1, 3) if has_centerness else None
        one = nn.initializer.Constant(1.0)
        self.scales = nn.ParameterList([self.create_parameter([1], one) for _ in range(levels)])

    def forward(self, levels: list[paddle.Tensor]) -> list[paddle.Tensor]:
        outputs = []
        for number, level in enumerate(levels):
            shapes = self.box_tower.at(number)(level)
            classes = self.classes(self.class_tower.at(number)(level))
            sides = relu(self.sides(shapes) * self.scales[number])
            centerness = [] if self.centerness is None else [self.centerness(shapes)]
            outputs.append(paddle.concat([sides, *centerness, classes], axis=1))
        return outputs


class FCOS(BaseDetector):
    """The defaults are those of PaddleDetection's checkpoints.

    `levels` is 5 (strides 8 to 128) or 3 (8 to 32). Fewer `fpn_channels` and `head_convs` make it
    several times as fast. Where no object is small, so does a `first_stride` of 16, with which
    the 3 levels have strides 16 to 64. One of 4 finds tiny objects better. `cut_backbone` drops the
    backbone's stage at stride 32, which holds most of its weights and gains a small dataset little.

    With the `assigner` 'centres', the cells at a box's centre learn it, and a score is the
    geometric mean of the class's and the centerness. With 'aligned', as in TOOD (Feng et al.,
    2021), the cells that already find it best do, and a class's score learns how well its box fits.

    With the `head_norm` 'group', each score depends on all the rest of the image. With 'batch' it
    does not, so the recipe takes that for a model that learns from windows.

    With `second_look`, a small head corrects the likeliest boxes and scores them again, from the
    features within and around each. It needs the `assigner` 'aligned'.
    """

    learns_from_windows = True
    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        "COCO for ResNet50": coco_weights("fcos_r50_fpn_multiscale_2x_coco", 41.8),
    }

    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "ResNet50",
        *,
        levels: int = 5,
        fpn_channels: int = 256,
        head_convs: int = 4,
        nms_score_threshold: float = 0.2,
        nms_topk: int = 1000,
        nms_keep_topk: int = 100,
        nms_iou_threshold: float = 0.6,
        input_channel: int = 3,
        assigner: Literal["centres", "aligned"] = "centres",
        first_stride: Literal[4, 8, 16] = 8,
        head_norm: HeadNorm = "group",
        cut_backbone: bool = False,
        second_look: bool = False,
    ) -> None:
        nms = Suppression.checked(
            "greedy", nms_score_threshold, nms_topk, nms_keep_topk, nms_iou_threshold
        )
        super().__init__(num_classes, backbone, nms, input_channel)
        checks.one_of("head_norm", head_norm, get_args(HeadNorm))
        self._norm = head_norm
        self._width = checks.whole_number("fpn_channels", fpn_channels)
        self._depth = checks.whole_number("head_convs", head_convs)
        self.strides = level_strides(levels, first_stride, self._width)
        self._is_aligned = checks.one_of("assigner", assigner, ("centres", "aligned")) == "aligned"
        if second_look and not self._is_aligned:
            raise UsageError("FCOS's second_look needs assigner='aligned'.")
        self._cuts_backbone, self._looks_again = bool(cut_backbone), bool(second_look)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        if not fitting.is_shape_free:
            return {}
        levels = 3 if fitting.image_size <= _LARGEST_SIZE_FOR_3_LEVELS else 5
        light = {"fpn_channels": 64, "head_convs": 2, "levels": levels} if fitting.is_light else {}
        aligned = {"assigner": "aligned", "nms_score_threshold": _ALIGNED_THRESHOLD}
        return {"backbone": fitting.usual_backbone, **light, **aligned}

    def build_net(self) -> nn.Layer:
        has_only_patches = self.strides[0] == dinov2.STRIDE and self.backbone in dinov2.WEIGHTS
        build = dinov2.CoarseBackbone if has_only_patches else build_backbone
        backbone, levels = build(self.backbone, self.card.input_channel), len(self.strides)
        neck = pyramid_on(backbone, self.strides, self._width, self._cuts_backbone)
        head = FCOSHead(
            self._width, self._depth, levels, self.num_classes, not self._is_aligned, self._norm
        )
        if not self._looks_again:
            return detection.DetectorNetwork(backbone, neck, head)
        look = SecondLook(self._width, self.strides[0], self.num_classes)
        return LookingNetwork(backbone, neck, head, look)

    def fit_priors(self, samples: Iterable[Sample]) -> None:
        if self._is_aligned:
            fit_class_biases([self.net.head.classes.bias], samples, self.strides)

    def assign(self, objects: Instances, grid: Grid) -> Targets:
        if self._is_aligned:  # that has to wait for the network's outputs
            return {"slots": np.zeros(0, np.int64), "objects": np.zeros(0, np.int64)}
        slots, chosen = match_centres(objects.boxes, grid)
        sides = (
            sides_from(grid.points[slots], objects.boxes[chosen]) / grid.cell_strides[slots, None]
        )
        pairs = np.sort(sides.reshape(-1, 2, 2), axis=1).clip(1e-6)
        centerness = np.sqrt((pairs[:, 0] / pairs[:, 1]).prod(axis=1)).clip(_LEAST_CENTERNESS)
        # Every object counts the same, though a small one has fewer cells.
        boost = _CELLS_FOR_A_BOX / np.bincount(chosen)[chosen]
        return {
            "slots": slots,
            "objects": chosen,
            "sides": sides,
            "centerness": centerness,
            "boost": boost,
        }

    def _aligned_targets(self, cells: paddle.Tensor, batch: Batch, grid: Grid) -> Targets:
        parts = []
        for objects, sides, scores in copied_for_matching(cells, 4, batch.samples):
            boxes = np.tile(grid.points, 2) + sides * grid.cell_strides[:, None] * _OUTWARD
            parts.append(match_aligned(objects.boxes, grid, boxes, scores, _ALIGNED_CELLS))
        return self.join_targets(parts, batch.samples, grid)

    def _aligned_loss(self, outputs: list[paddle.Tensor], batch: Batch) -> dict[str, paddle.Tensor]:
        grid = self.grid_of(batch.images)
        cells = detection.by_cell(outputs[: len(self.strides)]).astype("float32")
        targets = self._aligned_targets(cells, batch, grid)
        slots, own = targets["slots"], targets["slots"] % len(grid.points)
        sides, logits = cells.split([4, self.num_classes], axis=2)
        found = losses.rows_at(sides, slots) * losses.tensor(_OUTWARD)
        wanted = sides_from(grid.points[own], targets["boxes"]) / grid.cell_strides[own, None]
        _, giou = losses.overlaps(found, losses.tensor(wanted * _OUTWARD))
        parts = {
            "loss_cls": aligned_class_loss(logits, targets, batch.samples, grid),
            "loss_bbox": ((1 - giou) * losses.tensor(box_shares(targets))).sum() * _BOX_WEIGHT,
        }
        if self._looks_again:
            reach = sides.detach() * losses.tensor(grid.cell_strides[:, None] * _OUTWARD)
            boxes = losses.tensor(np.tile(grid.points, 2)) + reach
            parts |= self.net.second_look.losses(outputs[-1], (boxes, logits), targets, batch, grid)
        return losses.with_total(**parts, **self.field_losses(outputs, targets, batch))

    def field_losses(
        self, outputs: list[paddle.Tensor], targets: Targets, batch: Batch
    ) -> dict[str, paddle.Tensor]:
        """What a subclass learns besides boxes, from the aligned assigner's matches."""
        return {}

    def loss(self, outputs: list[paddle.Tensor], batch: Batch) -> dict[str, paddle.Tensor]:
        if self._is_aligned:
            return self._aligned_loss(outputs, batch)
        targets = batch.targets
        slots, centerness = targets["slots"], targets["centerness"]
        weights = targets["weights"] * targets["boost"]
        cells = detection.by_cell(outputs).astype("float32")
        geometry, logits = cells.split([5, self.num_classes], axis=2)
        logits = without_unlabelled(logits, targets, batch.samples, self.grid_of(batch.images))
        sides, centre_logits = losses.rows_at(geometry, slots).split([4, 1], axis=1)
        places = slots * self.num_classes + targets["classes"]

        outward, count = losses.tensor(_OUTWARD), max(1.0, float(weights.sum()))
        _, giou = losses.overlaps(sides * outward, losses.tensor(targets["sides"]) * outward)
        emphasis = weights * centerness / max(float(weights @ centerness), 1e-6)
        centring = losses.cross_entropy(centre_logits.flatten(), losses.tensor(centerness))
        return losses.with_total(
            loss_cls=losses.focal_loss(logits, places, weights) / count,
            loss_bbox=((1 - giou) * losses.tensor(emphasis)).sum(),
            loss_centerness=(centring * losses.tensor(weights / count)).sum(),
        )

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        boxes, scores = [], []
        sections = [4, self.num_classes] if self._is_aligned else [4, 1, self.num_classes]
        for number, level in enumerate(outputs[: len(self.strides)]):
            parts = paddle.split(level, sections, axis=1)
            scores.append(class_scores(parts[-1], parts[1:-1]))
            boxes.append(detection.boxes_around(parts[0], self.strides[number]))
        cells = [detection.by_cell(boxes), detection.by_cell(scores)]
        return self.net.second_look.revised(outputs[-1], *cells) if self._looks_again else cells
