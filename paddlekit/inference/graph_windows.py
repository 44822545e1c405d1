"""The loop in which an end-to-end export takes a large photo, one window at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.inference import scales
from paddlekit.inference.end_to_end import TILING
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture, rounded
from paddlekit.stored.card import ModelCard
from paddlekit.stored.windows import Windows

Look = Callable[[Value], tuple[list[Value], GraphPicture]]
"""Puts HWC pixels through the transforms and the network. A graph can hold only one such call."""


class Spans(NamedTuple):
    """Where the windows start and end along one axis."""

    starts: Value
    ends: Value

    @property
    def number(self) -> Value:
        return self.starts.dim(0)


def size_of(photo: Value) -> Value:
    """The width and height of HWC pixels."""
    return photo.op("Shape").take([1, 0])


def frame_of(photo: Value) -> Value:
    """The whole photo as a window."""
    return photo.graph.concat([0, 0], size_of(photo))


def is_tiling_on(photo: Value) -> Value:
    """It is off where paddlekit has cut the windows already."""
    # The photo counts only in form. Else a runtime would read the constant in advance, and miss
    # that `EndToEndRunner` replaces it.
    return (photo.graph.constant([1], name=TILING) * photo.dim(0)).take(0) > 0


def own_side(photo: Value, windows: Windows) -> Value:
    """The side of the model's windows, or one that holds the photo if tiling is off."""
    return is_tiling_on(photo).where(photo.graph.constant(windows.side), size_of(photo).max(0))


def own_spans(photo: Value, windows: Windows) -> tuple[Spans, Spans]:
    """`Windows.boxes` along x and along y."""
    side, step = own_side(photo, windows), windows.side - windows.overlap

    def along(length: Value) -> Spans:
        room = (length - side).maximum(0)
        gaps = (room + (step - 1)) / step
        starts = photo.graph.arange(0, gaps + 1) * room / gaps.maximum(1)
        return Spans(starts, starts + length.minimum(side))

    return along(photo.dim(1)), along(photo.dim(0))


def cores(spans: Spans) -> Spans:
    """`Windows.cores` along one axis."""
    graph = spans.starts.graph
    seams = (spans.ends.slice(0, -1) + spans.starts.slice(1, spans.starts.dim(0))) / 2
    return Spans(graph.concat([0], seams), graph.concat(seams, spans.ends.take([-1])))


def widened(pixels: Value, side: Value) -> Value:
    """`Windows.padded`."""
    is_small = size_of(pixels).max(0) < side
    return pixels.graph.branch(
        is_small, lambda: [padded_to(pixels, side, 0, rank=3)], lambda: [pixels]
    )[0]


def windows_to_try(photo: Value, card: ModelCard) -> Value:
    """`scales.windows_to_try`, as [tilings, 2]."""
    learned, graph, size = scales.usual_images(card), photo.graph, size_of(photo)
    assert learned is not None
    sides = graph.constant([learned.long_side, learned.short_side])
    window = (size.take(0) >= size.take(1)).where(sides, sides.take([1, 0]))
    long, short = size.max(0).cast(np.float32), size.min(0).cast(np.float32)
    is_large = is_tiling_on(photo) & (long >= scales.FAR_LARGER * learned.longest_side)
    is_strip = (short >= scales.FAR_LARGER * learned.short_side) & (
        long * learned.short_side >= short * (scales.STRIP * learned.long_side)
    )
    as_high = rounded(window * size.min(0), sides.take(1))
    both = graph.concat(as_high.unsqueeze(0), window.unsqueeze(0)).maximum(scales.LEAST_TILE)
    return both.take(graph.vector(is_large & is_strip, is_large).nonzero())


def spread_order(count: Value) -> Value:
    """`scales.spread_order`."""
    places = count.graph.arange(1, count + 1) * scales.GOLDEN_STEP % scales.GOLDEN_TURN
    return (places * -1).topk()[1]


def grid(across: Spans, down: Spans) -> Value:
    """[windows, 4] as x1, y1, x2, y2, column by column."""
    graph = across.starts.graph
    numbers = graph.arange(0, across.number * down.number).unsqueeze(1)
    columns, rows = numbers / down.number, numbers % down.number
    pairs = zip(across, down, strict=True)
    return graph.concat(*(own for x, y in pairs for own in (x.take(columns), y.take(rows))), axis=1)


def over_windows(
    photo: Value, windows: Value, body: Callable[..., Sequence[Value]], *carried: Value
) -> list[Value]:
    """Runs `body(pixels, window, *carried)` for each window, as `Graph.loop` runs its body."""

    def step(number: Value, *state: Value) -> Sequence[Value]:
        window = windows.take(number)
        return body(cut_out(photo, window), window, *state)

    return photo.graph.loop(windows.dim(0), step, *carried)


def cut_out(plane: Value, window: Value) -> Value:
    return plane.op("Slice", window.slice(0, 2), window.slice(2, 4), [1, 0])


def padded_to(plane: Value, width: int | Value, height: int | Value, *, rank: int = 2) -> Value:
    """Adds zeros at the right and the bottom, up to that size. Pixels have the `rank` 3."""
    below, beside = ((side - plane.dim(n)).maximum(0) for n, side in enumerate((height, width)))
    return plane.op("Pad", plane.graph.vector(*[0] * rank, below, beside, *[0] * (rank - 2)))


def stitched(planes: Value, windows: Sequence[Spans], kept: Sequence[Spans]) -> Value:
    """One plane from the [windows, height, width] `planes` of a `grid`.

    The `windows` and the parts that are `kept` of them are given along x and along y.
    """
    graph, (across, down), height, width = planes.graph, windows, planes.dim(1), planes.dim(2)

    def places(spans: Spans, parts: Spans, side: Value) -> Value:
        pixels = graph.arange(0, parts.ends.take(-1))
        owners = (pixels.unsqueeze(1) >= parts.ends).cast(np.int64).sum(1)
        return owners * side + pixels - spans.starts.take(owners)

    sheet = planes.reshape(across.number, down.number, height, width).transpose(1, 2, 0, 3)
    sheet = sheet.reshape(down.number * height, -1).take(places(down, kept[1], height))
    return sheet.take(places(across, kept[0], width), 1)
