"""FCOS with a head for rotated boxes."""

from typing import ClassVar, Literal, get_args

import numpy as np
import paddle
from paddle import nn

from paddlekit.models.backbones import build_backbone
from paddlekit.models.fitting import Fitting
from paddlekit.nn import detection, losses
from paddlekit.runtime import checks
from paddlekit.tasks.det.families import fcos
from paddlekit.tasks.det.families.second_look import LookingNetwork
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.obb.families.base import _RotatedDetector
from paddlekit.tasks.obb.families.second_look import RotatedSecondLook

_FIRST_SHAPE = [0.0, 0.0, 3.0, 2.0, 0.5, 0.0]  # upright, and four cells by three
_CLEARLY_LONG = 1.5  # the ratio of the sides from which it is plain which is the long one


class _Head(nn.Layer):
    def __init__(
        self, width: int, depth: int, levels: int, num_classes: int, norm: fcos.HeadNorm
    ) -> None:
        super().__init__()
        self.class_tower = fcos.tower(width, depth, levels, norm)
        self.box_tower = fcos.tower(width, depth, levels, norm)
        self.classes = detection.output_conv(width, num_classes, 3, detection.RARE)
        self.shapes = detection.output_conv(width, len(_FIRST_SHAPE), 3, _FIRST_SHAPE)

    def forward(self, levels: list[paddle.Tensor]) -> list[paddle.Tensor]:
        outputs = []
        for number, level in enumerate(levels):
            shapes = self.shapes(self.box_tower.at(number)(level))
            classes = self.classes(self.class_tower.at(number)(level))
            outputs.append(paddle.concat([shapes, classes], axis=1))
        return outputs


class RotatedFCOS(_RotatedDetector):
    """The arguments that shape the network are as in FCOS.

    It gives the angle as a vector, so neither its output nor its loss jumps where the angle wraps.
    """

    angle_channels: ClassVar[int] = 2

    def __init__(
        self,
        num_classes: int = 15,
        backbone: str = "ResNet50",
        *,
        levels: int = 5,
        fpn_channels: int = 256,
        head_convs: int = 4,
        nms_score_threshold: float = 0.02,
        nms_topk: int = 2000,
        nms_keep_topk: int = 1000,
        nms_iou_threshold: float = 0.3,
        input_channel: int = 3,
        head_norm: fcos.HeadNorm = "group",
        first_stride: Literal[4, 8, 16] = 8,
        cut_backbone: bool = False,
        second_look: bool = False,
    ) -> None:
        nms = Suppression.checked(
            "greedy", nms_score_threshold, nms_topk, nms_keep_topk, nms_iou_threshold
        )
        super().__init__(num_classes, backbone, nms, input_channel)
        checks.one_of("head_norm", head_norm, get_args(fcos.HeadNorm))
        self._norm = head_norm
        self._width = checks.whole_number("fpn_channels", fpn_channels)
        self._depth = checks.whole_number("head_convs", head_convs)
        self.strides = fcos.level_strides(levels, first_stride, self._width)
        self._cuts_backbone, self._looks_again = bool(cut_backbone), bool(second_look)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        arguments = fcos.FCOS.fitted_arguments(fitting)
        return {name: value for name, value in arguments.items() if name != "assigner"}

    def build_net(self) -> nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel)
        neck = fcos.pyramid_on(backbone, self.strides, self._width, self._cuts_backbone)
        head = _Head(self._width, self._depth, len(self.strides), self.num_classes, self._norm)
        if not self._looks_again:
            return detection.DetectorNetwork(backbone, neck, head)
        look = RotatedSecondLook(self._width, self.strides[0], self.num_classes)
        return LookingNetwork(backbone, neck, head, look)

    def doubled_angle(self, angles: paddle.Tensor) -> paddle.Tensor:
        return angles

    def angle_loss(self, angles: paddle.Tensor, wanted: np.ndarray) -> paddle.Tensor:
        """Return the vector's L1 error. The squarer a box, the more its opposite is right too."""
        ratio = wanted[:, 2].clip(1e-3) / wanted[:, 3].clip(1e-3)
        is_long = (np.log(ratio) / np.log(_CLEARLY_LONG)).clip(0, 1)
        aim = losses.tensor(wanted[:, 4:])
        direct, opposite = (paddle.abs(angles - own).sum(1) for own in (aim, -aim))
        either = paddle.minimum(direct, opposite)
        return either + (direct - either) * losses.tensor(is_long)
