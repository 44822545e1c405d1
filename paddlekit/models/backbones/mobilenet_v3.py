"""MobileNetV3 (Howard et al., 2019), in the form of Paddle's checkpoints."""

from paddle.nn.functional import hardswish, relu

from paddlekit.models.backbones import timm_mobilenet
from paddlekit.models.backbones.widths import rounded_width, scale_of
from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import ConvNorm, InvertedResidual
from paddlekit.weights.paddleclas import imagenet_weights, scaled_weights

# Hidden channels, output channels, kernel, stride, activation, squeeze-and-excite.
_BLOCKS = {
    "small": (
        (16, 16, 3, 2, relu, True),
        (72, 24, 3, 2, relu, False),
        (88, 24, 3, 1, relu, False),
        (96, 40, 5, 2, hardswish, True),
        *[(240, 40, 5, 1, hardswish, True)] * 2,
        (120, 48, 5, 1, hardswish, True),
        (144, 48, 5, 1, hardswish, True),
        (288, 96, 5, 2, hardswish, True),
        *[(576, 96, 5, 1, hardswish, True)] * 2,
    ),
    "large": (
        (16, 16, 3, 1, relu, False),
        (64, 24, 3, 2, relu, False),
        (72, 24, 3, 1, relu, False),
        (72, 40, 5, 2, relu, True),
        *[(120, 40, 5, 1, relu, True)] * 2,
        (240, 80, 3, 2, hardswish, False),
        (200, 80, 3, 1, hardswish, False),
        *[(184, 80, 3, 1, hardswish, False)] * 2,
        (480, 112, 3, 1, hardswish, True),
        (672, 112, 3, 1, hardswish, True),
        (672, 160, 5, 2, hardswish, True),
        *[(960, 160, 5, 1, hardswish, True)] * 2,
    ),
}
_STEM_WIDTH = 16


def mobilenet_v3_backbone(name: str, input_channel: int) -> Backbone:
    scale = scale_of(name)
    blocks, channels = [], rounded_width(_STEM_WIDTH * scale)
    stem = ConvNorm(input_channel, channels, 3, 2, activation=hardswish)
    for row in _BLOCKS[name.split("_")[1]]:
        hidden, width = (rounded_width(full * scale) for full in row[:2])
        blocks.append(InvertedResidual(channels, hidden, width, *row[2:]))
        channels = blocks[-1].out_channels
    return Backbone(stem, 2, blocks)


def last_hidden_width(size: str, scale: float) -> int:
    """The last block's width inside, to which a classifier widens the backbone's map again."""
    return rounded_width(_BLOCKS[size][-1][0] * scale)


SECOND_SOURCE = {"MobileNetV3_small": imagenet_weights("MobileNetV3_small_x1_0", 68.24)}
WEIGHTS = {
    "MobileNetV3_small": timm_mobilenet.WEIGHTS,
    "MobileNetV3_large": imagenet_weights("MobileNetV3_large_x1_0", 75.32),
    "MobileNetV3_small_ssld": imagenet_weights("MobileNetV3_small_x1_0_ssld", 71.29),
    "MobileNetV3_large_ssld": imagenet_weights("MobileNetV3_large_x1_0_ssld", 78.96),
    **scaled_weights("MobileNetV3_small", 0.35, 0.5, 0.75, 1.25),
    **scaled_weights("MobileNetV3_large", 0.35, 0.5, 0.75, 1.25),
    **scaled_weights("MobileNetV3_small_ssld", 0.35),
}
WEIGHTS["MobileNetV3_large_x1_0_ssld"] = WEIGHTS["MobileNetV3_large_ssld"]
