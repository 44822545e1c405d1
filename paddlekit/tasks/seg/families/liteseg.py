"""PP-LiteSeg (Peng et al., 2022)."""

from collections.abc import Sequence
from typing import ClassVar

import paddle
from paddle import nn
from paddle.nn.functional import relu, sigmoid

from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone
from paddlekit.models.fitting import Fitting
from paddlekit.nn.layers import ConvNorm, resized_to
from paddlekit.tasks.seg.families.context import binned_average
from paddlekit.tasks.seg.model import BaseSegmenter, ClassWeight, Maps, PixelHead
from paddlekit.weights.paddleseg import cityscapes_weights

_HOST = "https://paddleseg.bj.bcebos.com/dygraph/cityscapes"
_BINS, _CONTEXT_WIDTH = (1, 2, 4), 128
# At strides 8, 16 and 32: the fused maps' widths, and the heads'.
_NARROW, _WIDE = ((32, 64, 128), (32, 64, 64)), ((64, 96, 128), (64, 64, 64))


class _Fusion(nn.Layer):
    """Blends a backbone's map with a coarser one, by a share that it learns for each place."""

    def __init__(self, fine_channels: int, coarse_channels: int, out_channels: int) -> None:
        super().__init__()
        self.entry = ConvNorm(fine_channels, coarse_channels, 3, activation=relu)
        self.gate = nn.Sequential(ConvNorm(4, 2, 3, activation=relu), ConvNorm(2, 1, 3))
        self.exit = ConvNorm(coarse_channels, out_channels, 3, activation=relu)

    def forward(self, fine: paddle.Tensor, coarse: paddle.Tensor) -> paddle.Tensor:
        fine, coarse, summaries = self.entry(fine), resized_to(coarse, fine), []
        for x in (fine, coarse):
            summaries += [x.mean(axis=1, keepdim=True), x.max(axis=1, keepdim=True)]
        share = sigmoid(self.gate(paddle.concat(summaries, axis=1)))
        return self.exit(coarse + (fine - coarse) * share)


class _LiteSeg(nn.Layer):
    def __init__(
        self, backbone: nn.Layer, widths: Sequence[int], head_widths: Sequence[int], classes: int
    ) -> None:
        super().__init__()
        self.backbone, channels = backbone, backbone.channels[-3:]
        self.binned = nn.LayerList(
            ConvNorm(channels[-1], _CONTEXT_WIDTH, 1, activation=relu) for _ in _BINS
        )
        self.merge = ConvNorm(_CONTEXT_WIDTH, _CONTEXT_WIDTH, 3, activation=relu)
        self.fusions = nn.LayerList(map(_Fusion, channels, [*widths[1:], _CONTEXT_WIDTH], widths))
        self.head, *others = map(PixelHead, widths, head_widths, [classes] * 3)
        self.auxiliary = nn.LayerList(others)

    def forward(self, image: paddle.Tensor) -> Maps:
        maps = self.backbone(image)[-3:]
        views = [
            resized_to(layer(binned_average(maps[-1], _BINS[number])), maps[-1])
            for number, layer in enumerate(self.binned)
        ]
        fused = [self.merge(views[0] + views[1] + views[2])]
        for number in (2, 1, 0):
            fused = [self.fusions[number](maps[number], fused[0]), *fused]
        logits = [self.head(fused[0])]
        if self.training:
            logits += [head(fused[number + 1]) for number, head in enumerate(self.auxiliary)]
        return [resized_to(x, image) for x in logits]


class PPLiteSeg(BaseSegmenter):
    """PP-LiteSeg, whose own backbones are STDC1 and STDC2. Two coarser heads add losses."""

    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        **{
            f"CITYSCAPES for STDC{size}": cityscapes_weights(
                f"pp_liteseg_stdc{size}_cityscapes_1024x512_scale1.0_160k", miou, host=_HOST
            )
            for size, miou in ((1, 77.04), (2, 79.04))
        },
    }
    loss_weights = (1.0, 1.0, 1.0)

    def __init__(
        self,
        num_classes: int = 2,
        backbone: str = "STDC1",
        use_bce_loss: bool = False,
        use_dice_loss: bool = False,
        class_weight: ClassWeight = None,
        ignore_index: int = 255,
        input_channel: int = 3,
    ) -> None:
        losses = use_bce_loss, use_dice_loss, class_weight, ignore_index
        super().__init__(num_classes, *losses, input_channel)
        self.choose_backbone(backbone)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        return {"backbone": fitting.usual_backbone} if fitting.is_shape_free else {}

    def build_net(self) -> nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel)
        return _LiteSeg(
            backbone, *(_NARROW if self.backbone == "STDC1" else _WIDE), self.num_classes
        )
