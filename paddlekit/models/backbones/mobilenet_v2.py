"""MobileNetV2 (Sandler et al., 2018). As in Paddle's checkpoints, the first block also expands."""

from paddle.nn.functional import relu6

from paddlekit.models.backbones.widths import scale_of
from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import ConvNorm, InvertedResidual
from paddlekit.weights.paddleclas import imagenet_weights

# Expansion, channels, blocks, and the first block's stride.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
_STEM_WIDTH = 32


def mobilenet_v2_backbone(name: str, input_channel: int) -> Backbone:
    scale = scale_of(name)
    blocks, channels = [], int(_STEM_WIDTH * scale)
    stem = ConvNorm(input_channel, channels, 3, 2, activation=relu6)
    for expansion, full_width, count, first_stride in _STAGES:
        width = int(full_width * scale)
        for stride in [first_stride] + [1] * (count - 1):
            blocks.append(InvertedResidual(channels, channels * expansion, width, 3, stride, relu6))
            channels = width
    return Backbone(stem, 2, blocks)


WEIGHTS = {
    "MobileNetV2": imagenet_weights("MobileNetV2", 72.15),
    "MobileNetV2_x0.25": imagenet_weights("MobileNetV2_x0_25", 53.21),
    "MobileNetV2_x0.5": imagenet_weights("MobileNetV2_x0_5", 65.03),
    "MobileNetV2_x0.75": imagenet_weights("MobileNetV2_x0_75"),
    "MobileNetV2_x1.5": imagenet_weights("MobileNetV2_x1_5", 74.12),
    "MobileNetV2_x2.0": imagenet_weights("MobileNetV2_x2_0", 75.23),
}
WEIGHTS["MobileNetV2_x1.0"] = WEIGHTS["MobileNetV2"]
