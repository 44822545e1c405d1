"""ResNet as a classifier."""

from typing import ClassVar

from paddlekit.models.backbones.resnet import (
    PADDLES_VARIANT,
    SECOND_SOURCE,
    WEIGHTS,
    from_torch,
    is_torch,
)
from paddlekit.tasks.cls.model import ZooClassifier, classifier_training
from paddlekit.weights.state import State


class _ResNet(ZooClassifier):
    def convert_state(self, state: State) -> State:
        return from_torch(state) if is_torch(state) else super().convert_state(state)


class _BasicResNet(_ResNet):
    def __init__(self, num_classes: int = 1000, input_channel: int = 3) -> None:
        super().__init__(num_classes, input_channel)
        self.card.variant = dict(PADDLES_VARIANT)


class ResNet18(_BasicResNet, weights=WEIGHTS):
    weights: ClassVar = {"PADDLECLAS": SECOND_SOURCE["ResNet18"]}


class ResNet34(_BasicResNet, weights=WEIGHTS):
    pass


class ResNet50(_ResNet, weights=WEIGHTS):
    weights: ClassVar = {"PADDLECLAS": SECOND_SOURCE["ResNet50"]}


class ResNet101(_ResNet, weights=WEIGHTS):
    pass


class ResNet50_vd(_ResNet, weights=WEIGHTS):
    weights: ClassVar = {"IMAGENET_SSLD": WEIGHTS["ResNet50_vd_ssld"]}
    stand_ins: ClassVar = {"BAIDU10W": "IMAGENET_SSLD"}
    train = classifier_training("BAIDU10W")


class ResNet101_vd(_ResNet, weights=WEIGHTS):
    pass


class ResNet50_vd_ssld(_ResNet, weights=WEIGHTS):
    pass


class ResNet101_vd_ssld(_ResNet, weights=WEIGHTS):
    pass


class ResNet152(_ResNet, weights=WEIGHTS):
    pass


class ResNet18_vd(_ResNet, weights=WEIGHTS):
    pass


class ResNet34_vd(_ResNet, weights=WEIGHTS):
    pass


class ResNet152_vd(_ResNet, weights=WEIGHTS):
    pass


class ResNet200_vd(_ResNet, weights=WEIGHTS):
    pass
