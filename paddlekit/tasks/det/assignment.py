"""Label assignment: which of a detector's outputs learns which box, in vectorised NumPy."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paddlekit.structures import boxes as box_ops

_FIRST_REACH = 64  # the farthest box side, in pixels, that FCOS's finest level predicts
_ATSS_NEAREST, _ATSS_ANCHOR_CELLS = 9, 5
_ALIGNED_BEST, _ALIGNED_IOU_POWER = 13, 6
_OTA_BEST, _OTA_RADIUS, _OTA_IOU_WEIGHT, _OTA_OFF_CENTRE = 10, 2.5, 6, 1e5


@dataclass(frozen=True)
class Grid:
    """The cells of all levels, numbered level by level and row by row."""

    size: tuple[int, int]  # the image's width and height
    strides: Sequence[int]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The number of rows and columns on each level."""
        return [(-(-self.size[1] // stride), -(-self.size[0] // stride)) for stride in self.strides]

    @property
    def counts(self) -> list[int]:
        return [rows * columns for rows, columns in self.shapes]

    @functools.cached_property
    def cell_strides(self) -> np.ndarray:
        return np.repeat(self.strides, self.counts).astype(np.float32)

    @functools.cached_property
    def points(self) -> np.ndarray:
        """The (x, y) of each cell's centre."""
        cells = np.concatenate([np.indices(shape).reshape(2, -1)[::-1].T for shape in self.shapes])
        return ((cells + 0.5) * self.cell_strides[:, None]).astype(np.float32)


class Matches(NamedTuple):
    """Output number `slots[i]` learns box number `objects[i]`. No slot appears twice."""

    slots: np.ndarray
    objects: np.ndarray


class AnchorMatches(NamedTuple):
    """YOLO's matches, whose slots are numbered by level, anchor, row and column."""

    slots: np.ndarray
    objects: np.ndarray
    offsets: np.ndarray  # the centre within its cell, and the log of the size over the anchor's
    emphasis: np.ndarray  # 2 for a tiny box, down to 1 for one that fills the image
    strides: np.ndarray


def _winners(slots: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Return the position of the cheapest claim on each slot."""
    order = np.argsort(cost, kind="stable")
    return order[np.unique(slots[order], return_index=True)[1]]


def sides_from(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Measure from points to boxes' left, top, right and bottom. It is negative outside."""
    return np.concatenate([points - boxes[..., :2], boxes[..., 2:] - points], axis=-1)


def match_anchors(
    boxes: np.ndarray,
    grid: Grid,
    anchors: Sequence[Sequence[float]],
    masks: Sequence[Sequence[int]],
    iou_threshold: float = 1.0,
) -> AnchorMatches:
    """Match as YOLO does: at a box's centre, its best anchor and any above the threshold."""
    shapes = np.array([anchors[index] for mask in masks for index in mask], np.float64)
    levels = np.repeat(np.arange(len(masks)), [len(mask) for mask in masks])
    cells_each = np.array(grid.counts)[levels]
    fits = box_ops.shape_iou(box_ops.sizes(boxes), shapes)
    is_best = np.arange(len(shapes)) == fits.argmax(axis=1)[:, None]
    box, anchor = np.nonzero(is_best | (fits > iou_threshold))

    extent = np.array(grid.shapes)[levels[anchor], ::-1]
    strides = np.array(grid.strides)[levels[anchor]]
    place = box_ops.centres(boxes[box]) / strides[:, None]
    cell = np.clip(place.astype(np.int64), 0, extent - 1)
    slots = (np.cumsum(cells_each) - cells_each)[anchor] + cell[:, 1] * extent[:, 0] + cell[:, 0]
    offsets = np.hstack([place - cell, np.log(box_ops.sizes(boxes[box]) / shapes[anchor])])
    emphasis = 2 - box_ops.areas(boxes[box]) / np.prod(grid.size)
    won = _winners(slots, -(fits + is_best)[box, anchor])
    return AnchorMatches(slots[won], box[won], offsets[won], emphasis[won], strides[won])


def _with_nearest(boxes: np.ndarray, grid: Grid, slots: np.ndarray, box: np.ndarray) -> Matches:
    """Give each box that has no match, as it is too thin, the finest cell under its centre."""
    left_out = np.setdiff1d(np.arange(len(boxes)), box)
    rows, columns = grid.shapes[0]
    cell = (box_ops.centres(boxes[left_out]) // grid.strides[0]).astype(np.int64)
    cell = cell.clip(0, [columns - 1, rows - 1])
    return Matches(np.append(slots, cell[:, 1] * columns + cell[:, 0]), np.append(box, left_out))


def match_centres(boxes: np.ndarray, grid: Grid) -> Matches:
    """Match as FCOS does: 3x3 cells at a box's centre, on its size's level. Smaller boxes win."""
    around = np.indices((3, 3)).reshape(2, -1).T - 1
    found, start = [], 0
    for level, (stride, (rows, columns)) in enumerate(zip(grid.strides, grid.shapes, strict=True)):
        cells = (box_ops.centres(boxes) // stride).astype(np.int64)[:, None] + around
        sides = sides_from((cells + 0.5) * stride, boxes[:, None])
        least = _FIRST_REACH << level >> 1 if level else 0
        most = np.inf if level == len(grid.strides) - 1 else _FIRST_REACH << level
        fits = (sides.min(axis=2) > 0) & (sides.max(axis=2) > least) & (sides.max(axis=2) <= most)
        fits &= ((cells >= 0) & (cells < (columns, rows))).all(axis=2)
        found.append((start + (cells[..., 1] * columns + cells[..., 0])[fits], fits.nonzero()[0]))
        start += rows * columns
    slots, box = _with_nearest(boxes, grid, *map(np.concatenate, zip(*found, strict=True)))
    won = _winners(slots, box_ops.areas(boxes)[box])
    return Matches(slots[won], box[won])


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    count = min(count, values.shape[1])
    return np.argpartition(values, count - 1, axis=1)[:, :count]


def _inside(boxes: np.ndarray, grid: Grid, candidates: np.ndarray) -> np.ndarray:
    return sides_from(grid.points[candidates], boxes[:, None]).min(axis=2) > 0


def match_adaptively(boxes: np.ndarray, grid: Grid) -> Matches:
    """Match by ATSS (Zhang et al., 2020): the nearest cells whose IoU is unusually high."""
    reach = grid.cell_strides[:, None] * _ATSS_ANCHOR_CELLS / 2
    anchors = np.hstack([grid.points - reach, grid.points + reach])
    x, y = box_ops.centres(boxes).T[..., None]
    distances = np.hypot(grid.points[:, 0] - x, grid.points[:, 1] - y)
    starts = np.cumsum([0, *grid.counts])
    candidates = np.hstack(
        [
            start + _smallest(distances[:, start : start + count], _ATSS_NEAREST)
            for start, count in zip(starts, grid.counts, strict=False)
        ]
    )
    fits = box_ops.iou(anchors[candidates], boxes[:, None])
    bar = np.minimum(fits.mean(axis=1) + fits.std(axis=1, ddof=1), fits.max(axis=1) - 1e-6)
    chosen = (fits >= bar[:, None]) & _inside(boxes, grid, candidates)
    slots, box = _with_nearest(boxes, grid, candidates[chosen], chosen.nonzero()[0])
    won = _winners(slots, -box_ops.iou(anchors[slots], boxes[box]))
    return Matches(slots[won], box[won])


def match_aligned(
    boxes: np.ndarray,
    grid: Grid,
    predicted: np.ndarray,
    scores: np.ndarray,
    count: int = _ALIGNED_BEST,
) -> dict[str, np.ndarray]:
    """Match by TOOD's task alignment (Feng et al., 2021), and give the arrays of `Matches`.

    `scores` is [boxes, cells]: each cell's score for that box's class. The result also has each
    match's target score, as `quality`.
    """
    overlaps = box_ops.iou(predicted, boxes[:, None]).astype(np.float64)
    is_inside = _inside(boxes, grid, np.arange(len(predicted))[None])
    return match_by_alignment(boxes, grid, overlaps, is_inside, scores, count)


def match_by_alignment(
    boxes: np.ndarray,
    grid: Grid,
    overlaps: np.ndarray,
    is_inside: np.ndarray,
    scores: np.ndarray,
    count: int,
) -> dict[str, np.ndarray]:
    """Do `match_aligned` for shapes of any kind, from three [boxes, cells] arrays."""
    alignment = scores * overlaps**_ALIGNED_IOU_POWER
    candidates = _smallest(np.where(is_inside, -alignment, 1), count)
    chosen = np.take_along_axis(is_inside, candidates, axis=1)
    slots, box = _with_nearest(boxes, grid, candidates[chosen], chosen.nonzero()[0])
    won = _winners(slots, -overlaps[box, slots])
    slots, box = slots[won], box[won]
    best = np.zeros((len(boxes), 2))
    np.maximum.at(best, box, np.column_stack([alignment[box, slots], overlaps[box, slots]]))
    quality = alignment[box, slots] / (best[box, 0] + 1e-30) * best[box, 1]
    return {"slots": slots, "objects": box, "quality": quality}


def match_by_cost(
    boxes: np.ndarray,
    grid: Grid,
    predicted: np.ndarray,
    scores: np.ndarray,
    background_costs: np.ndarray,
) -> Matches:
    """Match by SimOTA (Ge et al., 2021): a box takes as many cheap cells as its best IoUs sum to.

    The cost is the loss that the match would have. `scores` is as in `match_aligned`, and
    `background_costs` is each cell's varifocal loss if it learns no class.
    """
    if not len(boxes):
        return Matches(np.zeros(0, np.int64), np.zeros(0, np.int64))
    is_inside = _inside(boxes, grid, np.arange(len(predicted))[None])
    apart = np.abs(grid.points - box_ops.centres(boxes)[:, None]).max(axis=2)
    is_central = apart < _OTA_RADIUS * grid.cell_strides
    cells = np.flatnonzero((is_inside | is_central).any(axis=0))
    overlaps = box_ops.iou(predicted[cells], boxes[:, None]).astype(np.float64)
    own = scores[:, cells].astype(np.float64).clip(1e-12, 1 - 1e-6)
    as_object = -overlaps * (overlaps * np.log(own) + (1 - overlaps) * np.log1p(-own))
    as_background = -0.75 * own * own * np.log1p(-own)
    cost = background_costs[cells] + np.where(overlaps > 0, as_object - as_background, 0)
    cost += _OTA_IOU_WEIGHT * (1 - box_ops.generalised_iou(predicted[cells], boxes[:, None]))
    cost += _OTA_OFF_CENTRE * ~(is_inside & is_central)[:, cells]

    best = np.take_along_axis(overlaps, _smallest(-overlaps, _OTA_BEST), axis=1)
    cheapest = _smallest(cost, _OTA_BEST)
    ranks = np.take_along_axis(cost, cheapest, axis=1).argsort(axis=1).argsort(axis=1)
    chosen = ranks < np.floor(best.sum(axis=1)).clip(1)[:, None]
    slots, first, claims = np.unique(cheapest[chosen], return_index=True, return_counts=True)
    # A cell that several boxes want goes to whichever of all the boxes costs it least.
    box = np.where(claims > 1, cost[:, slots].argmin(axis=0), chosen.nonzero()[0][first])
    return Matches(cells[slots], box)
