"""Draws masks at the source's size as ONNX operators, for end-to-end exports."""

import numpy as np

from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.tasks.det.graph_looks import KEYS, Sighting
from paddlekit.tasks.det.graph_rows import Rows

_FAR = 1e9
_MOST_PLANE_BYTES = 2**30


def extents(is_inside: Value) -> Value:
    """The box around what is true in each of [..., rows, columns]. An empty one is inside out."""
    sides, planes = [], is_inside.cast(np.float32)
    for is_used in (planes.max(-2) > 0, planes.max(-1) > 0):
        places = planes.graph.arange(0, is_used.dim(-1)).cast(np.float32)
        sides.append(
            [is_used.where(places, _FAR).min(-1), is_used.where(places + 1, -_FAR).max(-1)]
        )
    corners = sides[0][0], sides[1][0], sides[0][1], sides[1][1]
    return planes.graph.concat(*(side.unsqueeze(-1) for side in corners), axis=-1)


def painted(
    planes: Value, frames: Value, picture: GraphPicture, finds_boxes: bool = False
) -> list[Value]:
    """The masks as a `Sighting`'s runs, from probabilities that fill their `frames`.

    Each is drawn only where it lies, and one at a time, so no large plane of floats is made.
    """
    graph, (width, height) = planes.graph, picture.source
    limits = graph.vector(width, height)
    cells = graph.vector(planes.dim(2), planes.dim(1)).cast(np.float32)

    def paint(number: Value, earlier: Value, *boxes: Value) -> list[Value]:
        plane, frame = planes.take(number), frames.take(number)
        origin = frame.slice(0, 2)
        step = ((frame.slice(2, 4) - origin) / cells).maximum(1e-6)
        used = extents(plane >= 0.5).maximum(0).minimum(graph.concat(cells, cells))
        low = (origin + (used.slice(0, 2) - 1) * step).op("Floor").cast(np.int64)
        low = low.maximum(0).minimum(limits - 1)
        high = (origin + (used.slice(2, 4) + 1) * step).op("Ceil").cast(np.int64)
        high = high.minimum(limits).maximum(low + 1)
        across, down = (
            _blend(low.take(n), high.take(n), origin.take(n), step.take(n), plane.dim(1 - n))
            for n in (0, 1)
        )
        window = down @ plane @ across.transpose(1, 0) >= 0.5
        # Each row's values change an even number of times, once zeros frame it.
        framed = window.cast(np.uint8).op("Pad", [0, 1, 0, 1]).cast(bool)
        changes = framed.slice(0, -1, 1).op("Xor", framed.slice(1, 2**31, 1)).op("NonZero")
        places = changes.transpose(1, 0).reshape(-1, 4).take([0, 0, 1, 3], 1) * [0, 1, 1, 1]
        runs = graph.concat(
            earlier, places + graph.concat(graph.vector(number), low.take([1, 0, 0]))
        )
        box = (extents(window) + graph.concat(low, low).cast(np.float32)).unsqueeze(0)
        return [runs, *(graph.concat(own, box) for own in boxes)]

    # A runtime prints a warning if it is to stack the values of no step, so they are joined here.
    kinds = [np.int64, np.float32] if finds_boxes else [np.int64]
    return graph.loop(planes.dim(0), paint, *(graph.constant(np.zeros((0, 4), k)) for k in kinds))


def runs_of(found: Rows, seen: Sighting, size: Value) -> Value:
    """The runs of the rows that are left, in order, with a row's position in place of its key.

    Runs that overlap are joined, as those of a mended object do.
    """
    graph, width, height = size.graph, size.take(0), size.take(1)
    nobody = graph.arange(0, seen.next_key + 1) * 0 - 1
    runs = seen.with_runs_of(found.columns[KEYS], graph.arange(0, found.count), nobody)
    runs = runs.take(((runs.take(0, 1) >= 0) & (runs.take(2, 1) < width)).nonzero())
    # All masks' rows lie end to end on one line, with a gap after each.
    pitch = width + 1
    lines = (runs.take(0, 1) * height + runs.take(1, 1)) * pitch
    starts, ends = (((lines + runs.take(n, 1).minimum(width)) * -1).topk()[0] * -1 for n in (2, 3))
    is_first = starts > graph.concat([-1], ends).slice(0, -1)
    is_last = graph.concat(is_first, [True]).slice(1, 2**31)
    starts, ends = starts.take(is_first.nonzero()), ends.take(is_last.nonzero())
    columns = starts / pitch / height, starts / pitch % height, starts % pitch, ends % pitch
    return graph.concat(*(column.unsqueeze(1) for column in columns), axis=1)


def planes_of(runs: Value, count: Value, size: Value, may_be_empty: bool) -> Value:
    """[count, height, width] masks of 0 and 1. If they `may_be_empty`, huge ones have no pixels."""
    graph, width, height = size.graph, size.take(0), size.take(1)

    def zeros(*sides: Value | int) -> Value:
        return graph.constant(0, np.uint8).op("Expand", graph.vector(*sides))

    def drawn() -> list[Value]:
        lengths = runs.take(3, 1) - runs.take(2, 1)
        firsts = (runs.take(0, 1) * height + runs.take(1, 1)) * width + runs.take(2, 1)
        # Each pixel lies one after the last, but for the jump to the start of a run.
        jumps = firsts - graph.concat([0], firsts + lengths - 1).slice(0, -1)
        ones = graph.constant(1).op("Expand", graph.vector(lengths.sum(0)))
        steps = ones.op("ScatterElements", lengths.op("CumSum", 0, exclusive=1), jumps)
        flat = zeros(count * height * width)
        flat = flat.op("ScatterElements", steps.op("CumSum", 0), ones.cast(np.uint8))
        return [flat.reshape(count, height, width)]

    if not may_be_empty:
        return drawn()[0]
    fits = count * height * width <= _MOST_PLANE_BYTES
    return graph.branch(fits, drawn, lambda: [zeros(count, 0, 0)])[0]


def _blend(first: Value, end: Value, origin: Value, step: Value, cells: Value) -> Value:
    """[pixels, cells]: each cell's share in each pixel from `first` to `end`."""
    graph = origin.graph
    places = (graph.arange(first, end).cast(np.float32) + 0.5 - origin) / step - 0.5
    return (1 - (places.unsqueeze(1) - graph.arange(0, cells).cast(np.float32)).op("Abs")).maximum(
        0
    )
