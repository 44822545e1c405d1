"""What YOLO's raw outputs mean: their decoding, their targets and their loss."""

from dataclasses import dataclass

import numpy as np
import paddle
from paddle.nn.functional import relu, sigmoid

from paddlekit.nn import detection, losses, unannotated
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Batch
from paddlekit.tasks.det.assignment import Grid
from paddlekit.tasks.det.ignored import ignored_slots

STRIDES = (32, 16, 8)

_IOU_LOSS_WEIGHT = 2.5
_LARGEST_LOG_SIZE = 8.0  # keeps exp() finite
_LEAST_CHANCE = 1e-6  # keeps the logarithm finite
_BOXES_AT_ONCE, _LEAST_UNION = 64, 1e-9


@dataclass(frozen=True)
class YoloCoding:
    level_anchors: list[list[list[float]]]
    num_classes: int
    ignore_threshold: float
    label_smooth: bool
    scale_x_y: float = 1.0
    iou_aware: bool = False
    iou_loss: bool = False
    iou_share: float = 0.4  # of the exponent in an IoU-aware score

    def _fields(self, level: paddle.Tensor, number: int) -> paddle.Tensor:
        """Reshape to [N, fields, anchors, rows, columns]: x, y, w, h, object, classes, any IoU."""
        count, width = len(self.level_anchors[number]), 5 + self.num_classes
        rows, columns = level.shape[2], level.shape[3]
        if not self.iou_aware:
            return level.reshape([0, count, width, rows, columns]).transpose([0, 2, 1, 3, 4])
        ious, rest = paddle.split(level, [count, count * width], axis=1)
        rest = rest.reshape([0, count, width, rows, columns]).transpose([0, 2, 1, 3, 4])
        return paddle.concat([rest, ious.unsqueeze(1)], axis=1)

    def _within_cell(self, logits: paddle.Tensor) -> paddle.Tensor:
        return (sigmoid(logits) - 0.5) * self.scale_x_y + 0.5

    def _boxes(self, parts: list[paddle.Tensor], number: int) -> paddle.Tensor:
        """Decode a level's boxes from its first three `parts`: x, y and the size."""
        column, row = detection.cell_numbers(parts[0])
        place = [self._within_cell(parts[0]) + column, self._within_cell(parts[1]) + row]
        centre = paddle.concat(place, axis=1) * STRIDES[number]
        anchors = np.array(self.level_anchors[number], np.float32).T.reshape(2, -1, 1, 1)
        half = paddle.exp(parts[2].clip(max=_LARGEST_LOG_SIZE)) * paddle.assign(anchors / 2)
        return paddle.concat([centre - half, centre + half], axis=1)

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        boxes, scores = [], []
        for number, level in enumerate(outputs):
            sections = [1, 1, 2, 1, self.num_classes] + ([1] if self.iou_aware else [])
            parts = paddle.split(self._fields(level, number), sections, axis=1)
            boxes.append(self._boxes(parts, number))
            if self.iou_aware:
                objectness = detection.sigmoid_power(parts[3], 1 - self.iou_share)
                objectness = objectness * detection.sigmoid_power(parts[5], self.iou_share)
            else:
                objectness = sigmoid(parts[3])
            scores.append(objectness * sigmoid(parts[4]))
        return [detection.by_cell(boxes), detection.by_cell(scores)]

    def _background(self, fields: list[paddle.Tensor], batch: Batch) -> paddle.Tensor:
        """Mark with 1 each unmatched output that is not ignored and lies far from every object."""
        with paddle.no_grad():
            parts = [level[:, :4].split([1, 1, 2], axis=1) for level in fields]
            boxes = detection.by_cell([self._boxes(own, n) for n, own in enumerate(parts)])
        # Paddle broadcasts several times as slowly as NumPy on a CPU.
        nearest = _nearest_on_host if losses.is_on_host(boxes) else _nearest_on_device
        overlaps = nearest(boxes, [sample.objects.boxes for sample in batch.samples]).flatten()
        is_far = (overlaps <= self.ignore_threshold).astype("float32")
        matched = batch.targets["slots"][batch.targets["weights"] > 0]
        grid = Grid((batch.images.shape[3], batch.images.shape[2]), STRIDES[: len(fields)])
        anchors = [len(level) for level in self.level_anchors]
        ignored = ignored_slots(batch.samples, grid, batch.targets, anchors)
        return is_far * losses.filled(is_far, 1, np.append(matched, ignored), 0)

    def _background_loss(self, fields: list[paddle.Tensor], batch: Batch) -> paddle.Tensor:
        """Return what each output costs where no object is labelled, as [N, outputs].

        If an image has unannotated classes, an object may be there, but of no annotated class.
        """
        objectness = paddle.concat([level[:, 4].flatten(1) for level in fields], axis=1)
        usual = losses.cross_entropy(objectness, 0)
        if not unannotated.has_gaps(batch.samples):
            return usual
        gaps = unannotated.marks(batch.samples, self.num_classes)
        scores = sigmoid(detection.by_cell([own[:, 5 : 5 + self.num_classes] for own in fields]))
        annotated = (scores * losses.tensor(~gaps[:, None])).max(axis=2)
        partial = -paddle.log(1 + _LEAST_CHANCE - sigmoid(objectness) * annotated)
        return usual + (partial - usual) * losses.tensor(np.reshape(gaps.any(axis=1), (-1, 1)))

    def loss(self, outputs: list[paddle.Tensor], batch: Batch) -> dict[str, paddle.Tensor]:
        """Sum over each image and average over the batch, as PaddleX's learning rates assume."""
        outputs, targets = [level.astype("float32") for level in outputs], batch.targets
        slots, count = targets["slots"], len(batch.samples)
        fields = [self._fields(level, number) for number, level in enumerate(outputs)]
        sections = [2, 2, 1, self.num_classes] + ([1] if self.iou_aware else [])
        matched = losses.rows_at(detection.by_cell(fields), slots).split(sections, axis=1)
        xy_logits, log_size, objectness, class_logits, *iou_logits = matched
        true_xy, true_log_size = losses.tensor(targets["offsets"]).split(2, axis=1)
        weights = losses.tensor(targets["weights"][:, None] / count)
        emphasis = weights * losses.tensor(targets["emphasis"][:, None])

        background = self._background(fields, batch)
        false_alarms = self._background_loss(fields, batch).flatten() * (background / count)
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
            "loss_obj": (losses.cross_entropy(objectness, 1) * weights).sum() + false_alarms.sum(),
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


