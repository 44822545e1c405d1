"""A light decoder on DINOv2, which learns well while the transformer stays frozen."""

import paddle
from paddle import nn

from paddlekit.errors import UsageError
from paddlekit.models.backbones import dinov2
from paddlekit.models.fitting import Fitting
from paddlekit.models.training_method import USUAL_ENDING, training_method
from paddlekit.nn import feature_cache
from paddlekit.nn.cpu.fusing import Map
from paddlekit.nn.layers import resized_to
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks
from paddlekit.tasks.seg.model import BaseSegmenter, ClassWeight, class_layer
from paddlekit.tasks.seg.patch_unet import PatchUNet, patches_under
from paddlekit.tasks.seg.transforms.focus import CropOfScene

_STRIDES = (None, 16), (1, 16), (1, 32), (4, 16), (4, 32)


class _Backbone(dinov2.PyramidBackbone):
    def kept_map(self, image: paddle.Tensor) -> Map:
        if feature_cache.has_scenes():
            return Map(nhwc=patches_under(self, image, dinov2.STRIDE))
        return super().kept_map(image)


class _Segmenter(nn.Layer):
    def __init__(self, name: str, input_channel: int, num_classes: int) -> None:
        super().__init__()
        self.backbone = _Backbone(name, input_channel, has_stride_32=False)
        self.classes = class_layer(self.backbone.channels[0], num_classes)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        return resized_to(self.classes(self.backbone(image)[0]), image)


class DINOv2Seg(BaseSegmenter):
    """A light decoder on DINOv2. `backbone` is 'DINOv2_small' or 'DINOv2_base'.

    With an `output_stride` of 1 or 4, the decoder is a small U-Net on the pixels, which gives one
    score for so many pixels each way. A `patch_stride` of 32 then shows DINOv2 the image at half
    its size. Without one, the decoder labels the backbone's finest map, at stride 4.
    """

    backbone = "DINOv2_small"

    def __init__(
        self,
        num_classes: int = 2,
        backbone: str = "DINOv2_small",
        use_bce_loss: bool = False,
        use_dice_loss: bool = False,
        class_weight: ClassWeight = None,
        ignore_index: int = 255,
        input_channel: int = 3,
        *,
        output_stride: int | None = None,
        patch_stride: int = 16,
    ) -> None:
        losses = use_bce_loss, use_dice_loss, class_weight, ignore_index
        super().__init__(num_classes, *losses, input_channel)
        self.choose_backbone(checks.one_of("backbone", backbone, dinov2.WEIGHTS))
        self._strides = output_stride, patch_stride
        if self._strides not in _STRIDES:
            raise UsageError(
                "output_stride must be 1, 4 or None, and patch_stride 16, or 32 with an "
                f"output_stride. They are {output_stride!r} and {patch_stride!r}."
            )

    train = training_method(
        f"lr_decay_power {USUAL_ENDING}",
        train_batch_size=8,
        optimizer="adamw",
        learning_rate=2e-3,
        lr_schedule="cosine",
        weight_decay=0.01,
    )

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        return {"backbone": fitting.backbone or cls.backbone}

    def arrange_transforms(self, transforms: Chain, mode: str = "train") -> Chain:
        """Crops must follow the borders of this network's patches."""
        chain = super().arrange_transforms(transforms, mode)
        chain.transforms = [
            step.at_stride(self._strides[1]) if isinstance(step, CropOfScene) else step
            for step in chain.transforms
        ]
        return chain

    def build_net(self) -> nn.Layer:
        shape = self.backbone, self.card.input_channel, self.num_classes
        output_stride, patch_stride = self._strides
        if output_stride is None:
            return _Segmenter(*shape)
        return PatchUNet(*shape, output_stride, patch_stride)
