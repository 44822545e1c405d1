"""Xception with the pooling of its paper (Chollet, 2017): PaddleX 2's Xception41, 65 and 71."""

from collections.abc import Sequence
from typing import ClassVar

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.nn.backbone import Backbone, ClassifierNetwork
from paddlekit.nn.layers import Activation, Conv2D, ConvNorm, Series
from paddlekit.runtime import checks
from paddlekit.tasks.cls.model import ZooClassifier
from paddlekit.weights.paddleclas import imagenet_weights

_MIDDLE_WIDTH, _LAST_WIDTH = 728, 2048
# The channels and the stride of each block in the entry flow, and the blocks in the middle flow.
_SHORT_ENTRY = (128, 2), (256, 2), (_MIDDLE_WIDTH, 2)
_LONG_ENTRY = (128, 2), (256, 1), (256, 2), (_MIDDLE_WIDTH, 1), (_MIDDLE_WIDTH, 2)
_FORMS = {
    "PlainXception41": (_SHORT_ENTRY, 8),
    "PlainXception65": (_SHORT_ENTRY, 16),
    "PlainXception71": (_LONG_ENTRY, 16),
}


def _separable(before: int, after: int, activation: Activation | None = None) -> nn.Layer:
    """Mix the channels, and then filter each."""
    depthwise = ConvNorm(after, after, 3, groups=after, activation=activation)
    return Series(ConvNorm(before, after, 1), depthwise)


class _Block(nn.Layer):
    def __init__(self, widths: Sequence[int], pooling_stride: int | None = None) -> None:
        """`widths` has the input's channels, and then those of each convolution."""
        super().__init__()
        self.stride, self.out_channels = pooling_stride or 1, widths[-1]
        self.convs = nn.LayerList(map(_separable, widths, widths[1:]))
        self.pool, self.shortcut = nn.Identity(), nn.Identity()
        if pooling_stride:
            self.pool = nn.MaxPool2D(3, pooling_stride, 1)
            self.shortcut = Conv2D(widths[0], widths[-1], 1, pooling_stride, bias_attr=False)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        y = x
        for conv in self.convs:
            y = conv(relu(y))
        return self.pool(y) + self.shortcut(x)


class PlainXception(ZooClassifier):
    """`depth` is 41, 65 or 71. Xception41 and Xception65 are other networks: DeepLab's forms."""

    weights: ClassVar = {
        f"IMAGENET for {name}": imagenet_weights(name.removeprefix("Plain")) for name in _FORMS
    }

    def __init__(self, num_classes: int = 1000, input_channel: int = 3, *, depth: int = 41) -> None:
        super().__init__(num_classes, input_channel)
        self.backbone = checks.one_of("The form", f"PlainXception{depth}", _FORMS)

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return {"depth": int(form[-2:])}

    def build_net(self) -> nn.Layer:
        (entry, middle_blocks), blocks, channels = _FORMS[self.backbone], [], 64
        stem = nn.Sequential(
            ConvNorm(self.card.input_channel, 32, 3, 2, activation=relu),
            ConvNorm(32, channels, 3, activation=relu),
        )
        for width, stride in entry:
            blocks.append(_Block([channels, width, width], stride))
            channels = width
        blocks += [_Block([_MIDDLE_WIDTH] * 4) for _ in range(middle_blocks)]
        blocks.append(_Block([_MIDDLE_WIDTH, _MIDDLE_WIDTH, 1024], 2))
        neck = nn.Sequential(_separable(1024, 1536, relu), _separable(1536, _LAST_WIDTH, relu))
        return ClassifierNetwork(Backbone(stem, 2, blocks), _LAST_WIDTH, self.num_classes, neck)
