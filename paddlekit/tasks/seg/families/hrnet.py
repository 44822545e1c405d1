"""HRNet as a segmenter: all four branches, joined at stride 4."""

from typing import ClassVar

import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.errors import UsageError
from paddlekit.models.backbones import ALL_WEIGHTS
from paddlekit.models.backbones.hrnet import SMALL, Enlarge, HRNetBackbone
from paddlekit.nn.layers import ConvNorm, pad_as_tensorflow, resized_to
from paddlekit.tasks.seg.model import BaseSegmenter, ClassWeight, class_layer, segmenter_training
from paddlekit.weights.paddleseg import cityscapes_weights, voc_weights

_WIDTHS = (18, 30, 32, 40, 44, 48, 60, 64, SMALL)


def _aligned_to(x: paddle.Tensor, other: paddle.Tensor) -> paddle.Tensor:
    return resized_to(x, other, align_corners=True)


class _Joined(nn.Layer):
    def __init__(self, backbone: HRNetBackbone, classes: int, enlarge: Enlarge) -> None:
        super().__init__()
        self.enlarge = enlarge
        self.backbone, width = backbone, sum(backbone.channels)
        self.merge = ConvNorm(width, width, 1, activation=relu)
        self.classes = class_layer(width, classes)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        maps = self.backbone(image)
        joined = paddle.concat([maps[0]] + [self.enlarge(x, maps[0]) for x in maps[1:]], axis=1)
        return self.enlarge(self.classes(self.merge(joined)), image)


class HRNet(BaseSegmenter):
    """`width` is 18, 30, 32, 40, 44, 48, 60, 64 or '18_small_v1'."""

    weights: ClassVar = {
        **{name: record for name, record in ALL_WEIGHTS.items() if "HRNet" in name},
        **{
            f"CITYSCAPES for HRNet_W{width}": cityscapes_weights(
                f"fcn_hrnetw{width}_cityscapes_1024x512_80k", miou
            )
            for width, miou in ((18, 78.97), (48, 80.7))
        },
        **{f"PASCALVOC for HRNet_W{n}": voc_weights(f"fcn_hrnetw{n}") for n in (18, 48)},
    }
    stand_ins: ClassVar = {
        "COCO": "IMAGENET",
        **{f"CITYSCAPES for HRNet_W{width}": "IMAGENET" for width in (30, 32, 40, 64)},
    }

    def __init__(
        self,
        num_classes: int = 2,
        width: int | str = 18,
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
        if str(width) not in map(str, _WIDTHS):
            raise UsageError(f"width must be one of {_WIDTHS}, not {width!r}.")
        self._width, self.backbone = width, f"HRNet_W{width}"
        self._aligned = bool(align_corners)

    train = segmenter_training("IMAGENET", 5e-4)

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return {"width": int(form.partition("_W")[2])}

    def build_net(self) -> nn.Layer:
        enlarge = _aligned_to if self._aligned else resized_to
        backbone = HRNetBackbone(self._width, self.card.input_channel, enlarge)
        pad_as_tensorflow(backbone)
        return _Joined(backbone, self.num_classes, enlarge)
