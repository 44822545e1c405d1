"""PP-PicoDet (Yu et al., 2021), in its second form: LCNet, LC-PAN and a task-aligned head."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import paddle
from paddle import nn
from paddle.nn import functional
from paddle.nn.functional import hardswish

from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone
from paddlekit.nn import detection
from paddlekit.nn.layers import ConvNorm, SeparableConv, global_average
from paddlekit.runtime import checks
from paddlekit.tasks.det.families.side_bins import _SideBinDetector
from paddlekit.tasks.det.nms import Suppression
from paddlekit.weights.paddledet import coco_weights, squashed

# The backbone, the neck's width and the head's depth.
SIZES = {
    "S": ("PPLCNet_x0.75", 96, 2),
    "M": ("PPLCNet_x1.5", 128, 4),
    "L": ("PPLCNet_x2.0", 160, 4),
}
_BINS = 8  # a distance is a distribution over 0 to 7 cells


def wide_separable(in_channels: int, out_channels: int, stride: int = 1) -> nn.Layer:
    return SeparableConv(in_channels, out_channels, 5, stride, hardswish)


def _two_separable(width: int) -> nn.Layer:
    return nn.Sequential(wide_separable(2 * width, 2 * width), wide_separable(2 * width, width))


class PathAggregation(nn.Layer):
    """Top-down and bottom-up paths over three levels, and a fourth at stride 64.

    `merger` makes a layer that turns two joined maps into one of that width.
    """

    def __init__(
        self, in_channels: Sequence[int], width: int, merger: Callable[[int], nn.Layer]
    ) -> None:
        super().__init__()
        self.laterals = nn.LayerList(
            [ConvNorm(c, width, 1, activation=hardswish) for c in in_channels]
        )
        self.top_down = nn.LayerList([merger(width), merger(width)])
        self.downsamples = nn.LayerList([wide_separable(width, width, 2) for _ in range(2)])
        self.bottom_up = nn.LayerList([merger(width), merger(width)])
        self.top_from_input = wide_separable(width, width, 2)
        self.top_from_output = wide_separable(width, width, 2)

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
    """One level's head, which gives the bins of four distances, a quality, and the classes."""

    def __init__(self, width: int, depth: int, num_classes: int) -> None:
        super().__init__()
        self.tower = nn.Sequential(*(wide_separable(width, width) for _ in range(depth)))
        self.gate = detection.output_conv(width, width, 1)
        self.gated = ConvNorm(width, width, 1, activation=hardswish)
        self.classes = detection.output_conv(width, num_classes, 1, detection.RARE)
        self.sides = detection.output_conv(width, 4 * _BINS, 1)
        self.quality = nn.Sequential(ConvNorm(width, 1, 5, activation=hardswish), ConvNorm(1, 1, 1))

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = self.tower(x)
        gated = self.gated(x * functional.sigmoid(self.gate(global_average(x))))
        return paddle.concat([self.sides(gated), self.quality(x), self.classes(gated)], axis=1)


_PUBLISHED_AP = {"S": 32.5, "M": 37.5, "L": 39.4}


class PicoDet(_SideBinDetector):
    """`size` is 'S', 'M' or 'L'. `backbone` replaces that size's LCNet.

    Cells are matched to boxes by position (ATSS) for `static_assigner_epoch` epochs, and from then
    on by what they predict.
    """

    strides = (8, 16, 32, 64)
    bins, has_quality, weighs_matches = _BINS, True, False
    # A small object's first box is far too large. Weighed by that IoU alone, it would never shrink.
    least_box_weight = 0.3
    presets: ClassVar = {f"PicoDet-{size}": {"size": size} for size in SIZES}
    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        **{
            f"COCO for {backbone}": coco_weights(
                f"picodet_{size.lower()}_416_coco_lcnet", _PUBLISHED_AP[size], squashed(416)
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

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return next({"size": size} for size, (backbone, *_) in SIZES.items() if backbone == form)

    def build_net(self) -> nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel)
        neck = PathAggregation(backbone.channels[-3:], self._width, _two_separable)
        heads = [_LevelHead(self._width, self._depth, self.num_classes) for _ in self.strides]
        return detection.DetectorNetwork(backbone, neck, detection.LevelHeads(heads))
