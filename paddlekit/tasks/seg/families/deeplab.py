"""DeepLabv3+ (Chen et al., 2018)."""

from collections.abc import Sequence
from typing import ClassVar

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.errors import UsageError
from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone, dinov2
from paddlekit.models.fitting import Fitting
from paddlekit.nn.layers import ConvNorm, Series, global_average, resized_to
from paddlekit.runtime import checks
from paddlekit.tasks.seg.families.context import dilate, local_average, separable
from paddlekit.tasks.seg.model import BaseSegmenter, ClassWeight, class_layer
from paddlekit.weights.paddleseg import cityscapes_weights, voc_weights

_RATES_AT_STRIDE_16, _DETAIL_WIDTH, _DROPOUT = (6, 12, 18), 48, 0.1
_MULTI_GRID = (1, 2, 4)
_ALWAYS_STRIDE_32 = ("MobileNetV3_large_x1_0_ssld", "HRNet_W18", *dinov2.WEIGHTS)
_PADDLEX_BACKBONES = (
    *(f"MobileNetV2_x{scale}" for scale in (0.25, 0.5, 1.0, 1.5, 2.0)),
    "MobileNetV3_large_x1_0_ssld",
    "Xception41",
    "Xception65",
)


def _wide(in_channels: int, out_channels: int, is_separable: bool, dilation: int = 1) -> nn.Layer:
    if is_separable:
        return separable(in_channels, out_channels, dilation=dilation)
    return ConvNorm(in_channels, out_channels, 3, activation=relu, dilation=dilation)


class _AtrousPyramid(nn.Layer):
    def __init__(
        self,
        channels: int,
        width: int,
        rates: Sequence[int],
        is_separable: bool,
        window: Sequence[int] | None,
    ) -> None:
        super().__init__()
        self.window = window
        wide = [_wide(channels, width, is_separable, rate) for rate in rates]
        self.branches = nn.LayerList([ConvNorm(channels, width, 1, activation=relu), *wide])
        self.pooled = ConvNorm(channels, width, 1, activation=relu)
        self.merge = ConvNorm(width * (len(rates) + 2), width, 1, activation=relu)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        average = local_average(x, self.window) if self.window else global_average(x)
        views = [branch(x) for branch in self.branches] + [resized_to(self.pooled(average), x)]
        return self.dropout(self.merge(paddle.concat(views, axis=1)))


class _DeepLab(nn.Layer):
    def __init__(
        self,
        backbone: nn.Layer,
        pyramid: nn.Layer | None,
        width: int,
        separable_decoder: bool | None,
        classes: int,
        align_corners: bool,
    ) -> None:
        """`separable_decoder` is None for a network without a decoder."""
        super().__init__()
        self.backbone, self.pyramid = backbone, nn.Identity() if pyramid is None else pyramid
        self.align_corners = align_corners
        self.fine_level = None if separable_decoder is None else backbone.strides.index(4)
        channels = backbone.channels[-1] if pyramid is None else width
        if separable_decoder is not None:
            fine = backbone.channels[self.fine_level]
            self.detail = ConvNorm(fine, _DETAIL_WIDTH, 1, activation=relu)
            inputs, channels = (channels + _DETAIL_WIDTH, width), width
            self.refine = Series(*(_wide(n, width, separable_decoder) for n in inputs))
        self.classes = class_layer(channels, classes)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        maps = self.backbone(image)
        x = self.pyramid(maps[-1])
        if self.fine_level is not None:
            detail = self.detail(maps[self.fine_level])
            x = self.refine(
                paddle.concat([resized_to(x, detail, self.align_corners), detail], axis=1)
            )
        return resized_to(self.classes(x), image, self.align_corners)


