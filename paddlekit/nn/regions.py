"""Choosing and pooling boxes inside a graph, for one image unless a function says otherwise.

Paddle's own operators for this don't convert to ONNX, so these use only ones that do. No tensor
here is ever empty, because the runtimes differ on those.
"""

import math
from collections.abc import Sequence

import numpy as np
import paddle
from paddle.vision.ops import roi_align

from paddlekit.inference.saved_programs import ANY_NUMBER_OF_BOXES
from paddlekit.structures import boxes as box_ops

_LARGEST_GROWTH = math.log(1000 / 16)
_FIRST_POOLED_SIDE = 112  # a box below it is pooled from the finest level


def constant(values: object, dtype: str = "float32") -> paddle.Tensor:
    return paddle.assign(np.array(values, dtype))


def _length(values: paddle.Tensor) -> paddle.Tensor:
    return paddle.shape(values)[:1].astype("int64")


def best(scores: paddle.Tensor, limit: int) -> paddle.Tensor:
    """The positions of up to `limit` of the highest scores, best first."""
    if paddle.in_dynamic_mode():
        return paddle.topk(scores, min(scores.shape[0], limit))[1]
    return paddle.topk(scores, paddle.minimum(_length(scores), constant([limit], "int64")))[1]


def passing(is_good: paddle.Tensor, at_least: int) -> paddle.Tensor:
    """The positions of the good ones, and of the first others if that leaves under `at_least`."""
    good = is_good.astype("float32")
    is_early = paddle.cumsum(1 - good, 0) + good.sum() <= at_least
    return paddle.nonzero(paddle.logical_or(is_good, is_early)).flatten()


def moved_boxes(boxes: paddle.Tensor, deltas: paddle.Tensor) -> paddle.Tensor:
    """The inverse of `rcnn_targets.box_deltas`."""
    (low, high), (shift, growth) = paddle.split(boxes, 2, axis=1), paddle.split(deltas, 2, axis=1)
    centre = (low + high) * 0.5 + shift * (high - low)
    half = paddle.exp(growth.clip(-10.0, _LARGEST_GROWTH)) * (high - low) * 0.5
    return paddle.concat([centre - half, centre + half], axis=1)


def clipped(boxes: paddle.Tensor, size: paddle.Tensor) -> paddle.Tensor:
    """`size` is the image's [width, height]."""
    return paddle.minimum(paddle.nn.functional.relu(boxes), paddle.concat([size, size]))


def sides_of(boxes: paddle.Tensor) -> tuple[paddle.Tensor, paddle.Tensor]:
    return boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]


def suppressed(
    boxes: paddle.Tensor, scores: paddle.Tensor, iou_threshold: float, before: int, after: int
) -> paddle.Tensor:
    """Greedy NMS of [N, count, 4] boxes by [N, classes, count] scores, of which 0 means absent.

    Gives rows of class, score and box, in an order that depends on the device. A GPU demands
    `after` <= `before` <= count, unless `before` is ANY_NUMBER_OF_BOXES or more.
    """
    return paddle._C_ops.multiclass_nms3(
        boxes, scores, None, 0.0, before, after, iou_threshold, True, 1.0, -1
    )[0]


def survivors(boxes: paddle.Tensor, iou_threshold: float, most: int) -> paddle.Tensor:
    """Greedy NMS on up to `most` boxes that come best first. Gives positions, in that order."""
    # Ranks stand in for the scores: they never tie, and each tells its box's position.
    ranks = (most + 1) - paddle.cumsum(paddle.ones_like(boxes[:, 0]), 0)
    if paddle.in_dynamic_mode():
        before = after = min(most, boxes.shape[0])
    else:  # a program's limits are fixed, and its number of boxes is not
        before, after = max(most, ANY_NUMBER_OF_BOXES), most
    kept = suppressed(boxes.unsqueeze(0), ranks.reshape([1, 1, -1]), iou_threshold, before, after)
    ranks = kept.reshape([-1, 6])[:, 1]
    return (most - paddle.gather(ranks, best(ranks, most))).astype("int64")


def _level_bounds(count: int) -> list[int]:
    """The areas from which a box is pooled from each level after the first."""
    return [(_FIRST_POOLED_SIDE << n) ** 2 for n in range(count - 1)]


def pooled(
    levels: Sequence[paddle.Tensor], strides: Sequence[int], boxes: paddle.Tensor, side: int
) -> paddle.Tensor:
    """[boxes, channels, side, side] by RoIAlign, each box from the level that suits its size."""
    if len(levels) == 1:
        return roi_align(levels[0], boxes, _length(boxes).astype("int32"), side, 1 / strides[0], 0)
    width, height = sides_of(boxes)
    bounds = constant(_level_bounds(len(levels)))
    chosen = ((width * height).unsqueeze(1) >= bounds).astype("float32").sum(axis=1)
    # Each level also pools a spare box, so that none is left with nothing.
    padded = paddle.concat([boxes, constant([[0, 0, 1, 1]])])
    parts, places, start = [], paddle.zeros_like(chosen), constant([0])
    for number, level in enumerate(levels):
        is_mine = ((chosen - number).abs() < 0.5).astype("float32")
        rows = paddle.nonzero(paddle.concat([is_mine, constant([1])])).flatten()
        mine, count = paddle.gather(padded, rows), _length(rows)
        parts.append(roi_align(level, mine, count.astype("int32"), side, 1 / strides[number], 0))
        places = places + is_mine * (paddle.cumsum(is_mine, 0) - 1 + start)
        start = start + count.astype("float32")
    return paddle.gather(paddle.concat(parts), places.astype("int64"))


def pooled_batch(
    levels: Sequence[paddle.Tensor], strides: Sequence[int], boxes: Sequence[np.ndarray], side: int
) -> paddle.Tensor:
    """As `pooled`, for a batch whose boxes the host has. It does not convert to ONNX.

    On a GPU each RoIAlign makes the host wait, so there is at most one for each level.
    """
    joined = np.concatenate(boxes).astype(np.float32)
    owners = np.repeat(np.arange(len(boxes)), [len(own) for own in boxes])
    chosen = np.searchsorted(_level_bounds(len(levels)), box_ops.areas(joined), side="right")
    parts = []
    for number in np.unique(chosen):
        mine = paddle.to_tensor(joined[chosen == number])
        counts = np.bincount(owners[chosen == number], minlength=len(boxes)).astype(np.int32)
        level = levels[number].astype("float32")  # it has no kernel for float16
        parts.append(roi_align(level, mine, paddle.to_tensor(counts), side, 1 / strides[number], 0))
    if len(parts) == 1:
        return parts[0]
    places = np.argsort(np.argsort(chosen, kind="stable")).astype(np.int64)
    return paddle.gather(paddle.concat(parts), paddle.to_tensor(places))
