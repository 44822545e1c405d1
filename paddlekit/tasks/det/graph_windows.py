"""`windows.py` as ONNX operators, for the end-to-end export of a model that has windows."""

import numpy as np

from paddlekit.inference import graph_windows as layout
from paddlekit.onnx_builder import Value
from paddlekit.stored.windows import Windows
from paddlekit.tasks.det import windows as rules
from paddlekit.tasks.det.graph_looks import WINDOWS, Looking, Sighting
from paddlekit.tasks.det.graph_rows import (
    Rows,
    among,
    areas,
    corners_of,
    intersections,
    meeting_pairs,
    merged,
    sizes,
)
from paddlekit.tasks.det.tiling import WEAKER

_DEEP = 1e9


def _sorted_out(
    found: Rows, windows: Value, cores: Value, frame: Value, own: Windows
) -> tuple[Rows, Rows, Rows]:
    """The objects that only one window has, those that another may have, and pieces."""
    numbers, (low, high) = found.columns[WINDOWS], corners_of(found.boxes)
    window, core = (boxes.take(numbers).cast(np.float32) for boxes in (windows, cores))
    is_inner, centres, (first, last) = ~window.equals(frame), (low + high) / 2, corners_of(core)
    depths = frame.graph.concat(centres - first, last - centres, axis=1)
    depths = depths / (high - low).take([0, 1, 0, 1], 1).maximum(1)
    depth = is_inner.where(depths, _DEEP).min(1)
    is_cut = (((found.boxes - window).op("Abs") < rules.EDGE_REACH * own.side) & is_inner).any(1)
    is_shared = depth < rules.SEAM_SLACK
    if own.overview:
        is_shared = is_shared | (_is_large(found, own) & (windows.dim(0) > 1))
    is_kept = depth > -rules.SEAM_SLACK
    is_whole = is_kept & ~is_cut
    alone, shared = found.only(is_whole & ~is_shared), found.only(is_whole & is_shared)
    return alone, shared, found.only(is_kept & is_cut)


def _is_large(found: Rows, own: Windows) -> Value:
    return sizes(found.boxes).max(1) > rules.LARGE * own.overlap


def _unexplained(pieces: Rows, whole: Rows) -> Rows:
    pieces = pieces.best_first()
    others = pieces.joined(whole)
    own, other = meeting_pairs(pieces.boxes, others.boxes)
    piece, beside = pieces.take(own), others.take(other)
    is_part = intersections(piece.boxes, beside.boxes) > areas(piece.boxes) * rules.COVERED
    is_sure = beside.scores > piece.scores * WEAKER
    speaks = (other < own) | ((other >= pieces.count) & is_part & is_sure)
    return pieces.without(*among(speaks & piece.classes.equals(beside.classes), own))


def detect_in_windows(looking: Looking, none: Sighting, own: Windows) -> Sighting:
    graph, spans = looking.photo.graph, layout.own_spans(looking.photo, own)
    windows, cores = layout.grid(*spans), layout.grid(*map(layout.cores, spans))
    first = (windows.dim(0) > 1).cast(np.int64) * -1 if own.overview else 0
    seen = looking.at(windows, graph.arange(first, windows.dim(0)), none)
    frame = layout.frame_of(looking.photo).cast(np.float32)
    found = seen.rows.having(boxes=seen.rows.boxes.minimum(frame.take([2, 3, 2, 3])))
    is_overview, has_area = found.columns[WINDOWS] < 0, sizes(found.boxes).min(1) > 0
    alone, shared, pieces = _sorted_out(
        found.only(has_area & ~is_overview), windows, cores, frame, own
    )
    shared = shared.joined(found.only(is_overview & _is_large(found, own)))
    whole = alone.joined(merged(shared, rules.SAME_OBJECT))
    return seen._replace(rows=whole.joined(_unexplained(pieces, whole)).best_first())
