"""ShuffleNetV2 (Ma et al., 2018)."""

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.models.backbones.widths import scale_of
from paddlekit.nn.backbone import Backbone, Downsampling
from paddlekit.nn.layers import ConvNorm
from paddlekit.weights.paddleclas import imagenet_weights, scaled_weights

_STEM_WIDTH, _DEPTHS = 24, (4, 8, 4)
WIDTHS = {
    0.25: (24, 48, 96, 512),
    0.33: (32, 64, 128, 512),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),  # PaddleX 2.1's. PaddleClas later took the paper's 244.
}
"""For each scale, the channels of the three stages and of a classifier's last convolution."""


def interleaved(first: paddle.Tensor, second: paddle.Tensor) -> paddle.Tensor:
    """Take a channel of each in turn. Paddle's `channel_shuffle` does not convert to ONNX."""
    return paddle.stack([first, second], axis=2).flatten(1, 2)


class _Unit(nn.Layer):
    """Half of the channels pass by, and then the halves are interleaved."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.stride, self.out_channels, half = stride, out_channels, out_channels // 2
        self.side = nn.Identity()
        if stride > 1:
            self.side = nn.Sequential(
                ConvNorm(in_channels, in_channels, 3, stride, groups=in_channels),
                ConvNorm(in_channels, half, 1, activation=relu),
            )
        self.convs = nn.Sequential(
            ConvNorm(in_channels if stride > 1 else half, half, 1, activation=relu),
            ConvNorm(half, half, 3, stride, groups=half),
            ConvNorm(half, half, 1, activation=relu),
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        passing, working = [x, x] if self.stride > 1 else paddle.split(x, 2, axis=1)
        return interleaved(self.side(passing), self.convs(working))


def shufflenet_backbone(name: str, input_channel: int = 3) -> Backbone:
    blocks: list[nn.Layer] = [Downsampling(nn.MaxPool2D(3, 2, 1), _STEM_WIDTH)]
    for width, count in zip(WIDTHS[scale_of(name)], _DEPTHS, strict=False):
        for stride in [2] + [1] * (count - 1):
            blocks.append(_Unit(blocks[-1].out_channels, width, stride))
    return Backbone(ConvNorm(input_channel, _STEM_WIDTH, 3, 2, activation=relu), 2, blocks)


WEIGHTS = {
    "ShuffleNetV2": imagenet_weights("ShuffleNetV2_x1_0", 68.8),
    **scaled_weights("ShuffleNetV2", 0.25, 0.33, 0.5, 1.5, 2.0),
}
