"""A light decoder on DINOv2, which learns well while the transformer stays frozen."""

import paddle
from paddle import nn

from paddlekit.models.backbones import dinov2
from paddlekit.models.fitting import Fitting
from paddlekit.models.training_method import USUAL_ENDING, training_method
from paddlekit.nn.layers import resized_to
from paddlekit.runtime import checks
from paddlekit.tasks.seg.model import BaseSegmenter, ClassWeight, class_layer


class _Segmenter(nn.Layer):
    def __init__(self, name: str, input_channel: int, num_classes: int) -> None:
        super().__init__()
        self.backbone = dinov2.PyramidBackbone(name, input_channel, has_stride_32=False)
        self.classes = class_layer(self.backbone.channels[0], num_classes)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        return resized_to(self.classes(self.backbone(image)[0]), image)


class DINOv2Seg(BaseSegmenter):
    """Labels DINOv2's finest map, at stride 4. `backbone` is 'DINOv2_small' or 'DINOv2_base'."""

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
    ) -> None:
        losses = use_bce_loss, use_dice_loss, class_weight, ignore_index
        super().__init__(num_classes, *losses, input_channel)
        self.choose_backbone(checks.one_of("backbone", backbone, dinov2.WEIGHTS))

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

    def build_net(self) -> nn.Layer:
        return _Segmenter(self.backbone, self.card.input_channel, self.num_classes)
