"""PP-PicoDet (Yu et al., 2021), in its second form: LCNet, LC-PAN and a task-aligned head."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional
from paddle.nn.functional import hardswish

from paddlekit.core.sample import Batch, Instances
from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone
from paddlekit.nn import detection, losses
from paddlekit.nn.layers import ConvNorm, SeparableConv, global_average
from paddlekit.tasks.det.assignment import Grid, match_adaptively, match_aligned, sides_from
from paddlekit.tasks.det.ignored import ignored_slots
from paddlekit.tasks.det.model import BaseDetector, Targets
from paddlekit.tasks.det.nms import Suppression
from paddlekit.utils import checks
from paddlekit.weights.paddledet import coco_weights

# The backbone, the neck's width and the head's depth.
SIZES = {
    "S": ("PPLCNet_x0.75", 96, 2),
    "M": ("PPLCNet_x1.5", 128, 4),
    "L": ("PPLCNet_x2.0", 160, 4),
}
_BINS = 8  # a distance is a distribution over 0 to 7 cells
_BOX_WEIGHT, _BIN_WEIGHT, _BACKGROUND_WEIGHT = 2.5, 0.5, 0.75


def _separable(in_channels: int, out_channels: int, stride: int = 1) -> nn.Layer:
    return SeparableConv(in_channels, out_channels, 5, stride, hardswish)


class PathAggregation(nn.Layer):
    """Three levels go down and up again, and give a fourth at stride 64."""

    def __init__(self, in_channels: Sequence[int], width: int) -> None:
        super().__init__()

        def merger() -> nn.Layer:
            return nn.Sequential(_separable(2 * width, 2 * width), _separable(2 * width, width))

        self.laterals = nn.LayerList(
            [ConvNorm(c, width, 1, activation=hardswish) for c in in_channels]
        )
        self.top_down = nn.LayerList([merger(), merger()])
        self.downsamples = nn.LayerList([_separable(width, width, 2) for _ in range(2)])
        self.bottom_up = nn.LayerList([merger(), merger()])
        self.top_from_input = _separable(width, width, 2)
        self.top_from_output = _separable(width, width, 2)

    def forward(self, features: list[paddle.Tensor]) -> list[paddle.Tensor]:
        inner = [self.laterals[number](features[number - 3]) for number in range(3)]
        for step, number in enumerate((1, 0)):
            coarser = detection.upsample_to(inner[number + 1], inner[number])
            inner[number] = self.top_down[step](paddle.concat([coarser, inner[number]], axis=1))
        levels = [inner[0]]
        for step in range(2):
            finer = self.downsamples[step](levels[-1])
            levels.append(self.bottom_up[step](paddle.concat([finer, inner[step + 1]], axis=1)))
        levels.append(self.top_from_input(inner[2]) + self.top_from_output(levels[-1]))
        return levels


class _LevelHead(nn.Layer):
    """Its channels are the bins of four distances, a quality, then the classes."""

    def __init__(self, width: int, depth: int, num_classes: int) -> None:
        super().__init__()
        self.tower = nn.Sequential(*(_separable(width, width) for _ in range(depth)))
        self.gate = detection.output_conv(width, width, 1)
        self.gated = ConvNorm(width, width, 1, activation=hardswish)
        self.classes = detection.output_conv(width, num_classes, 1, detection.RARE)
        self.sides = detection.output_conv(width, 4 * _BINS, 1)
        self.quality = nn.Sequential(ConvNorm(width, 1, 5, activation=hardswish), ConvNorm(1, 1, 1))

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = self.tower(x)
        gated = self.gated(x * functional.sigmoid(self.gate(global_average(x))))
        return paddle.concat([self.sides(gated), self.quality(x), self.classes(gated)], axis=1)


class PicoHead(nn.Layer):
    def __init__(self, width: int, depth: int, num_classes: int) -> None:
        super().__init__()
        self.levels = nn.LayerList([_LevelHead(width, depth, num_classes) for _ in range(4)])

    def forward(self, levels: list[paddle.Tensor]) -> list[paddle.Tensor]:
        return [head(levels[number]) for number, head in enumerate(self.levels)]


def _scores(classes: paddle.Tensor, quality: paddle.Tensor) -> paddle.Tensor:
    return detection.sigmoid_power(classes, 0.5) * detection.sigmoid_power(quality, 0.5)


def _log_against(scores: paddle.Tensor) -> paddle.Tensor:
    return paddle.log(1 + 1e-6 - scores)


# A small object's first box is far too large. Weighed by that IoU alone, it would never shrink.
_LEAST_PULL = 0.3
_PUBLISHED_AP = {"S": 32.5, "M": 37.5, "L": 39.4}


class PicoDet(BaseDetector):
    """`size` is 'S', 'M' or 'L'. `backbone` replaces that size's LCNet.

    Cells are matched to boxes by position (ATSS) for `static_assigner_epoch` epochs, and from then
    on by what they predict.
    """

    strides = (8, 16, 32, 64)
    presets: ClassVar = {f"PicoDet-{size}": {"size": size} for size in SIZES}
    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        **{
            f"COCO for {backbone}": coco_weights(
                f"picodet_{size.lower()}_416_coco_lcnet", _PUBLISHED_AP[size]
            )
            for size, (backbone, _, _) in SIZES.items()
        },
    }

    def __init__(
        self,
        num_classes: int = 80,
        size: str = "S",
        *,
        backbone: str | None = None,
        static_assigner_epoch: int = 100,
        nms_score_threshold: float = 0.025,
        nms_topk: int = 1000,
        nms_keep_topk: int = 100,
        nms_iou_threshold: float = 0.6,
        input_channel: int = 3,
    ) -> None:
        usual, self._width, self._depth = SIZES[checks.one_of("size", size, SIZES)]
        nms = Suppression.checked(
            "greedy", nms_score_threshold, nms_topk, nms_keep_topk, nms_iou_threshold
        )
        super().__init__(num_classes, backbone or usual, nms, input_channel)
        self._static_epochs = checks.whole_number("static_assigner_epoch", static_assigner_epoch, 0)

    def build_net(self) -> nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel)
        neck = PathAggregation(backbone.channels[-3:], self._width)
        head = PicoHead(self._width, self._depth, self.num_classes)
        return detection.DetectorNetwork(backbone, neck, head)

    def head_names(self) -> list[str]:
        return [name for name in self.net.state_dict() if ".classes." in name]

    def assign(self, objects: Instances, grid: Grid) -> Targets:
        slots, chosen = match_adaptively(objects.boxes, grid)
        return {"slots": slots, "objects": chosen}

    def _predictions(self, outputs: Any, classes: list[np.ndarray]) -> tuple[np.ndarray, list]:
        """[N, cells, 4] boxes, and each image's [classes, cells] scores for the classes given.

        All come from the device in one copy, and the scores of other classes stay there.
        """
        count, width = len(classes), outputs[0].shape[1]
        owners = np.repeat(np.arange(count), [len(own) for own in classes])
        quality_rows = owners * width + 4 * _BINS
        with paddle.no_grad():
            levels = [level.astype("float32") for level in outputs]
            boxes = [self._boxes(level[:, : 4 * _BINS], n) for n, level in enumerate(levels)]
            parts = [paddle.concat([own.flatten(2) for own in boxes], axis=2).flatten(0, 1)]
            if len(owners):
                maps = paddle.concat([level.flatten(2) for level in levels], axis=2)
                class_rows = quality_rows + 1 + np.concatenate(classes)
                parts.append(
                    _scores(*(losses.rows_at(maps, r) for r in (class_rows, quality_rows)))
                )
            corners, scores = np.split(paddle.concat(parts).numpy(), [4 * count])
        by_image = [scores[owners == number] for number in range(count)]
        return corners.reshape(count, 4, -1).transpose(0, 2, 1), by_image

    def _aligned_targets(self, outputs: Any, batch: Batch, grid: Grid) -> Targets:
        present = [np.unique(sample.objects.classes) for sample in batch.samples]
        boxes, scores = self._predictions(outputs, present)
        parts = []
        for number, sample in enumerate(batch.samples):
            objects = sample.objects
            own_scores = scores[number][np.searchsorted(present[number], objects.classes)]
            matches, merit = match_aligned(objects.boxes, grid, boxes[number], own_scores)
            parts.append({"slots": matches.slots, "objects": matches.boxes, "merit": merit})
        return self.join_targets(parts, batch.samples, grid)

    def loss(self, outputs: Any, batch: Batch) -> dict[str, paddle.Tensor]:
        grid, targets = self.grid_of(batch.images), batch.targets
        if batch.epoch >= self._static_epochs:
            targets = self._aligned_targets(outputs, batch, grid)
        slots, own = targets["slots"], targets["slots"] % len(grid.points)
        wanted = sides_from(grid.points[own], targets["boxes"]) / grid.cell_strides[own, None]
        cells = detection.by_cell(outputs).astype("float32")
        bins, quality, logits = cells.split([4 * _BINS, 1, self.num_classes], axis=2)
        logits = losses.silenced(logits, ignored_slots(batch.samples, grid, targets))

        log_bins = functional.log_softmax(losses.rows_at(bins, slots).reshape([-1, 4, _BINS]))
        sides = (log_bins.exp() * losses.tensor(np.arange(_BINS))).sum(axis=2)
        outward = np.array([-1, -1, 1, 1])
        iou, fit = losses.overlaps(sides * losses.tensor(outward), losses.tensor(wanted * outward))
        weights = losses.tensor(targets["weights"])
        merit = (losses.tensor(targets["merit"]) if "merit" in targets else iou.detach()) * weights
        pull = paddle.maximum(merit, _LEAST_PULL * weights)
        pull = pull / pull.sum().clip(min=1.0)
        nearness = (1 - np.abs(wanted.clip(0, _BINS - 1.01)[..., None] - np.arange(_BINS))).clip(0)

        # Varifocal loss (Zhang et al., 2021): a matched cell's score learns how good its box is.
        places, is_real = slots * self.num_classes + targets["classes"], targets["weights"] > 0
        log_scores = (functional.log_sigmoid(logits) + functional.log_sigmoid(quality)) / 2
        scores = log_scores.exp()
        emphasis = losses.filled(scores, _BACKGROUND_WEIGHT, places[is_real], 0)
        background = _log_against(scores) * (emphasis * scores.detach() * scores.detach())
        log_matched = losses.values_at(log_scores, places)
        matched = log_matched * merit + _log_against(log_matched.exp()) * (1 - merit)
        likelihood = background.sum() + (matched * losses.tensor(is_real)).sum()
        spread = (log_bins * losses.tensor(nearness)).sum(axis=[1, 2])
        return losses.with_total(
            loss_cls=-likelihood / merit.sum().clip(min=1.0),
            loss_bbox=((1 - fit) * pull).sum() * _BOX_WEIGHT,
            loss_dfl=-(spread * pull).sum() * (_BIN_WEIGHT / 4),
        )

    def _boxes(self, bins: paddle.Tensor, number: int) -> paddle.Tensor:
        distances = paddle.arange(_BINS).astype("float32").reshape([_BINS, 1, 1])
        bins = bins.reshape([0, 4, _BINS, bins.shape[2], bins.shape[3]])
        sides = (functional.softmax(bins, axis=2) * distances).sum(axis=2)
        return detection.boxes_around(sides, self.strides[number])

    def decode(self, outputs: Any) -> list[paddle.Tensor]:
        boxes, scores = [], []
        for number, level in enumerate(outputs):
            bins, quality, classes = paddle.split(level, [4 * _BINS, 1, self.num_classes], axis=1)
            boxes.append(self._boxes(bins, number))
            scores.append(_scores(classes, quality))
        return [detection.by_cell(boxes), detection.by_cell(scores)]
