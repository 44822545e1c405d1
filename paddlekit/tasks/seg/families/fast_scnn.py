"""Fast-SCNN (Poudel et al., 2019)."""

from collections.abc import Sequence
from typing import ClassVar

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.errors import UsageError
from paddlekit.nn.layers import ConvNorm, InvertedResidual, pad_as_tensorflow, resized_to
from paddlekit.runtime import checks
from paddlekit.tasks.seg.families.context import binned_average, separable
from paddlekit.tasks.seg.model import (
    BaseSegmenter,
    ClassWeight,
    Maps,
    PixelHead,
    class_layer,
    segmenter_training,
)
from paddlekit.weights.paddleseg import cityscapes_weights

_FINE, _COARSE, _AUXILIARY, _EXPANSION, _DROPOUT = 64, 128, 32, 6, 0.1
_STAGES = ((64, 2), (96, 2), (_COARSE, 1))  # channels, and the first of three blocks' stride
_BINS = (1, 2, 3, 6)


class _FastSCNN(nn.Layer):
    def __init__(
        self, input_channel: int, classes: int, auxiliary_heads: int, aligned: bool
    ) -> None:
        super().__init__()
        self.aligned = aligned
        stem = ConvNorm(input_channel, 32, 3, 2, activation=relu)
        pad_as_tensorflow(stem)
        self.detail = nn.Sequential(stem, separable(32, 48, 2), separable(48, _FINE, 2))
        blocks, channels = [], _FINE
        for width, first_stride in _STAGES:
            for stride in (first_stride, 1, 1):
                hidden = channels * _EXPANSION
                blocks.append(InvertedResidual(channels, hidden, width, 3, stride, relu))
                channels = width
        self.context = nn.Sequential(*blocks)
        share = _COARSE // len(_BINS)
        self.binned = nn.LayerList(ConvNorm(_COARSE, share, 1, activation=relu) for _ in _BINS)
        self.merge = ConvNorm(2 * _COARSE, _COARSE, 3, activation=relu)
        self.from_context = nn.Sequential(
            ConvNorm(_COARSE, _COARSE, 3, groups=_COARSE, activation=relu),
            ConvNorm(_COARSE, _COARSE, 1),
        )
        self.from_detail = ConvNorm(_FINE, _COARSE, 1)
        self.refine = nn.Sequential(
            separable(_COARSE, _COARSE), separable(_COARSE, _COARSE), nn.Dropout(_DROPOUT)
        )
        self.classes = class_layer(_COARSE, classes)
        self.auxiliary = nn.LayerList(
            PixelHead(n, _AUXILIARY, classes) for n in (_FINE, _COARSE)[:auxiliary_heads]
        )

    def forward(self, image: paddle.Tensor) -> Maps:
        fine = self.detail(image)
        coarse = self.context(fine)
        views = []
        for number, layer in enumerate(self.binned):
            binned = layer(binned_average(coarse, _BINS[number]))
            views.append(resized_to(binned, coarse, align_corners=True))
        coarse = self.merge(paddle.concat([coarse, *views[::-1]], axis=1))
        enlarged = resized_to(coarse, fine, self.aligned)
        fused = relu(self.from_context(enlarged) + self.from_detail(fine))
        logits, sources = [self.classes(self.refine(fused))], [fine, coarse]
        if self.training:
            logits += [head(sources[number]) for number, head in enumerate(self.auxiliary)]
        return [resized_to(x, image, self.aligned) for x in logits]


class FastSCNN(BaseSegmenter):
    """`multi_loss_weight` weighs the loss, and those of heads on the fine and the coarse branch."""

    weights: ClassVar = {
        "CITYSCAPES": cityscapes_weights("fastscnn_cityscapes_1024x1024_160k", 69.31)
    }
    stand_ins: ClassVar = {"COCO": "CITYSCAPES", "IMAGENET": "CITYSCAPES"}

    def __init__(
        self,
        num_classes: int = 2,
        use_bce_loss: bool = False,
        use_dice_loss: bool = False,
        class_weight: ClassWeight = None,
        ignore_index: int = 255,
        multi_loss_weight: Sequence[float] = [1.0],
        input_channel: int = 3,
        *,
        align_corners: bool = False,
    ) -> None:
        losses = use_bce_loss, use_dice_loss, class_weight, ignore_index
        super().__init__(num_classes, *losses, input_channel)
        if not isinstance(multi_loss_weight, list | tuple) or not 1 <= len(multi_loss_weight) <= 3:
            raise UsageError(
                f"multi_loss_weight must be 1 to 3 numbers, not {multi_loss_weight!r}."
            )
        self.loss_weights = [checks.number("multi_loss_weight", w) for w in multi_loss_weight]
        self._aligned = bool(align_corners)

    train = segmenter_training("CITYSCAPES")

    def build_net(self) -> nn.Layer:
        others = len(self.loss_weights) - 1
        return _FastSCNN(self.card.input_channel, self.num_classes, others, self._aligned)
