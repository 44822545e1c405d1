"""MobileNetV1 (Howard et al., 2017)."""

from paddle.nn.functional import relu

from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import ConvNorm, SeparableConv
from paddlekit.weights.paddleclas import imagenet_weights

# Channels and stride.
_BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)]
_BLOCKS += [(512, 1)] * 5 + [(1024, 2), (1024, 1)]
_STEM_WIDTH = 32
# PaddleDetection's checkpoints take strides 8 and 16 from their first blocks, not their last.
_STAGE_LENGTHS = (1, 2, 1, 2, 7)


def mobilenet_v1_backbone(input_channel: int = 3) -> Backbone:
    stem = ConvNorm(input_channel, _STEM_WIDTH, 3, 2, activation=relu)
    blocks, channels = [], _STEM_WIDTH
    for width, stride in _BLOCKS:
        blocks.append(SeparableConv(channels, width, 3, stride, relu))
        channels = width
    return Backbone(stem, 2, blocks, _STAGE_LENGTHS)


WEIGHTS = {"MobileNetV1": imagenet_weights("MobileNetV1", 70.99)}
