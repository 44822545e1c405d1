"""BiSeNet V2 (Yu et al., 2020)."""

from typing import ClassVar

import paddle
from paddle import nn
from paddle.nn.functional import relu, sigmoid

from paddlekit.nn.layers import (
    Conv2D,
    ConvNorm,
    Series,
    global_average,
    pad_as_tensorflow,
    resized_to,
)
from paddlekit.tasks.seg.model import (
    BaseSegmenter,
    ClassWeight,
    Maps,
    PixelHead,
    segmenter_training,
)
from paddlekit.weights.paddleseg import cityscapes_weights

_WIDTH, _STEM_WIDTH, _EXPANSION, _DROPOUT = 128, 16, 6, 0.1
# The channels and the layers of each stage, whose first layer has a stride of 2.
_DETAIL_STAGES = ((64, 2), (64, 3), (_WIDTH, 3))
_SEMANTIC_STAGES = ((32, 2), (64, 2), (_WIDTH, 4))


def _conv(before: int, after: int, kernel_size: int = 3, stride: int = 1) -> ConvNorm:
    return ConvNorm(before, after, kernel_size, stride, activation=relu)


def _depthwise(before: int, after: int, stride: int = 1) -> nn.Layer:
    return ConvNorm(before, after, 3, stride, groups=before)


class _Stem(nn.Layer):
    def __init__(self, input_channel: int) -> None:
        super().__init__()
        self.entry, half = _conv(input_channel, _STEM_WIDTH, 3, 2), _STEM_WIDTH // 2
        self.entry.conv.reads_image = True
        self.convs = Series(_conv(_STEM_WIDTH, half, 1), _conv(half, _STEM_WIDTH, 3, 2))
        self.pool, self.merge = nn.MaxPool2D(3, 2, 1), _conv(2 * _STEM_WIDTH, _STEM_WIDTH)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        x = self.entry(image)
        return self.merge(paddle.concat([self.convs(x), self.pool(x)], axis=1))


class _GatherAndExpand(nn.Layer):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        hidden = before * _EXPANSION
        layers = [_conv(before, before), _depthwise(before, hidden, stride)]
        self.shortcut = nn.Identity()
        if stride > 1:
            layers.append(_depthwise(hidden, hidden))
            self.shortcut = Series(_depthwise(before, before, stride), ConvNorm(before, after, 1))
        self.convs = Series(*layers, ConvNorm(hidden, after, 1))

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return relu(self.convs(x) + self.shortcut(x))


class _Context(nn.Layer):
    """Adds what the whole image holds to each cell."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.pooled = nn.BatchNorm2D(_WIDTH), _conv(_WIDTH, _WIDTH, 1)
        self.exit = Conv2D(_WIDTH, _WIDTH, 3, 1, 1)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.exit(x + self.pooled(self.norm(global_average(x))))


class _Guidance(nn.Layer):
    """The semantic branch gates the details, at its own stride and at theirs."""

    def __init__(self, align_corners: bool) -> None:
        super().__init__()
        self.align_corners = align_corners
        self.detail_kept = Series(_depthwise(_WIDTH, _WIDTH), Conv2D(_WIDTH, _WIDTH, 1))
        self.detail_down = nn.Sequential(ConvNorm(_WIDTH, _WIDTH, 3, 2), nn.AvgPool2D(3, 2, 1))
        self.semantic_kept = Series(_depthwise(_WIDTH, _WIDTH), Conv2D(_WIDTH, _WIDTH, 1))
        self.semantic_up, self.merge = ConvNorm(_WIDTH, _WIDTH, 3), ConvNorm(_WIDTH, _WIDTH, 3)

    def forward(self, detail: paddle.Tensor, semantic: paddle.Tensor) -> paddle.Tensor:
        gate = sigmoid(resized_to(self.semantic_up(semantic), detail, self.align_corners))
        coarse = self.detail_down(detail) * sigmoid(self.semantic_kept(semantic))
        enlarged = resized_to(coarse, detail, self.align_corners)
        return self.merge(self.detail_kept(detail) * gate + enlarged)


class _Head(PixelHead):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, width, classes)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.classes(self.dropout(self.hidden(x)))


class _BiSeNet(nn.Layer):
    def __init__(self, input_channel: int, classes: int, align_corners: bool) -> None:
        super().__init__()
        self.align_corners = align_corners
        layers, channels = [], input_channel
        for width, count in _DETAIL_STAGES:
            layers += [
                _conv(channels, width, 3, 2),
                *(_conv(width, width) for _ in range(count - 1)),
            ]
            channels = width
        self.detail, self.stem = Series(*layers), _Stem(input_channel)
        self.stages, widths = nn.LayerList(), [_STEM_WIDTH]
        for width, count in _SEMANTIC_STAGES:
            first = _GatherAndExpand(widths[-1], width, 2)
            others = (_GatherAndExpand(width, width, 1) for _ in range(count - 1))
            self.stages.append(nn.Sequential(first, *others))
            widths.append(width)
        self.context, self.guidance = _Context(), _Guidance(align_corners)
        self.head = _Head(_WIDTH, classes)
        self.auxiliary = nn.LayerList(_Head(width, classes) for width in widths)
        pad_as_tensorflow(self)

    def forward(self, image: paddle.Tensor) -> Maps:
        maps = [self.stem(image)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        logits = [self.head(self.guidance(self.detail(image), self.context(maps[-1])))]
        if self.training:
            logits += [head(maps[number]) for number, head in enumerate(self.auxiliary)]
        return [resized_to(x, image, self.align_corners) for x in logits]


class BiSeNetV2(BaseSegmenter):
    """A wide, shallow branch for details beside a narrow, deep one for meaning.

    In training, four more heads on the deep branch add their losses.
    """

    weights: ClassVar = {
        "CITYSCAPES": cityscapes_weights("bisenet_cityscapes_1024x1024_160k", 73.19)
    }
    stand_ins: ClassVar = {"COCO": "CITYSCAPES", "IMAGENET": "CITYSCAPES"}
    loss_weights = (1.0,) * 5

    def __init__(
        self,
        num_classes: int = 2,
        use_bce_loss: bool = False,
        use_dice_loss: bool = False,
        class_weight: ClassWeight = None,
        ignore_index: int = 255,
        input_channel: int = 3,
        *,
        align_corners: bool = False,
    ) -> None:
        losses = use_bce_loss, use_dice_loss, class_weight, ignore_index
        super().__init__(num_classes, *losses, input_channel)
        self._aligned = bool(align_corners)

    train = segmenter_training("CITYSCAPES")

    def build_net(self) -> nn.Layer:
        return _BiSeNet(self.card.input_channel, self.num_classes, self._aligned)
