"""DenseNet (Huang et al., 2017): each layer adds channels to all those before it."""

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import Conv2D, ConvNorm
from paddlekit.weights.paddleclas import imagenet_weights

# The channels that each layer adds, and the layers in each stage.
_FORMS = {121: (32, (6, 12, 24, 16)), 161: (48, (6, 12, 36, 24)), 169: (32, (6, 12, 32, 32))}
_FORMS |= {201: (32, (6, 12, 48, 32)), 264: (32, (6, 12, 64, 48))}


class _NormFirst(nn.Layer):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2D(in_channels)
        self.conv = Conv2D(
            in_channels, out_channels, kernel_size, 1, kernel_size // 2, bias_attr=False
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.conv(relu(self.norm(x)))


class _DenseLayer(nn.Layer):
    stride = 1

    def __init__(self, channels: int, growth: int) -> None:
        super().__init__()
        self.out_channels = channels + growth
        self.convs = nn.Sequential(
            _NormFirst(channels, 4 * growth, 1), _NormFirst(4 * growth, growth, 3)
        )

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return paddle.concat([x, self.convs(x)], axis=1)


class _Transition(nn.Layer):
    stride = 2

    def __init__(self, channels: int, rounds_up: bool) -> None:
        super().__init__()
        self.out_channels = channels // 2
        self.narrow = _NormFirst(channels, channels // 2, 1)
        self.pool = nn.AvgPool2D(2, ceil_mode=rounds_up)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.pool(self.narrow(x))


def densenet_backbone(name: str, input_channel: int, rounds_up: bool = True) -> Backbone:
    """Build DenseNet. Pooling rounds odd sizes up for other tasks' heads, and down to classify."""
    growth, counts = _FORMS[int(name[-3:])]
    stem = nn.Sequential(
        ConvNorm(input_channel, 2 * growth, 7, 2, activation=relu), nn.MaxPool2D(3, 2, 1)
    )
    blocks: list[nn.Layer] = []
    for count in counts:
        if blocks:
            blocks.append(_Transition(blocks[-1].out_channels, rounds_up))
        for _ in range(count):
            blocks.append(_DenseLayer(blocks[-1].out_channels if blocks else 2 * growth, growth))
    return Backbone(stem, 4, blocks)


WEIGHTS = {
    "DenseNet121": imagenet_weights("DenseNet121", 75.66),
    "DenseNet161": imagenet_weights("DenseNet161", 78.57),
    "DenseNet169": imagenet_weights("DenseNet169"),
    "DenseNet201": imagenet_weights("DenseNet201", 77.63),
    "DenseNet264": imagenet_weights("DenseNet264"),
}
