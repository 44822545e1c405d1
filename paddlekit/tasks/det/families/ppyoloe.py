"""PP-YOLOE+ (Xu et al., 2022)."""

from collections.abc import Mapping
from typing import ClassVar

from paddle import nn

from paddlekit.errors import UsageError
from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone
from paddlekit.models.backbones.cspresnet import SIZES
from paddlekit.models.fitting import FineTuning, Fitting
from paddlekit.nn import detection
from paddlekit.runtime import checks
from paddlekit.tasks.det.families.ppyoloe_network import CrossStageNeck, GatedHead
from paddlekit.tasks.det.families.side_bins import _SideBinDetector
from paddlekit.tasks.det.model import BaseDetector
from paddlekit.tasks.det.nms import Suppression
from paddlekit.weights.ppyoloe import plus_weights

_PUBLISHED_AP = {"S": 43.7, "M": 49.8, "L": 52.9, "X": 54.7}
_BINS, _FULL_WIDTH, _FULL_DEPTH, _LIGHT_WIDTH = 17, 192, 3, 48
_FIRST_SIDES = [-0.4 * distance for distance in range(_BINS)] * 4  # about two cells each


class _PPYOLOE(BaseDetector):
    """What PP-YOLOE's detectors of upright and of rotated boxes share."""

    strides, learns_from_windows = (8, 16, 32), True

    def choose_size(self, size: str, backbone: str | None, neck_channels: int | None) -> None:
        depth, width = SIZES[checks.one_of("size", size, SIZES)]
        self.choose_backbone(backbone or f"CSPResNet_{size}")
        usual = round(_FULL_WIDTH * width)
        self._depth = round(_FULL_DEPTH * depth)
        self._width = checks.whole_number("neck_channels", neck_channels or usual)
        if self._width % 2:
            raise UsageError(f"neck_channels must be even, not {neck_channels}.")

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return {"size": form[-1]}

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        """Nothing is published for the layers after another backbone, so they may be narrow."""
        is_other = not (fitting.backbone or "CSPResNet").startswith("CSPResNet")
        is_light = is_other and fitting.is_light and fitting.is_shape_free
        return {"neck_channels": _LIGHT_WIDTH} if is_light else {}

    def network_for(self, geometry: Mapping[str, list[float]], has_gain: bool) -> nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel)
        neck = CrossStageNeck(backbone.channels[-3:], self._width, self._depth, has_gain)
        outputs = {**geometry, "classes": [detection.RARE] * self.num_classes}
        head = detection.LevelHeads([GatedHead(count, outputs) for count in neck.channels])
        return detection.DetectorNetwork(backbone, neck, head)


class PPYOLOE(_PPYOLOE, _SideBinDetector):
    """`size` is 'S', 'M', 'L' or 'X'. `backbone` replaces that size's CSPResNet.

    `neck_channels` is the finest level's width. Cells are matched to boxes by position (ATSS) for
    `static_assigner_epoch` epochs, and from then on by what they predict.
    """

    presets: ClassVar = {f"PPYOLOE-{size}": {"size": size} for size in SIZES}
    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        **{f"COCO for CSPResNet_{s}": plus_weights(s, ap) for s, ap in _PUBLISHED_AP.items()},
    }
    fine_tuning: ClassVar = FineTuning(
        "COCO",
        64,
        {"optimizer": "momentum", "learning_rate": 1e-3, "weight_decay": 5e-4, "use_ema": True},
    )
    bins, has_quality, weighs_matches = _BINS, False, True
    least_box_weight = 0.0

    def __init__(
        self,
        num_classes: int = 80,
        size: str = "S",
        *,
        backbone: str | None = None,
        neck_channels: int | None = None,
        static_assigner_epoch: int = 30,
        nms_score_threshold: float = 0.01,
        nms_topk: int = 1000,
        nms_keep_topk: int = 300,
        nms_iou_threshold: float = 0.7,
        input_channel: int = 3,
    ) -> None:
        nms = Suppression.checked(
            "greedy", nms_score_threshold, nms_topk, nms_keep_topk, nms_iou_threshold
        )
        super().__init__(num_classes, None, nms, input_channel)
        self.choose_size(size, backbone, neck_channels)
        self._static_epochs = checks.whole_number("static_assigner_epoch", static_assigner_epoch, 0)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        """The recipe's epochs are few and long, so the first suffices for matching by position."""
        return {**super().fitted_arguments(fitting), "static_assigner_epoch": 1}

    def build_net(self) -> nn.Layer:
        return self.network_for({"sides": _FIRST_SIDES}, has_gain=False)
