"""PP-PicoDet (Yu et al., 2021) in its first form, which is PaddleX 2's: ESNet, CSP-PAN, SimOTA."""

from typing import ClassVar

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional
from paddle.nn.functional import hardswish

from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone
from paddlekit.models.backbones.cspresnet import CrossStage
from paddlekit.nn import detection, losses
from paddlekit.nn.layers import ConvNorm, Series
from paddlekit.structures.sample import Batch, Instances
from paddlekit.tasks.det.assignment import Grid, match_by_cost
from paddlekit.tasks.det.families.picodet import PathAggregation, wide_separable
from paddlekit.tasks.det.families.quality import copied_for_matching, without_unlabelled
from paddlekit.tasks.det.families.side_bins import _SideBinDetector
from paddlekit.tasks.det.model import Targets
from paddlekit.tasks.det.nms import Suppression
from paddlekit.weights.paddledet import coco_weights, squashed

# The neck's width and the head's depth.
_USUAL_SIZE, _SIZES = (128, 4), {"ESNet_S": (96, 2), "ESNet_L": (160, 4)}
_BINS = 8
# Each backbone's checkpoint, its input's side and its publisher's AP.
_PUBLISHED = {
    "ESNet_S": ("s", 416, 30.7),
    "ESNet_M": ("m", 416, 34.8),
    "ESNet_L": ("l", 640, 40.9),
    "PPLCNet_x1.5": ("lcnet_1_5x", 416, 36.3),
    "MobileNetV3_large_ssld": ("mobilenetv3_large_1x", 416, 35.6),
    "ResNet18_vd": ("r18", 640, 40.7),
}


def _cross_stage(width: int) -> nn.Layer:
    half = width // 2
    blocks = ConvNorm(half, half, 1, activation=hardswish), wide_separable(half, half)
    return CrossStage(2 * width, half, width, blocks, activation=hardswish, is_bypass_first=False)


class _LevelHead(nn.Layer):
    """One level's head, which gives the bins of four distances, and the classes."""

    def __init__(self, width: int, depth: int, num_classes: int) -> None:
        super().__init__()
        self.tower = Series(*(wide_separable(width, width) for _ in range(depth)))
        self.classes = detection.output_conv(width, num_classes, 1, detection.RARE)
        self.sides = detection.output_conv(width, 4 * _BINS, 1)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = self.tower(x)
        return paddle.concat([self.sides(x), self.classes(x)], axis=1)


class PicoDetV1(_SideBinDetector):
    """The first PicoDet, for the models and checkpoints of PaddleX 2. PicoDet is more accurate.

    The neck and the head are narrower on ESNet_S and wider on ESNet_L than on other backbones.
    """

    strides = (8, 16, 32, 64)
    bins, has_quality, weighs_matches = _BINS, False, True
    box_weight, bin_weight, margin = 2.0, 0.25, 0.1
    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        **{
            f"COCO for {backbone}": coco_weights(f"picodet_{name}_{side}_coco", ap, squashed(side))
            for backbone, (name, side, ap) in _PUBLISHED.items()
        },
    }

    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "ESNet_M",
        *,
        nms_score_threshold: float = 0.025,
        nms_topk: int = 1000,
        nms_keep_topk: int = 100,
        nms_iou_threshold: float = 0.6,
        input_channel: int = 3,
    ) -> None:
        nms = Suppression.checked(
            "greedy", nms_score_threshold, nms_topk, nms_keep_topk, nms_iou_threshold
        )
        super().__init__(num_classes, backbone, nms, input_channel)

    def build_net(self) -> nn.Layer:
        width, depth = _SIZES.get(self.backbone, _USUAL_SIZE)
        backbone = build_backbone(self.backbone, self.card.input_channel)
        neck = PathAggregation(backbone.channels[-3:], width, _cross_stage)
        heads = [_LevelHead(width, depth, self.num_classes) for _ in self.strides]
        return detection.DetectorNetwork(backbone, neck, detection.LevelHeads(heads))

    def assign(self, objects: Instances, grid: Grid) -> Targets:
        """SimOTA needs the network's outputs, so `loss` does the matching."""
        return {"slots": np.zeros(0, np.int64), "objects": np.zeros(0, np.int64)}

    def loss(self, outputs: list[paddle.Tensor], batch: Batch) -> dict[str, paddle.Tensor]:
        grid = self.grid_of(batch.images)
        bins, logits = self._split(detection.by_cell(outputs).astype("float32"), axis=2)
        with paddle.no_grad():
            scores = functional.sigmoid(logits)
            background = (0.75 * scores * scores * functional.softplus(logits)).sum(2, keepdim=True)
            boxes = self._all_boxes(outputs).transpose([0, 2, 1])
            cells = paddle.concat([boxes, background, logits], axis=2)
        parts = [
            match_by_cost(objects.boxes, grid, own[:, :4], roots * roots, own[:, 4])._asdict()
            for objects, own, roots in copied_for_matching(cells, 5, batch.samples)
        ]
        targets = self.join_targets(parts, batch.samples, grid)
        logits = without_unlabelled(logits, targets, batch.samples, grid)
        log_scores = functional.log_sigmoid(logits)
        return self._loss(bins, log_scores, targets, grid, log_scores - logits)

    def _shares(
        self, quality: paddle.Tensor, log_scores: paddle.Tensor, targets: Targets
    ) -> tuple[paddle.Tensor, paddle.Tensor]:
        """A match's box counts by its cell's best score, and each match's score counts alike."""
        weights = losses.tensor(targets["weights"])
        best = losses.rows_at(log_scores.detach(), targets["slots"]).max(axis=1).exp()
        return best * weights, weights.sum()
