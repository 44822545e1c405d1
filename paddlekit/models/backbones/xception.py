"""Xception, in the form that DeepLabv3+ gave it (Chen et al., 2018)."""

from collections.abc import Sequence

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import ConvNorm
from paddlekit.weights.paddleclas import imagenet_weights

_MIDDLE_BLOCKS, _MIDDLE_WIDTH, _EPSILON = {"Xception41": 8, "Xception65": 16}, 728, 1e-3


class _Block(nn.Layer):
    """Three separable convolutions. The last block has no shortcut, and activates after each."""

    def __init__(self, widths: Sequence[int], stride: int, is_last: bool = False) -> None:
        """`widths` has the input's channels, and then those of each convolution."""
        super().__init__()
        self.stride, self.out_channels, self.is_last = stride, widths[-1], is_last
        options = {"activation": relu if is_last else None, "epsilon": _EPSILON}
        self.convs = nn.LayerList(
            nn.Sequential(
                ConvNorm(old, old, 3, step, groups=old, dilation=1 + is_last, **options),  # type: ignore[arg-type]
                ConvNorm(old, new, 1, **options),  # type: ignore[arg-type]
            )
            for old, new, step in zip(widths, widths[1:], (1, 1, stride), strict=False)
        )
        self.shortcut = nn.Identity()
        if stride > 1:
            self.shortcut = ConvNorm(widths[0], widths[-1], 1, stride, epsilon=_EPSILON)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        y = x
        for conv in self.convs:
            y = conv(relu(y) if not self.is_last else y)
        return y if self.is_last else y + self.shortcut(x)


def xception_backbone(name: str, input_channel: int) -> Backbone:
    stem = nn.Sequential(
        ConvNorm(input_channel, 32, 3, 2, activation=relu, epsilon=_EPSILON),
        ConvNorm(32, 64, 3, activation=relu, epsilon=_EPSILON),
    )
    entry = ((64, 128), (128, 256), (256, _MIDDLE_WIDTH))
    blocks = [_Block([old, new, new, new], 2) for old, new in entry]
    blocks += [_Block([_MIDDLE_WIDTH] * 4, 1) for _ in range(_MIDDLE_BLOCKS[name])]
    blocks += [_Block([_MIDDLE_WIDTH, _MIDDLE_WIDTH, 1024, 1024], 2)]
    return Backbone(stem, 2, [*blocks, _Block([1024, 1536, 1536, 2048], 1, is_last=True)])


WEIGHTS = {
    "Xception41": imagenet_weights("Xception41_deeplab", 79.55),
    "Xception65": imagenet_weights("Xception65_deeplab", 80.32),
}