def _nearest_on_host(predicted: paddle.Tensor, truths: list[np.ndarray]) -> paddle.Tensor:
    """The best IoU of each of [N, outputs, 4] boxes with an object of its image."""
    nearest = np.zeros(predicted.shape[:2], np.float32)
    for best, boxes, own in zip(nearest, predicted.numpy(), truths, strict=True):
        boxes = np.asfortranarray(boxes)
        for start in range(0, len(own), _BOXES_AT_ONCE):
            part = own[start : start + _BOXES_AT_ONCE, None]
            np.maximum(best, box_ops.iou(part, boxes).max(axis=0), out=best)
    return losses.tensor(nearest)


def _nearest_on_device(predicted: paddle.Tensor, truths: list[np.ndarray]) -> paddle.Tensor:
    """Compute what `_nearest_on_host` does, with no copy to the host, by padding the batch."""
    most = max(map(len, truths))
    padded = np.stack([np.pad(own, ((0, most - len(own)), (0, 0))) for own in truths])
    left, top, right, bottom = predicted.unsqueeze(1).unbind(axis=3)
    areas, nearest = (right - left) * (bottom - top), paddle.zeros(predicted.shape[:2], "float32")
    for start in range(0, most, _BOXES_AT_ONCE):
        x1, y1, x2, y2 = losses.tensor(padded[:, start : start + _BOXES_AT_ONCE]).split(4, axis=2)
        width = relu(paddle.minimum(right, x2) - paddle.maximum(left, x1))
        shared = width * relu(paddle.minimum(bottom, y2) - paddle.maximum(top, y1))
        union = (areas + (x2 - x1) * (y2 - y1) - shared).clip(min=_LEAST_UNION)
        nearest = paddle.maximum(nearest, (shared / union).max(axis=1))
    return nearest


def _iou(
    shift: paddle.Tensor, log_ratio: paddle.Tensor, targets: dict[str, np.ndarray]
) -> paddle.Tensor:
    """Compute each match's IoU from its centre's error in cells and its log size ratio."""
    true_half = losses.tensor(box_ops.sizes(targets["boxes"]) / 2)
    centre = shift * losses.tensor(targets["strides"][:, None])
    half = true_half * paddle.exp(log_ratio.clip(max=_LARGEST_LOG_SIZE))
    found = paddle.concat([centre - half, centre + half], axis=1)
    return losses.overlaps(found, paddle.concat([-true_half, true_half], axis=1))[0]
