"""Heat maps alone, for images that each show one object."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.data.labels.keypoints import LEAST_MARGIN, MARGIN
from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Decoder
from paddlekit.models.backbones import build_backbone
from paddlekit.models.fitting import Fitting
from paddlekit.nn import detection, losses
from paddlekit.nn.backbone import Backbone
from paddlekit.runtime import checks
from paddlekit.structures.sample import Batch, Instances, Sample
from paddlekit.tasks.det.assignment import Grid
from paddlekit.tasks.det.model import Targets
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.keypoints.decoder import OnePose
from paddlekit.tasks.keypoints.families.base import _KeypointModel
from paddlekit.tasks.keypoints.field import points_of
from paddlekit.tasks.keypoints.heat_maps import HeatMapHead, heat_losses
from paddlekit.tasks.keypoints.locating import STRIDE
from paddlekit.tasks.keypoints.pose_prior import PosePrior
from paddlekit.tasks.keypoints.stored_points import Names

_SHARPNESS = 3.0  # The heat is raised to this power, so that its mean lies on its highest peak.
_CLEAR_PEAK = 0.01  # The squares of a perfect peak's values add up to 0.08.
_LEAST_SCORE = 0.03  # Suppression drops no score that is as high as the first.
_LEAST_TRUST = 0.01
_ONE_OBJECT = Suppression("none", 0.02, -1, -1, 1.0)


class _Network(nn.Layer):
    def __init__(self, backbone: Backbone, width: int, count: int) -> None:
        super().__init__()
        self.backbone, self.heat_head = backbone, HeatMapHead(backbone, width, count)
        self.keypoints = PosePrior(count)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        return self.heat_head(self.backbone(image))


class HeatMapPose(_KeypointModel):
    """Finds the points of one object in each image, and needs no boxes.

    `keypoints` and `skeleton` are as in KeypointFCOS, and `width` is the channels of its head. The
    result's box lies around the points that were found.
    """

    decoder_class: ClassVar[type[Decoder]] = OnePose
    strides = (STRIDE,)

    def __init__(
        self,
        num_classes: int = 1,
        backbone: str = "ResNet50",
        *,
        keypoints: int | Names = 17,
        skeleton: Sequence[Names] = (),
        width: int = 64,
        input_channel: int = 3,
    ) -> None:
        super().__init__(num_classes, backbone, _ONE_OBJECT, input_channel)
        if num_classes != 1:
            raise UsageError(f"HeatMapPose has one class, not {num_classes}. Use KeypointFCOS.")
        self._width = checks.whole_number("width", width)
        self.choose_points(keypoints, skeleton, None)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        return {"backbone": fitting.usual_backbone} if fitting.is_shape_free else {}

    def build_net(self) -> nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel)
        return _Network(backbone, self._width, self.num_keypoints)

    def fit_priors(self, samples: Iterable[Sample]) -> None:
        points = np.concatenate([points_of(own.objects, self.num_keypoints) for own in samples])
        self.net.keypoints.fit(np.where(points[..., 2:] > 0, points[..., :2] / STRIDE, np.nan))

    def assign(self, objects: Instances, grid: Grid) -> Targets:
        return {"slots": np.zeros(0, np.int64), "objects": np.zeros(0, np.int64)}

    def loss(self, outputs: paddle.Tensor, batch: Batch) -> dict[str, paddle.Tensor]:
        return losses.with_total(**heat_losses(outputs, batch.targets))

    def decode(self, outputs: paddle.Tensor) -> list[paddle.Tensor]:
        """The box lies around the highest peaks, and the score is that of the clearest one."""
        logits = paddle.split(outputs, 2, axis=1)[0].flatten(2)
        cells = detection.cell_places(outputs)
        # With its default passes, Paddle Inference spoils this product if `cells` is scaled.
        peaks = (paddle.matmul(functional.softmax(logits * _SHARPNESS), cells) + 0.5) * STRIDE
        heat = detection.sigmoid_power(logits, 1.0)
        clarity = 1 - paddle.exp(-(heat * heat).sum(axis=2, keepdim=True) / _CLEAR_PEAK)
        rough = self.net.keypoints(peaks / STRIDE, clarity) * STRIDE
        # A point that is not there must not widen the box, so it is drawn towards the others.
        trust = (2 * clarity).clip(_LEAST_TRUST, 1)
        centre = (peaks * trust).sum(axis=1, keepdim=True) / trust.sum(axis=1, keepdim=True)
        places = centre + (peaks - centre) * trust
        low, high = places.min(axis=1, keepdim=True), places.max(axis=1, keepdim=True)
        least = detection.size_of(outputs).max() * STRIDE * LEAST_MARGIN
        margin = paddle.maximum((high - low).max(axis=2, keepdim=True) * MARGIN, least)
        boxes = paddle.concat([low - margin, high + margin], axis=2)
        scores = _LEAST_SCORE + (1 - _LEAST_SCORE) * clarity.max(axis=1, keepdim=True)
        return [boxes, scores, rough.unsqueeze(1), outputs]
