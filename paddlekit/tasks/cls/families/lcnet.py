"""PP-LCNet as a classifier."""

from typing import ClassVar

from paddle import nn

from paddlekit.models.backbones.lcnet import WEIGHTS, lcnet_backbone
from paddlekit.models.backbones.widths import scale_of
from paddlekit.nn.backbone import ClassifierNetwork, wide_embedding
from paddlekit.runtime import checks
from paddlekit.tasks.cls.model import ZooClassifier
from paddlekit.weights.pretrained import Weights


def _weights_of(family: str) -> dict[str, Weights]:
    return {f"IMAGENET for {n}": own for n, own in WEIGHTS.items() if n.startswith(f"{family}_x")}


class PPLCNet(ZooClassifier):
    """`scale` is 0.25, 0.35, 0.5, 0.75, 1.0, 1.5, 2.0 or 2.5."""

    backbone = "PPLCNet"  # to which the constructor adds the scale
    weights: ClassVar = _weights_of(backbone)

    def __init__(
        self, num_classes: int = 1000, input_channel: int = 3, *, scale: float = 1.0
    ) -> None:
        super().__init__(num_classes, input_channel)
        name = f"{self.backbone}_x{checks.number('scale', scale)}"
        self.backbone = checks.one_of("The form", name, [key.split()[-1] for key in self.weights])

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return {"scale": scale_of(form)}

    def build_net(self) -> nn.Layer:
        backbone = lcnet_backbone(self.backbone, self.card.input_channel)
        embedding = wide_embedding(backbone.channels[-1], 1280)
        return ClassifierNetwork(backbone, 1280, self.num_classes, embedding=embedding)


class PPLCNet_ssld(PPLCNet):
    """PP-LCNet with weights that were distilled from a larger model. `scale` is 0.5, 1.0 or 2.5."""

    backbone = "PPLCNet_ssld"
    weights: ClassVar = _weights_of(backbone)
