"""Draws masks at the source's size as ONNX operators, for end-to-end exports."""

import numpy as np

from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture

_FAR = 1e9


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
    """[count, height, width] masks of 0 and 1, from probabilities that fill their `frames`.

    Each is drawn only where it lies, and one at a time, so no large plane of floats is made.
    """
    graph, (width, height) = planes.graph, picture.source
    limits = graph.vector(width, height)
    cells = graph.vector(planes.dim(2), planes.dim(1)).cast(np.float32)

    def paint(number: Value) -> list[Value]:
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
        pads = graph.concat(low.take([1, 0]), (limits - high).take([1, 0]))
        mask = window.cast(np.uint8).op("Pad", pads)
        return (
            [mask, extents(window) + graph.concat(low, low).cast(np.float32)]
            if finds_boxes
            else [mask]
        )

    count = planes.dim(0)
    masks, *boxes = graph.loop(count, paint)
    return [masks.reshape(count, height, width), *(own.reshape(count, 4) for own in boxes)]


def _blend(first: Value, end: Value, origin: Value, step: Value, cells: Value) -> Value:
    """[pixels, cells]: each cell's share in each pixel from `first` to `end`."""
    graph = origin.graph
    places = (graph.arange(first, end).cast(np.float32) + 0.5 - origin) / step - 0.5
    return (1 - (places.unsqueeze(1) - graph.arange(0, cells).cast(np.float32)).op("Abs")).maximum(
        0
    )
