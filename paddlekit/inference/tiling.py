"""Prediction in an image too large to shrink: tile by tile, with a margin around each."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.core.images import ImageSource, read_image, source_name
from paddlekit.core.masks import mask_array
from paddlekit.core.pixels import Pixels
from paddlekit.errors import UsageError
from paddlekit.inference.detection import Detection
from paddlekit.inference.nms import Detections, greedy
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.tiled_maps import segment_tiled
from paddlekit.transforms.base import Chain, global_rng
from paddlekit.utils import checks

_EDGE_SHARE = 0.01  # of a window: a box this near an inner edge counts as cut by it
_COVERED, _TOUCHING = 0.6, 0.2  # shares of a cut box's area
_WEAKER = 0.5  # a box with less than this share of another's score does not speak for it


def _windows(size: np.ndarray, tile: np.ndarray, margin: np.ndarray) -> list[np.ndarray]:
    """All have one size, so that objects have one scale. Those at the border move inwards."""
    extent = np.minimum(tile + 2 * margin, size)
    starts = [
        np.unique(
            np.clip(np.arange(0, size[axis], tile[axis]) - margin[axis], 0, (size - extent)[axis])
        )
        for axis in (0, 1)
    ]
    return [np.array([x, y, x + extent[0], y + extent[1]]) for x, y in itertools.product(*starts)]


def _mend(pieces: Detections, whole: Detections, size: tuple[int, int]) -> Detections:
    """Drop cut boxes whose object was also seen whole, and join the others' parts."""
    joined = pieces.take(np.arange(len(pieces.scores)))
    is_kept = np.zeros(len(pieces.scores), bool)
    for index, (box, number, score) in enumerate(zip(*pieces[:3], strict=True)):
        area = box_ops.areas(box)
        covers = box_ops.intersections(box, whole.boxes) > _COVERED * area
        if (covers & (whole.classes == number) & (whole.scores > _WEAKER * score)).any():
            continue
        touches = box_ops.intersections(box, joined.boxes) > _TOUCHING * area
        partners = np.flatnonzero(is_kept & touches & (joined.classes == number))
        if not len(partners):
            is_kept[index] = True
        elif score > _WEAKER * joined.scores[partners[0]]:
            other = joined.boxes[partners[0]]
            other[:2], other[2:] = np.minimum(other, box)[:2], np.maximum(other, box)[2:]
            if (masks := joined.masks) is not None:
                masks[partners[0]] = masks[partners[0]].joined(masks[index], size)
    return joined.take(is_kept)


def predict_tiled(
    pipeline: Pipeline,
    source: ImageSource,
    tile_size: int | Sequence[int],
    pad_size: int | Sequence[int],
    batch_size: int,
    transforms: Chain | None,
    compact: bool = False,
) -> Any:
    """If `compact`, masks are COCO's RLE, and a segmenter gives no score map."""
    if pipeline.card.model_type == "classifier":
        raise UsageError("Tiled prediction is for detectors and segmenters, not a classifier.")
    tile = np.array(checks.size_pair("tile_size", tile_size, 16))
    margin = np.array(checks.size_pair("pad_size", pad_size, 0))
    count, chain = (
        checks.whole_number("batch_size", batch_size),
        pipeline.arranged(transforms, "test"),
    )
    image = read_image(source, chain.reading)
    if chain.pixels is not None:  # for the whole image, under its name
        chain.check_pixels(chain.pixels, Pixels.of(image), source_name(source))
    by_tiles = _detect if isinstance(pipeline.task, Detection) else segment_tiled
    return by_tiles(pipeline, image, chain, tile, margin, count, compact)


def _detect(
    pipeline: Pipeline,
    image: np.ndarray,
    chain: Chain,
    tile: np.ndarray,
    margin: np.ndarray,
    count: int,
    compact: bool,
) -> Any:
    task, rng = cast(Detection, pipeline.task), global_rng()
    size = image.shape[1], image.shape[0]
    frame = np.array([0, 0, *size])
    windows = _windows(frame[2:], tile, margin)
    if len(windows) > 1:
        windows.append(frame)  # for objects larger than a tile
    whole, pieces = [], []
    for start in range(0, len(windows), count):
        batch = windows[start : start + count]
        samples = [chain.load(image[y1:y2, x1:x2], rng) for x1, y1, x2, y2 in batch]
        for window, sample, outputs in zip(batch, samples, pipeline.run(samples), strict=True):
            found = task.detections(outputs, sample)
            found = found._replace(boxes=found.boxes + np.tile(window[:2], 2))
            if found.masks is not None:
                shift, tile_frame = box_ops.affine(1, 1, *window[:2]), (0, 0, *sample.source_size)
                masks = (mask.cut(tile_frame, True).moved(shift) for mask in found.masks)
                found = found._replace(masks=mask_array(masks))
            if window is frame:
                # Shrunk so far, the image shows smaller objects at a scale that was never learned.
                found = found.take((box_ops.sizes(found.boxes) > tile / 2 + margin).any(axis=1))
            is_near = np.abs(found.boxes - window) < 1 + _EDGE_SHARE * np.tile(
                sample.source_size, 2
            )
            is_cut = (is_near & (window != frame)).any(axis=1)
            whole.append(found.take(~is_cut))
            pieces.append(found.take(is_cut))
    found = Detections.joined(whole)
    if len(windows) > 1:
        found = greedy(found, task.suppress.iou_threshold)
        found = Detections.joined([found, _mend(Detections.joined(pieces), found, size)])
        found = greedy(found, task.suppress.iou_threshold)
    return task.as_results(found, size, compact)
