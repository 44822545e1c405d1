"""PP-YOLOE-R (Wang et al., 2022)."""

import math
from typing import ClassVar

import numpy as np
import paddle
from paddle import nn
from paddle.nn.functional import log_softmax, softmax

from paddlekit.models.backbones import IMAGENET_WEIGHTS
from paddlekit.models.backbones.cspresnet import SIZES
from paddlekit.nn import losses
from paddlekit.tasks.det.families.ppyoloe import _PPYOLOE
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.obb.families.base import _RotatedDetector
from paddlekit.weights.ppyoloe import rotated_weights

_PUBLISHED_AP = {"S": 73.8, "M": 77.6, "L": 78.1, "X": 78.3}
_DEGREES, _ANGLE_WEIGHT = 90, 0.1


class PPYOLOE_R(_RotatedDetector, _PPYOLOE):
    """`size`, `backbone` and `neck_channels` are as in PPYOLOE.

    It gives the angle as a distribution over the degrees from 0 to 90.
    """

    angle_channels: ClassVar[int] = _DEGREES + 1
    presets: ClassVar = {f"PPYOLOE_R-{size}": {"size": size} for size in SIZES}
    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        **{f"DOTA for CSPResNet_{s}": rotated_weights(s, ap) for s, ap in _PUBLISHED_AP.items()},
    }

    def __init__(
        self,
        num_classes: int = 15,
        size: str = "S",
        *,
        backbone: str | None = None,
        neck_channels: int | None = None,
        nms_score_threshold: float = 0.05,
        nms_topk: int = 2000,
        nms_keep_topk: int = 1000,
        nms_iou_threshold: float = 0.1,
        input_channel: int = 3,
    ) -> None:
        nms = Suppression.checked(
            "greedy", nms_score_threshold, nms_topk, nms_keep_topk, nms_iou_threshold
        )
        super().__init__(num_classes, None, nms, input_channel)
        self.choose_size(size, backbone, neck_channels)

    def build_net(self) -> nn.Layer:
        geometry = {"sides": [0.0, 0.0, 2.0, 2.0], "angles": [0.0] * self.angle_channels}
        return self.network_for(geometry, has_gain=True)

    def doubled_angle(self, angles: paddle.Tensor) -> paddle.Tensor:
        degrees = paddle.arange(self.angle_channels).astype("float32").reshape([-1, 1, 1])
        doubled = (softmax(angles, 1) * degrees).sum(1, keepdim=True) * (math.pi / _DEGREES)
        return paddle.concat([paddle.cos(doubled), paddle.sin(doubled)], axis=1)

    def angle_loss(self, angles: paddle.Tensor, wanted: np.ndarray) -> paddle.Tensor:
        """Return the cross-entropy with the two whole degrees on either side of the true angle."""
        degrees = np.degrees(np.arctan2(wanted[:, 5], wanted[:, 4])) / 2 % _DEGREES
        aim = (1 - np.abs(np.arange(self.angle_channels) - degrees[:, None])).clip(0)
        return -(log_softmax(angles) * losses.tensor(aim)).sum(1) * _ANGLE_WEIGHT
