"""MobileNetV1 (Howard et al., 2017)."""

from paddle.nn.functional import relu

from paddlekit.models.backbones.widths import scale_of
from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import ConvNorm, SeparableConv
from paddlekit.weights.paddleclas import imagenet_weights, scaled_weights

# Channels and stride.
_BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)]
_BLOCKS += [(512, 1)] * 5 + [(1024, 2), (1024, 1)]
_STEM_WIDTH = 32
# PaddleDetection's checkpoints take strides 8 and 16 from their first blocks, not their last.
_STAGE_LENGTHS = (1, 2, 1, 2, 7)


def mobilenet_v1_backbone(name: str, input_channel: int = 3) -> Backbone:
    scale = scale_of(name)
    blocks, channels = [], int(_STEM_WIDTH * scale)
    stem = ConvNorm(input_channel, channels, 3, 2, activation=relu)
    for width, stride in _BLOCKS:
        blocks.append(SeparableConv(channels, int(width * scale), 3, stride, relu))
        channels = blocks[-1].out_channels
    return Backbone(stem, 2, blocks, _STAGE_LENGTHS)


WEIGHTS = {
    "MobileNetV1": imagenet_weights("MobileNetV1", 70.99),
    "MobileNetV1_ssld": imagenet_weights("MobileNetV1_ssld"),
    **scaled_weights("MobileNetV1", 0.25, 0.5, 0.75),
}
