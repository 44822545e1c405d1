"""Detection in an image too large to shrink: tile by tile, with a margin around each."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.core import rotated
from paddlekit.core.masks import mask_array
from paddlekit.core.sample import Instances, Sample
from paddlekit.inference.postprocessor import Outputs, Tiles
from paddlekit.tasks.det.nms import greedy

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


def _mend(pieces: Instances, whole: Instances, size: tuple[int, int]) -> Instances:
    """Drop cut boxes whose object was also seen whole, and join the others' parts."""
    joined = pieces[np.arange(len(pieces))]  # a copy
    is_kept = np.zeros(len(pieces), bool)
    rows = zip(pieces.boxes, pieces.classes, pieces.confidence, strict=True)
    for index, (box, number, score) in enumerate(rows):
        area = box_ops.areas(box)
        covers = box_ops.intersections(box, whole.boxes) > _COVERED * area
        touches = box_ops.intersections(box, joined.boxes) > _TOUCHING * area
        if (turned := joined.corners) is not None and whole.corners is not None:
            own, area = turned[index], rotated.areas(turned[index])
            covers = rotated.intersections(own, whole.corners) > _COVERED * area
            touches = rotated.intersections(own, turned) > _TOUCHING * area
        if (covers & (whole.classes == number) & (whole.confidence > _WEAKER * score)).any():
            continue
        partners = np.flatnonzero(is_kept & touches & (joined.classes == number))
        if not len(partners):
            is_kept[index] = True
        elif score > _WEAKER * joined.confidence[partners[0]]:
            other = joined.boxes[partners[0]]
            other[:2], other[2:] = np.minimum(other, box)[:2], np.maximum(other, box)[2:]
            if (masks := joined.masks) is not None:
                masks[partners[0]] = masks[partners[0]].joined(masks[index], size)
            if turned is not None:
                both = turned[[partners[0], index]].reshape(-1, 2)
                turned[partners[0]] = rotated.least_rectangle(both)
    return joined[is_kept]


def _placed(found: Instances, window: np.ndarray) -> Instances:
    """A window's objects, on the whole image."""
    found = replace(found, boxes=found.boxes + np.tile(window[:2], 2))
    if found.corners is not None:
        found = replace(found, corners=(found.corners + window[:2]).astype(np.float32))
    if found.masks is None:
        return found
    shift, inside = box_ops.affine(1, 1, *window[:2]), (0, 0, *box_ops.sizes(window))
    return replace(found, masks=mask_array(m.cut(inside, True).moved(shift) for m in found.masks))


def detect_in_tiles(
    image: np.ndarray,
    tiles: Tiles,
    detect: Callable[[Outputs, Sample], Instances],
    iou_threshold: float,
) -> Instances:
    size = image.shape[1], image.shape[0]
    frame = np.array([0, 0, *size])
    windows = _windows(frame[2:], tiles.tile, tiles.margin)
    if len(windows) > 1 and isinstance(image, np.ndarray):  # else it is too large to read
        windows.append(frame)  # for objects larger than a tile
    whole, pieces = [], []
    for start in range(0, len(windows), tiles.batch_size):
        batch = windows[start : start + tiles.batch_size]
        parts = tiles.run([image[y1:y2, x1:x2] for x1, y1, x2, y2 in batch])
        for window, (outputs, sample) in zip(batch, parts, strict=True):
            found = _placed(detect(outputs, sample), window)
            if window is frame:
                # Shrunk so far, the image shows smaller objects at a scale that was never learned.
                is_large = box_ops.sizes(found.boxes) > tiles.tile / 2 + tiles.margin
                found = found[is_large.any(axis=1)]
            reach = 1 + _EDGE_SHARE * np.tile(sample.source_size, 2)
            is_cut = ((np.abs(found.boxes - window) < reach) & (window != frame)).any(axis=1)
            whole.append(found[~is_cut])
            pieces.append(found[is_cut])
    found = Instances.joined(whole).best_first()
    if len(windows) == 1:
        return found
    found = greedy(found, iou_threshold)
    mended = _mend(Instances.joined(pieces).best_first(), found, size)
    return greedy(Instances.joined([found, mended]).best_first(), iou_threshold)