class DeepLabv3p(BaseSegmenter):
    """`output_stride` is 8, 16 or 32. `head_channels` is the width after the backbone.

    With `pooling_crop_size`, the image-level branch averages over so many pixels around each place,
    so that a large image is seen as the training crops were. The ResNet101_vd checkpoint was
    trained with `align_corners`, at output stride 8 like ResNet50_vd's.

    `aspp_rates` are the pyramid's dilations, by default 6, 12 and 18 at output stride 16. With
    `multi_grid`, the last three blocks of a `_vd` ResNet dilate by a further 1, 2 and 4.
    """

    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        "CITYSCAPES for ResNet50_vd": cityscapes_weights(
            "deeplabv3p_resnet50_os8_cityscapes_1024x512_80k", 80.36
        ),
        "CITYSCAPES for ResNet101_vd": cityscapes_weights(
            "deeplabv3p_resnet101_os8_cityscapes_769x769_80k", 81.53
        ),
        **{
            f"PASCALVOC for ResNet{depth}_vd": voc_weights(f"deeplabv3p_resnet{depth}_os8")
            for depth in (50, 101)
        },
    }
    stand_ins: ClassVar = {
        f"{name} for {backbone}": "IMAGENET"
        for name in ("COCO", "CITYSCAPES")
        for backbone in _PADDLEX_BACKBONES
    }

    def __init__(
        self,
        num_classes: int = 2,
        backbone: str = "MobileNetV2_x1.0",
        output_stride: int = 16,
        aspp_with_sep_conv: bool = True,
        decoder_use_sep_conv: bool = True,
        encoder_with_aspp: bool = True,
        enable_decoder: bool = True,
        use_bce_loss: bool = False,
        use_dice_loss: bool = False,
        class_weight: ClassWeight = None,
        ignore_index: int = 255,
        pooling_crop_size: Sequence[int] | None = None,
        input_channel: int = 3,
        *,
        head_channels: int = 256,
        align_corners: bool = False,
        aspp_rates: Sequence[int] | None = None,
        multi_grid: bool = True,
    ) -> None:
        losses = use_bce_loss, use_dice_loss, class_weight, ignore_index
        super().__init__(num_classes, *losses, input_channel)
        self.choose_backbone(backbone)
        if output_stride not in (8, 16, 32):
            raise UsageError(f"output_stride must be 8, 16 or 32, not {output_stride!r}.")
        self._stride = 32 if self.backbone in _ALWAYS_STRIDE_32 else int(output_stride)
        self._separable_pyramid = bool(aspp_with_sep_conv) if encoder_with_aspp else None
        self._separable_decoder = bool(decoder_use_sep_conv) if enable_decoder else None
        self._width = checks.whole_number("head_channels", head_channels)
        crop, self._aligned = pooling_crop_size, bool(align_corners)
        self._crop = None if crop is None else checks.size_pair("pooling_crop_size", crop)
        if aspp_rates is None:
            aspp_rates = [rate * 16 // self._stride for rate in _RATES_AT_STRIDE_16]
        if not isinstance(aspp_rates, list | tuple):
            raise UsageError(f"aspp_rates must be a list of whole numbers, not {aspp_rates!r}.")
        self._rates = [checks.whole_number("aspp_rates", rate) for rate in aspp_rates]
        self._grid = _MULTI_GRID if multi_grid and "_vd" in self.backbone else ()

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        if not fitting.is_shape_free:  # as in the published checkpoint
            return {"backbone": fitting.backbone or "ResNet50_vd"}
        light = {"head_channels": 96} if fitting.is_light else {}
        return {"backbone": fitting.usual_backbone, **light}

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return {"backbone": form, "output_stride": 8, "align_corners": "101" in form}

    def build_net(self) -> nn.Layer:
        backbone, pyramid = build_backbone(self.backbone, self.card.input_channel), None
        dilate(backbone, self._stride, self._grid)
        if (is_separable := self._separable_pyramid) is not None:
            channels = backbone.channels[-1]
            window = self._crop and [(side - 1) // self._stride + 1 for side in self._crop]
            pyramid = _AtrousPyramid(channels, self._width, self._rates, is_separable, window)
        return _DeepLab(
            backbone, pyramid, self._width, self._separable_decoder, self.num_classes, self._aligned
        )
