"""U-Net (Ronneberger et al., 2015), with BatchNorm and padded convolutions."""

from typing import ClassVar

import paddle
from paddle import nn
from paddle.nn.functional import max_pool2d, relu

from paddlekit.nn.layers import ConvNorm, resized_to
from paddlekit.runtime import checks
from paddlekit.tasks.seg.model import BaseSegmenter, ClassWeight, class_layer, segmenter_training
from paddlekit.weights.paddleseg import cityscapes_weights


def _twice(in_channels: int, width: int) -> nn.Layer:
    return nn.Sequential(*(ConvNorm(n, width, 3, activation=relu) for n in (in_channels, width)))


class _UNet(nn.Layer):
    def __init__(
        self, input_channel: int, width: int, classes: int, transposed: bool, aligned: bool
    ) -> None:
        super().__init__()
        self.aligned = aligned
        widths = [width * factor for factor in (1, 2, 4, 8, 8)]
        self.down = nn.LayerList(map(_twice, [input_channel, *widths], widths))
        self.enlargers, self.up = nn.LayerList(), nn.LayerList()
        for skip, out in zip(widths[3::-1], [*widths[2::-1], width], strict=True):
            enlarged = out // 2 if transposed else skip
            enlarger = nn.Conv2DTranspose(skip, enlarged, 2, 2) if transposed else nn.Identity()
            self.enlargers.append(enlarger)
            self.up.append(_twice(enlarged + skip, out))
        self.classes = class_layer(width, classes, 3)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        maps = [self.down[0](image)]
        for number in range(1, len(self.down)):
            maps.append(self.down[number](max_pool2d(maps[-1], 2)))
        x = maps[-1]
        for number, up in enumerate(self.up):
            skip = maps[-2 - number]
            enlarged = resized_to(self.enlargers[number](x), skip, self.aligned)
            x = up(paddle.concat([enlarged, skip], axis=1))
        return self.classes(x)


class UNet(BaseSegmenter):
    """`upsample_mode` is 'bilinear' or 'deconv'. `width` is the first level's channels."""

    weights: ClassVar = {"CITYSCAPES": cityscapes_weights("unet_cityscapes_1024x512_160k", 65.0)}
    stand_ins: ClassVar = {"COCO": "CITYSCAPES", "IMAGENET": "CITYSCAPES"}

    def __init__(
        self,
        num_classes: int = 2,
        upsample_mode: str = "bilinear",
        use_bce_loss: bool = False,
        use_dice_loss: bool = False,
        class_weight: ClassWeight = None,
        ignore_index: int = 255,
        input_channel: int = 3,
        *,
        width: int = 64,
        align_corners: bool = False,
    ) -> None:
        losses = use_bce_loss, use_dice_loss, class_weight, ignore_index
        super().__init__(num_classes, *losses, input_channel)
        self._mode = checks.one_of("upsample_mode", upsample_mode, ("bilinear", "deconv"))
        self._width, self._aligned = checks.whole_number("width", width, 2), bool(align_corners)

    train = segmenter_training("COCO")

    def build_net(self) -> nn.Layer:
        enlarging = self._mode == "deconv", self._aligned
        return _UNet(self.card.input_channel, self._width, self.num_classes, *enlarging)
