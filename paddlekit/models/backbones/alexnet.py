"""AlexNet (Krizhevsky, 2014)."""

import itertools
from collections.abc import Sequence

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.nn.backbone import Backbone, Downsampling, as_block
from paddlekit.nn.layers import Conv2D
from paddlekit.weights.paddleclas import imagenet_weights

LAST_WIDTH = 256


class _Stage(Downsampling):
    def __init__(self, pool: nn.Layer, widths: Sequence[int], kernel_size: int) -> None:
        super().__init__(pool, widths[-1])
        pairs = itertools.pairwise(widths)
        self.convs = nn.LayerList(Conv2D(*pair, kernel_size, 1, kernel_size // 2) for pair in pairs)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = self.pool(x)
        for conv in self.convs:
            x = relu(conv(x))
        return x


def alexnet_backbone(input_channel: int = 3, is_padded: bool = True) -> Backbone:
    """Build AlexNet. Other tasks' heads need padded maps, which cover the whole image."""
    pools = [nn.MaxPool2D(3, 2, int(is_padded)) for _ in range(3)]
    blocks = [
        as_block(nn.Sequential(nn.ReLU()), 1, 64),
        _Stage(pools[0], [64, 192], 5),
        _Stage(pools[1], [192, 384, 256, LAST_WIDTH], 3),
        Downsampling(pools[2], LAST_WIDTH),
    ]
    return Backbone(Conv2D(input_channel, 64, 11, 4, 5 if is_padded else 2), 4, blocks)


WEIGHTS = {"AlexNet": imagenet_weights("AlexNet", 56.7)}
