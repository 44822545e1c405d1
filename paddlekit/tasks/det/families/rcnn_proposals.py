"""A training batch's proposals, for which the host waits once.

They are those of `RegionNetwork.proposals`, whose form converts to ONNX but makes the host wait
several times for each level of each image.
"""

import numpy as np
import paddle

from paddlekit.nn import losses, regions
from paddlekit.tasks.det.families.rcnn_network import (
    LEAST_SIDE,
    PROPOSAL_IOU,
    FirstStage,
    RegionNetwork,
)


def _rows_of(values: paddle.Tensor, rows: paddle.Tensor) -> paddle.Tensor:
    """Gather each image's own [N, chosen] `rows` from [N, count, channels] values."""
    images, count, channels = values.shape
    starts = paddle.arange(0, images * count, count).unsqueeze(1)
    found = paddle.gather(values.reshape([-1, channels]), (rows + starts).flatten())
    return found.reshape([images, -1, channels])


def _candidates(
    network: RegionNetwork, stage: FirstStage, number: int, size: paddle.Tensor, most: int
) -> paddle.Tensor:
    """Return a level's best boxes as [N, chosen, 6], with logit and level (-1 if too small)."""
    logits = stage.logits[number].astype("float32")
    rows = paddle.stack([regions.best(own, most) for own in logits.unbind()])
    deltas = _rows_of(stage.deltas[number], rows).reshape([-1, 4]).astype("float32")
    anchors = paddle.gather(network.anchors(number, stage.levels[number]), rows.flatten())
    boxes = regions.clipped(regions.moved_boxes(anchors, deltas), size)
    large = (paddle.minimum(*regions.sides_of(boxes)) >= LEAST_SIDE).astype("float32")
    large = large.reshape(rows.shape)
    # As in `regions.passing`, a level with no large box keeps its best one.
    is_spare = paddle.cumsum(1 - large, 1) + large.sum(axis=1, keepdim=True) <= 1
    level = paddle.maximum(large, is_spare.astype("float32")) * (number + 1) - 1
    parts = boxes.reshape([*rows.shape, 4]), _rows_of(logits.unsqueeze(2), rows), level.unsqueeze(2)
    return paddle.concat(parts, axis=2)


def batch_proposals(
    network: RegionNetwork, stage: FirstStage, size: tuple[int, int], before: int, after: int
) -> list[np.ndarray]:
    """Return each image's proposals, best first. `size` is the batch's width and height."""
    count, extent = len(stage.levels), losses.tensor(np.array(size))
    with paddle.no_grad():
        found = paddle.concat(
            [_candidates(network, stage, number, extent, before) for number in range(count)], axis=1
        )
        order = paddle.argsort(found[:, :, 4], axis=1, descending=True, stable=True)
        boxes, _, levels = paddle.split(_rows_of(found, order), [4, 1, 1], axis=2)
        images, each = order.shape
        # Ranks stand in for the logits. They run through the batch, so each also tells its image.
        ranks = paddle.arange(images * each, 0, -1).astype("float32").reshape([images, 1, each])
        # Each level is a class: those don't suppress each other, and a GPU runs them side by side.
        levels = levels.reshape([images, 1, each])
        scores = [ranks * (levels == number).astype("float32") for number in range(count)]
        limits = min(max(before, after), each), min(after, each)
        kept = regions.suppressed(boxes, paddle.concat(scores, 1), PROPOSAL_IOU, *limits).numpy()
    kept = kept[np.argsort(-kept[:, 1])]
    owners = (images * each - kept[:, 1].astype(np.int64)) // each
    return [kept[owners == number, 2:] for number in range(images)]
