"""PP-LCNet as a classifier."""

from typing import ClassVar

from paddle import nn

from paddlekit.models.backbones.lcnet import WEIGHTS, lcnet_backbone
from paddlekit.nn.backbone import ClassifierNetwork, wide_embedding
from paddlekit.runtime import checks
from paddlekit.tasks.cls.model import ZooClassifier


class PPLCNet(ZooClassifier):
    """`scale` is 0.75, 1.0, 1.5 or 2.0."""

    weights: ClassVar = {f"IMAGENET for {name}": record for name, record in WEIGHTS.items()}

    def __init__(
        self, num_classes: int = 1000, input_channel: int = 3, *, scale: float = 1.0
    ) -> None:
        super().__init__(num_classes, input_channel)
        name = f"PPLCNet_x{checks.number('scale', scale)}"
        self.backbone = checks.one_of("The form", name, WEIGHTS)

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return {"scale": float(form.partition("_x")[2])}

    def build_net(self) -> nn.Layer:
        backbone = lcnet_backbone(self.backbone, self.card.input_channel)
        embedding = wide_embedding(backbone.channels[-1], 1280)
        return ClassifierNetwork(backbone, 1280, self.num_classes, embedding=embedding)
