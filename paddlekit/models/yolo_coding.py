"""What YOLO's raw outputs mean: their decoding, their targets and their loss."""

from dataclasses import dataclass

import numpy as np
import paddle
from paddle.nn.functional import sigmoid

from paddlekit.core import boxes as box_ops
from paddlekit.core.sample import Batch
from paddlekit.nn import detection, losses

STRIDES = (32, 16, 8)

_IOU_SHARE = 0.4  # of the exponent in an IoU-aware score
_IOU_LOSS_WEIGHT = 2.5
_LARGEST_LOG_SIZE = 8.0  # keeps exp() finite
_BOXES_AT_ONCE = 64


@dataclass(frozen=True)
class YoloCoding:
    level_anchors: list[list[list[float]]]
    num_classes: int
    ignore_threshold: float
    label_smooth: bool
    scale_x_y: float = 1.0
    iou_aware: bool = False
    iou_loss: bool = False

    def _fields(self, level: paddle.Tensor, number: int) -> paddle.Tensor:
        """[N, fields, anchors, rows, columns]: x, y, w, h, the object, the classes, any IoU."""
        count, width = len(self.level_anchors[number]), 5 + self.num_classes
        rows, columns = level.shape[2], level.shape[3]
        if not self.iou_aware:
            return level.reshape([0, count, width, rows, columns]).transpose([0, 2, 1, 3, 4])
        ious, rest = paddle.split(level, [count, count * width], axis=1)
        rest = rest.reshape([0, count, width, rows, columns]).transpose([0, 2, 1, 3, 4])
        return paddle.concat([rest, ious.unsqueeze(1)], axis=1)

    def _within_cell(self, logits: paddle.Tensor) -> paddle.Tensor:
        return (sigmoid(logits) - 0.5) * self.scale_x_y + 0.5

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        boxes, scores = [], []
        for number, level in enumerate(outputs):
            sections = [1, 1, 2, 1, self.num_classes] + [1] * self.iou_aware
            parts = paddle.split(self._fields(level, number), sections, axis=1)
            column, row = detection.cell_numbers(level)
            place = [self._within_cell(parts[0]) + column, self._within_cell(parts[1]) + row]
            centre = paddle.concat(place, axis=1) * STRIDES[number]
            anchors = np.array(self.level_anchors[number], np.float32).T.reshape(2, -1, 1, 1)
            half = paddle.exp(parts[2].clip(max=_LARGEST_LOG_SIZE)) * paddle.assign(anchors / 2)
            boxes.append(paddle.concat([centre - half, centre + half], axis=1))
            if self.iou_aware:
                presence = detection.sigmoid_power(parts[3], 1 - _IOU_SHARE)
                presence = presence * detection.sigmoid_power(parts[5], _IOU_SHARE)
            else:
                presence = sigmoid(parts[3])
            scores.append(presence * sigmoid(parts[4]))
        return [detection.by_cell(boxes), detection.by_cell(scores)]

    def _background(self, outputs: list[paddle.Tensor], batch: Batch) -> np.ndarray:
        """1 for each output whose box is too far from every object to be excused."""
        with paddle.no_grad():
            predicted = self.decode(outputs)[0].numpy()
        nearest = np.zeros(predicted.shape[:2], np.float32)
        for own, boxes, sample in zip(nearest, predicted, batch.samples, strict=True):
            truths, boxes = sample.objects.boxes, np.asfortranarray(boxes)
            for start in range(0, len(truths), _BOXES_AT_ONCE):
                part = truths[start : start + _BOXES_AT_ONCE, None]
                np.maximum(own, box_ops.iou(part, boxes).max(axis=0), out=own)
        return (nearest <= self.ignore_threshold).astype(np.float32).ravel()

    def loss(self, outputs: list[paddle.Tensor], batch: Batch) -> dict[str, paddle.Tensor]:
        """Summed over each image and averaged over the batch, which PaddleX's rates assume."""
        outputs, targets = [level.astype("float32") for level in outputs], batch.targets
        slots, count = targets["slots"], len(batch.samples)
        fields = [self._fields(level, number) for number, level in enumerate(outputs)]
        sections = [2, 2, 1, self.num_classes] + [1] * self.iou_aware
        matched = losses.rows_at(detection.by_cell(fields), slots).split(sections, axis=1)
        xy_logits, log_size, presence, class_logits, *iou_logits = matched
        true_xy, true_log_size = losses.tensor(targets["offsets"]).split(2, axis=1)
        weights = losses.tensor(targets["weights"][:, None] / count)
        emphasis = weights * losses.tensor(targets["emphasis"][:, None])

        background = self._background(outputs, batch)
        background[slots[targets["weights"] > 0]] = 0
        everywhere = paddle.concat([level[:, 4].flatten(1) for level in fields], axis=1).flatten()
        false_alarms = losses.cross_entropy(everywhere, 0) * losses.tensor(background / count)
        doubt = min(1 / self.num_classes, 1 / 40) if self.label_smooth else 0.0
        classes = np.full((len(slots), self.num_classes), doubt)
        classes[np.arange(len(slots)), targets["classes"]] = 1 - doubt
        xy = self._within_cell(xy_logits)
        # Cross-entropy needs a value in 0..1, which a scaled one isn't.
        xy_error = (
            losses.cross_entropy(xy_logits, true_xy)
            if self.scale_x_y == 1
            else (xy - true_xy).abs()
        )
        parts = {
            "loss_xy": (xy_error * emphasis).sum(),
            "loss_wh": ((log_size - true_log_size).abs() * emphasis).sum(),
            "loss_obj": (losses.cross_entropy(presence, 1) * weights).sum() + false_alarms.sum(),
            "loss_cls": (
                losses.cross_entropy(class_logits, losses.tensor(classes)) * weights
            ).sum(),
        }
        if self.iou_loss or self.iou_aware:
            iou = _iou(xy - true_xy, log_size - true_log_size, targets).unsqueeze(1)
            if self.iou_loss:
                parts["loss_iou"] = ((1 - iou * iou) * emphasis).sum() * _IOU_LOSS_WEIGHT
            if self.iou_aware:
                parts["loss_iou_aware"] = (
                    losses.cross_entropy(iou_logits[0], iou.detach()) * weights
                ).sum()
        return losses.with_total(**parts)


def _iou(
    shift: paddle.Tensor, log_ratio: paddle.Tensor, targets: dict[str, np.ndarray]
) -> paddle.Tensor:
    """From the centre's error in cells, and the log of the size over the true size."""
    true_half = losses.tensor(box_ops.sizes(targets["boxes"]) / 2)
    centre = shift * losses.tensor(targets["strides"][:, None])
    half = true_half * paddle.exp(log_ratio.clip(max=_LARGEST_LOG_SIZE))
    found = paddle.concat([centre - half, centre + half], axis=1)
    return losses.overlaps(found, paddle.concat([-true_half, true_half], axis=1))[0]
