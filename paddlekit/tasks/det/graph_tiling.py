"""`tiling.py` as ONNX operators, for a model that has learned from whole images."""

from collections.abc import Callable

import numpy as np

from paddlekit.inference.graph_windows import Spans, frame_of, grid, is_tiling_on, size_of
from paddlekit.inference.scales import MARGINS_IN_A_TILE
from paddlekit.onnx_builder import Value
from paddlekit.tasks.det import tiling as rules
from paddlekit.tasks.det.graph_looks import KEYS, WINDOWS, Looking, Sighting
from paddlekit.tasks.det.graph_rows import (
    TINY,
    Rows,
    among,
    intersections,
    meeting_pairs,
    merged,
    sizes,
)

Merge = Callable[[Rows, Rows], dict[str, Value]]
"""The fields of an object that tiles cut in two pieces, of which the first scored higher."""


def windows_of(photo: Value, window: Value) -> Value:
    def along(length: Value, side: Value) -> Spans:
        margin, extent = side / MARGINS_IN_A_TILE, length.minimum(side)
        starts = photo.graph.op("Range", 0, length, side - 2 * margin) - margin
        starts = starts.maximum(0).minimum(length - extent).op("Unique")
        return Spans(starts, starts + extent)

    return grid(*(along(photo.dim(1 - axis), window.take(axis)) for axis in (0, 1)))


def is_cut(found: Rows, windows: Value, photo: Value) -> Value:
    """Whether an inner edge of its window cuts each object."""
    own = windows.take(found.columns[WINDOWS])
    is_inner, own = ~own.equals(frame_of(photo)), own.cast(np.float32)
    reach = sizes(own).take([0, 1, 0, 1], 1) * rules.EDGE_SHARE + 1
    return (((found.boxes - own).op("Abs") < reach) & is_inner).any(1)


def _shares_inside(pieces: Rows, others: Rows) -> Value:
    shared = pieces.outline.intersections(pieces.shapes, others.shapes)
    return shared / pieces.outline.areas(pieces.shapes).maximum(TINY)


def uncovered(pieces: Rows, whole: Rows) -> Rows:
    own, other = meeting_pairs(pieces.boxes, whole.boxes)
    piece, beside = pieces.take(own), whole.take(other)
    inside = _shares_inside(piece, beside)
    covers = (inside > rules.COVERED) & piece.classes.equals(beside.classes)
    spans = (sizes(piece.boxes) / sizes(beside.boxes).maximum(TINY)).max(1)
    is_slice = (inside > rules.SPANNED) & (spans > rules.SPANNED)
    speaks = beside.scores > piece.scores * rules.WEAKER
    return pieces.without(*among(speaks & (covers | is_slice), own))


def _mend(pieces: Rows, merge: Merge) -> tuple[Rows, Value]:
    """The joined pieces, and the key of the object to which each piece now belongs."""
    graph, numbers = pieces.scores.graph, pieces.scores.graph.arange(0, pieces.count)

    def one_piece(index: Value, is_kept: Value, *columns: Value) -> list[Value]:
        joined = pieces.like(columns)
        box, class_id = joined.boxes.take(index), joined.classes.take(index)
        near = is_kept & joined.classes.equals(class_id) & (intersections(box, joined.boxes) > 0)
        near = near.nonzero()
        own, others = (joined.shapes.take(rows) for rows in (near * 0 + index, near))
        smaller = pieces.outline.areas(own).minimum(pieces.outline.areas(others))
        touches = pieces.outline.intersections(own, others) > smaller * rules.TOUCHING
        partner = graph.concat(*among(touches, near), graph.vector(index)).slice(0, 1)
        first, second = joined.take(partner), joined.take(graph.vector(index))
        is_alone = partner.equals(index)
        grows = (~is_alone & (second.scores > first.scores * rules.WEAKER)).take(0)

        def grown() -> list[Value]:
            low, high = first.boxes.minimum(second.boxes), first.boxes.maximum(second.boxes)
            boxes = graph.concat(low.slice(0, 2, 1), high.slice(2, 4, 1), axis=1)
            changed = {
                name: joined.columns[name].op("ScatterND", partner.unsqueeze(0), value)
                for name, value in {"boxes": boxes, **merge(first, second)}.items()
            }
            keys = numbers.equals(index).where(first.columns[KEYS], joined.columns[KEYS])
            return joined.having(**changed, keys=keys).values

        is_kept = is_kept | (numbers.equals(index) & is_alone)
        return [is_kept, *graph.branch(grows, grown, lambda: columns)]

    is_kept, *columns = graph.loop(pieces.count, one_piece, numbers < 0, *pieces.values)
    joined = pieces.like(columns)
    return joined.only(is_kept), joined.columns[KEYS]


def joined_looks(
    seen: Sighting, cut: Value, overview: Rows, window: Value, iou_threshold: float, merge: Merge
) -> Sighting:
    """`cut` tells the pieces among the rows that tiles of the size `window` have `seen`."""
    large = overview.only((sizes(overview.boxes) > window.cast(np.float32) / 2).any(1))
    whole = merged(seen.rows.only(~cut).joined(large), iou_threshold)
    pieces = uncovered(seen.rows.only(cut).best_first(), whole)
    mended, owners = _mend(pieces, merge)
    runs = seen.with_runs_of(pieces.columns[KEYS], owners, cut.graph.arange(0, seen.next_key + 1))
    return seen._replace(rows=merged(whole.joined(mended), iou_threshold), runs=runs)


def detect_in_tiles(
    looking: Looking, none: Sighting, side: int, iou_threshold: float, merge: Merge
) -> Sighting:
    photo, graph = looking.photo, looking.photo.graph
    window = is_tiling_on(photo).where(graph.vector(side, side), size_of(photo))
    windows = windows_of(photo, window)
    has_several = windows.dim(0) > 1
    seen = looking.at(windows, graph.arange(has_several.cast(np.int64) * -1, windows.dim(0)), none)

    def joined() -> list[Value]:
        is_overview = seen.rows.columns[WINDOWS] < 0
        tiled, overview = (
            seen._replace(rows=seen.rows.only(~is_overview)),
            seen.rows.only(is_overview),
        )
        cut = is_cut(tiled.rows, windows, photo)
        return joined_looks(tiled, cut, overview, window, iou_threshold, merge).values

    return seen.like(graph.branch(has_several, joined, lambda: seen.values))
