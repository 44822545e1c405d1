"""Necks that give maps of one width at several strides."""

from collections.abc import Sequence

import paddle
from paddle import nn
from paddle.nn import functional
from paddle.nn.functional import relu

from paddlekit.nn.detection import upsample_to
from paddlekit.nn.layers import Conv2D, resized_to

FIVE_STRIDES = (4, 8, 16, 32, 64)


class FeaturePyramid(nn.Layer):
    """Lin et al. (2017). Extra levels come from the coarsest output."""

    def __init__(self, in_channels: Sequence[int], width: int, extra_levels: int) -> None:
        super().__init__()
        start = {
            "weight_attr": nn.initializer.KaimingUniform(
                nonlinearity="leaky_relu", negative_slope=1
            )
        }
        self.laterals = nn.LayerList(
            [Conv2D(channels, width, 1, **start) for channels in in_channels]
        )
        self.outputs = nn.LayerList([Conv2D(width, width, 3, 1, 1, **start) for _ in in_channels])
        self.extras = nn.LayerList(
            [Conv2D(width, width, 3, 2, 1, **start) for _ in range(extra_levels)]
        )

    def merged(self, features: list[paddle.Tensor]) -> list[paddle.Tensor]:
        merged = self.laterals[-1](features[-1])
        levels = [self.outputs[-1](merged)]
        for back in range(2, len(self.laterals) + 1):
            finer = self.laterals[-back](features[-back])
            merged = finer + upsample_to(merged, finer)
            levels.insert(0, self.outputs[-back](merged))
        return levels

    def forward(self, features: list[paddle.Tensor]) -> list[paddle.Tensor]:
        levels = self.merged(features)
        for number, extra in enumerate(self.extras):
            levels.append(extra(relu(levels[-1]) if number else levels[-1]))
        return levels


class FivePyramid(FeaturePyramid):
    """Strides 4 to 64, the last by taking every other cell."""

    def __init__(self, in_channels: Sequence[int], width: int) -> None:
        super().__init__(in_channels[-4:], width, 0)

    def forward(self, features: list[paddle.Tensor]) -> list[paddle.Tensor]:
        levels = self.merged(features)
        return [*levels, functional.max_pool2d(levels[-1], 1, 2)]


class HighResolutionPyramid(nn.Layer):
    """HRNet's (Wang et al., 2019): merges all maps at stride 4, and pools that for the others."""

    def __init__(self, in_channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.reduction = Conv2D(sum(in_channels), width, 1, bias_attr=False)
        self.outputs = nn.LayerList(
            [Conv2D(width, width, 3, 1, 1, bias_attr=False) for _ in FIVE_STRIDES]
        )

    def forward(self, features: list[paddle.Tensor]) -> list[paddle.Tensor]:
        coarser = [resized_to(feature, features[0]) for feature in features[1:]]
        merged, levels = self.reduction(paddle.concat([features[0], *coarser], axis=1)), []
        for number, output in enumerate(self.outputs):
            if number:
                merged = functional.avg_pool2d(merged, 2, 2, ceil_mode=True)
            levels.append(output(merged))
        return levels
