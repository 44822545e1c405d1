"""PP-HGNetV2 as a classifier."""

from typing import ClassVar

from paddle import nn

from paddlekit.models.backbones.hgnet import FORMS, WEIGHTS, activation_for, hgnet_backbone
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.nn.layers import Conv2D
from paddlekit.runtime import checks
from paddlekit.tasks.cls.model import ZooClassifier

_EMBEDDING_WIDTH = 2048


class PPHGNetV2(ZooClassifier):
    """`size` is 'B0', 'B2' or 'B4'."""

    weights: ClassVar = {f"IMAGENET for {name}": record for name, record in WEIGHTS.items()}

    def __init__(
        self, num_classes: int = 1000, input_channel: int = 3, *, size: str = "B0"
    ) -> None:
        super().__init__(num_classes, input_channel)
        self._size = checks.one_of("size", size, FORMS)
        self.backbone = f"PPHGNetV2_{self._size}"

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return {"size": form[-2:]}

    def build_net(self) -> nn.Layer:
        backbone = hgnet_backbone(self.backbone, self.card.input_channel)
        widen = Conv2D(backbone.channels[-1], _EMBEDDING_WIDTH, 1, bias_attr=False)
        embedding = nn.Sequential(widen, activation_for(self._size)())
        return ClassifierNetwork(backbone, _EMBEDDING_WIDTH, self.num_classes, embedding=embedding)
