"""An R-CNN's targets: the anchors that its first stage learns from, and its second's regions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.det.assignment import Grid
from paddlekit.tasks.det.ignored import IGNORED_SHARE

_ANCHOR_BACKGROUND, _ANCHOR_OBJECT, _REGION_OBJECT = 0.3, 0.7, 0.5  # IoUs
_OBJECT_SHARE = 0.25
_LIBRA_BINS = 3
_PAIRS_AT_ONCE = 1 << 22


class Picks(NamedTuple):
    """Sampled anchors or regions.

    The first `len(objects)` are positive, and learn those objects.
    """

    slots: np.ndarray
    boxes: np.ndarray
    objects: np.ndarray

    def outside(self, ignored: np.ndarray) -> "Picks":
        """Drop the negative samples that lie in the `ignored` regions."""
        if not len(ignored) or not len(self.slots):
            return self
        shares = box_ops.share_inside(self.boxes, ignored)
        is_kept = (shares < IGNORED_SHARE) | (np.arange(len(shares)) < len(self.objects))
        if not is_kept.any():  # the layers can't run on no rows
            is_kept[shares.argmin()] = True
        return Picks(self.slots[is_kept], self.boxes[is_kept], self.objects)


def anchor_shapes(sizes: Sequence[float], ratios: Sequence[float]) -> np.ndarray:
    """Build anchors around the origin, size by size. A ratio is height over width."""
    halves = np.array([[s / r**0.5 / 2, s * r**0.5 / 2] for s in sizes for r in ratios], np.float32)
    return np.hstack([-halves, halves])


def box_deltas(start: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Encode `goal` as a shift in units of `start`'s size, and the log of the change in size."""
    sizes = box_ops.sizes(start)
    shifts = (box_ops.centres(goal) - box_ops.centres(start)) / sizes
    return np.hstack([shifts, np.log(box_ops.sizes(goal) / sizes)])


def _anchor_overlaps(boxes: np.ndarray, grid: Grid, shapes: Sequence[np.ndarray]) -> np.ndarray:
    """Compute IoUs as [boxes, anchors]. On a grid, the two axes' overlaps are separable."""
    levels = []
    for stride, counts, shape in zip(grid.strides, grid.shapes, shapes, strict=True):
        spans = []
        for axis, count in ((1, counts[0]), (0, counts[1])):
            places = np.arange(count, dtype=np.float32) * stride
            low = np.maximum(places + shape[:, axis, None], boxes[:, axis, None, None])
            high = np.minimum(places + shape[:, axis + 2, None], boxes[:, axis + 2, None, None])
            spans.append((high - low).clip(0))
        shared = spans[0][..., None] * spans[1][..., None, :]
        both = box_ops.areas(boxes)[:, None] + box_ops.areas(shape)
        levels.append((shared / (both[..., None, None] - shared)).reshape(len(boxes), -1))
    return np.hstack(levels)


def _anchors_at(slots: np.ndarray, grid: Grid, shapes: Sequence[np.ndarray]) -> np.ndarray:
    starts = np.cumsum([0, *grid.counts]) * len(shapes[0])
    levels = np.searchsorted(starts, slots, side="right") - 1
    kinds, cells = np.divmod(slots - starts[levels], np.array(grid.counts)[levels])
    rows, columns = np.divmod(cells, np.array(grid.shapes)[levels, 1])
    places = np.column_stack([columns, rows] * 2) * np.array(grid.strides)[levels, None]
    return (np.array(shapes)[levels, kinds] + places).astype(np.float32)


def _some(items: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return items if len(items) <= count else rng.choice(items, count, replace=False)


def pick_anchors(
    boxes: np.ndarray,
    grid: Grid,
    shapes: Sequence[np.ndarray],
    count: int,
    object_share: float,
    rng: np.random.Generator,
) -> Picks:
    """Sample anchors, numbered by level, shape, row and column. A box's best are positive."""
    total = sum(grid.counts) * len(shapes[0])
    best, owners = np.zeros(total, np.float32), np.zeros(total, np.int64)
    is_favourite, step = np.zeros(total, bool), max(1, _PAIRS_AT_ONCE // total)
    for start in range(0, len(boxes), step):
        overlaps = _anchor_overlaps(boxes[start : start + step], grid, shapes)
        bars = np.maximum(overlaps.max(axis=1, keepdims=True) * (1 - 1e-5), 1e-9)
        is_favourite |= (overlaps >= bars).any(axis=0)
        better = np.flatnonzero(overlaps.max(axis=0) > best)
        best[better] = overlaps[:, better].max(axis=0)
        owners[better] = start + overlaps[:, better].argmax(axis=0)
    is_object = is_favourite | (best >= _ANCHOR_OBJECT)
    objects = _some(np.flatnonzero(is_object), max(1, int(count * object_share)), rng)
    others = np.flatnonzero(~is_object & (best < _ANCHOR_BACKGROUND))
    slots = np.append(objects, _some(others, count - len(objects), rng))
    return Picks(slots, _anchors_at(slots, grid, shapes), owners[objects])


def _evenly(
    items: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample from each group in turn, so that a small group leaves its places to the others."""
    order = np.lexsort((rng.random(len(items)), groups))
    turns = np.arange(len(items)) - np.searchsorted(groups[order], groups[order])
    return items[order[np.argsort(turns + rng.random(len(items)))[:count]]]


def pick_regions(
    proposals: np.ndarray, boxes: np.ndarray, count: int, balanced: bool, rng: np.random.Generator
) -> Picks:
    """Sample the second stage's regions from the proposals and the true boxes.

    `balanced` is Libra R-CNN's sampling (Pang et al., 2019): as many regions for each object, and
    as much background from each band of IoU.
    """
    regions = np.concatenate([proposals, boxes])
    overlaps = box_ops.iou(regions[:, None], boxes) if len(boxes) else np.zeros((len(regions), 1))
    best, owners = overlaps.max(axis=1), overlaps.argmax(axis=1)
    objects, others = np.flatnonzero(best >= _REGION_OBJECT), np.flatnonzero(best < _REGION_OBJECT)
    most = max(1, int(count * _OBJECT_SHARE))
    if balanced:
        objects = _evenly(objects, owners[objects], most, rng)
        bands = (best[others] * _LIBRA_BINS / _REGION_OBJECT).astype(int)
        others = _evenly(others, bands, count - len(objects), rng)
    else:
        objects = _some(objects, most, rng)
        others = _some(others, count - len(objects), rng)
    slots = np.append(objects, others)
    return Picks(slots, regions[slots], owners[objects])
