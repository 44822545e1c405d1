"""PP-LCNet (Cui et al., 2021)."""

from paddle.nn.functional import hardswish

from paddlekit.models.backbones.widths import rounded_width, scale_of
from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import ConvNorm, SeparableConv
from paddlekit.weights.paddleclas import imagenet_weights, scaled_weights

# Channels, kernel, stride, squeeze-and-excite.
_BLOCKS = (
    (32, 3, 1, False),
    (64, 3, 2, False),
    (64, 3, 1, False),
    (128, 3, 2, False),
    (128, 3, 1, False),
    (256, 3, 2, False),
    *[(256, 5, 1, False)] * 5,
    (512, 5, 2, True),
    (512, 5, 1, True),
)
_STEM_WIDTH = 16


def lcnet_backbone(name: str, input_channel: int) -> Backbone:
    def scaled(width: int) -> int:
        return rounded_width(width * scale_of(name))

    channels = scaled(_STEM_WIDTH)
    stem, blocks = ConvNorm(input_channel, channels, 3, 2, activation=hardswish), []
    for width, kernel_size, stride, squeeze in _BLOCKS:
        blocks.append(
            SeparableConv(channels, scaled(width), kernel_size, stride, hardswish, squeeze)
        )
        channels = scaled(width)
    return Backbone(stem, 2, blocks)


WEIGHTS = {
    "PPLCNet_x0.75": imagenet_weights("PPLCNet_x0_75", 68.18),
    "PPLCNet_x1.0": imagenet_weights("PPLCNet_x1_0", 71.32),
    "PPLCNet_x1.5": imagenet_weights("PPLCNet_x1_5", 73.71),
    "PPLCNet_x2.0": imagenet_weights("PPLCNet_x2_0", 75.18),
    **scaled_weights("PPLCNet", 0.25, 0.35, 0.5, 2.5),
    **scaled_weights("PPLCNet_ssld", 0.5, 1.0, 2.5),
}
