"""A segmenter's label map and `tiling.py` as ONNX operators, for end-to-end exports."""

import numpy as np

from paddlekit.inference import graph_windows as windows
from paddlekit.inference.graph_windows import Look, Spans
from paddlekit.inference.scales import MARGINS_IN_A_TILE
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.seg import tiling


def _unpadded(outputs: list[Value], picture: GraphPicture) -> Value:
    return outputs[-1].slice(0, picture.content[1], 1).slice(0, picture.content[0], 2)


def labels(outputs: list[Value], picture: GraphPicture) -> Value:
    """The label map at the source's size."""
    scores = _unpadded(outputs, picture)
    sizes = scores.graph.vector(1, scores.dim(0), *picture.source[::-1])
    scores = scores.unsqueeze(0).op("Resize", None, None, sizes, mode="linear").take(0)
    return scores.op("ArgMax", axis=0, keepdims=0).cast(np.uint8)


def _spans(length: Value, side: Value, stride: int) -> tuple[Spans, Spans]:
    """Along one axis, the windows and the tiles that are kept of them."""
    graph, margin = length.graph, side / MARGINS_IN_A_TILE
    tile = side - 2 * margin
    slack = (tile % stride + margin % stride).minimum(1) * (stride - 1)
    extent = (side + slack + (stride - 1)) / stride * stride
    starts = graph.op("Range", 0, length, tile)
    first = (starts - margin).minimum(length - extent).maximum(0)
    low = first - first % stride
    high = (first >= length - extent).where(length, low + extent)
    # Both only rise, so their sum tells a window from the one before it.
    new = (low + high > graph.concat([0], (low + high).slice(0, -1))).nonzero()
    starts = starts.take(new)
    ends = graph.concat(starts.slice(1, starts.dim(0)), graph.vector(length))
    return Spans(low.take(new), high.take(new)), Spans(starts, ends)


def _places(photo: Value, window: Value, stride: int) -> tuple[list[Spans], list[Spans]]:
    both = [_spans(photo.dim(1 - axis), window.take(axis), stride) for axis in (0, 1)]
    return [spans for spans, _ in both], [kept for _, kept in both]


def in_tiles(photo: Value, look: Look, side: int) -> Value:
    """The label map of a model that takes every photo in tiles."""
    graph = photo.graph
    window = windows.is_tiling_on(photo).where(graph.vector(side, side), _beyond(photo))
    spans, kept = _places(photo, window, tiling.STRIDE)
    largest = [(own.ends - own.starts).max(0) for own in spans]

    def segment(pixels: Value, _: Value) -> list[Value]:
        return [windows.padded_to(labels(*look(pixels)), *largest)]

    (planes,) = windows.over_windows(photo, windows.grid(*spans), segment)
    return _joined(planes, spans, kept)


def _beyond(photo: Value) -> Value:
    """A window whose tile holds the whole photo."""
    return windows.size_of(photo) * 2


def _joined(planes: Value, spans: list[Spans], kept: list[Spans]) -> Value:
    return planes.graph.branch(
        planes.dim(0) > 1, lambda: [windows.stitched(planes, spans, kept)], lambda: [planes.take(0)]
    )[0]


def _clarity(outputs: list[Value], picture: GraphPicture, classes: int) -> Value:
    """[2, classes]: each one's total lead over the next best where it wins, and those pixels."""
    scores = _unpadded(outputs, picture).reshape(classes, -1)
    graph, count = scores.graph, scores.dim(1)
    scores = scores.take(graph.op("Range", 0, count, count / tiling.PIXELS_JUDGED + 1), 1)
    best, winners = scores.topk(2)
    wins = winners.take([0]).equals(np.arange(classes)[:, None]).cast(np.float32)
    leads = (wins * (best.take([0]) - best.take([1]))).sum(1)
    return graph.concat(leads.unsqueeze(0), wins.sum(1).unsqueeze(0))


def _means(clarity: Value, background: Value, classes: int) -> Value:
    """The clarity of a usual pixel, and of a usual class."""
    others = clarity.take((~background.equals(np.arange(classes))).nonzero(), 1)
    sure, seen = others.take(0), others.take(1)
    by_class = (sure / seen.maximum(1)).sum(0) / (classes - 1)
    return clarity.graph.vector(sure.sum(0) / seen.sum(0).maximum(1), by_class)


def _worth_trying(places: Value, label_map: Value, whole: Value, classes: int) -> Value:
    """The windows on which `clearest_tiles` judges a tiling."""
    graph, seen = places.graph, whole.take(1)
    background = seen.op("ArgMax", axis=0, keepdims=0)
    is_blank = _means(whole, background, classes).take(0) <= tiling.UNCLEAR
    is_blank = is_blank & (seen.take(background) > seen.sum(0) * tiling.NEARLY_ALL)

    def shows_something(pixels: Value, _: Value) -> list[Value]:
        return [(~pixels.cast(np.int64).equals(background)).reshape(-1).any(0)]

    places = places.take(windows.spread_order(places.dim(0)))
    (is_showing,) = windows.over_windows(label_map, places, shows_something)
    showing = is_showing.nonzero().slice(0, tiling.TRIAL_TILES)
    takes_all = is_blank | showing.dim(0).equals(0)
    return graph.branch(takes_all, lambda: [places], lambda: [places.take(showing)])[0]


def at_own_scale(photo: Value, look: Look, card: ModelCard) -> Value:
    """The label map of the whole photo, or of the tiles in which a large one is clearer.

    The graph holds its network once, so this goes in rounds: the whole photo, a trial of each
    tiling, and the tiling that won. A photo of a usual size has only the first round.
    """
    graph, classes, tilings = photo.graph, card.num_classes, windows.windows_to_try(photo, card)
    trials, nothing = tilings.dim(0), graph.constant(np.zeros((2, classes)))

    def one_round(
        number: Value, label_map: Value, whole: Value, best: Value, won: Value
    ) -> list[Value]:
        is_trial = (number > 0) & (number <= trials)
        window = graph.concat(_beyond(photo).unsqueeze(0), tilings).take(
            is_trial.where(number, won)
        )
        spans, kept = _places(photo, window, stride=1)
        every = windows.grid(*spans)
        (places,) = graph.branch(
            is_trial, lambda: [_worth_trying(every, label_map, whole, classes)], lambda: [every]
        )

        def segment(pixels: Value, _: Value, total: Value) -> list[Value]:
            seen = look(pixels)
            is_judged = (trials > 0) & (number <= trials)
            (own,) = graph.branch(is_judged, lambda: [_clarity(*seen, classes)], lambda: [nothing])
            return [total + own, labels(*seen)]

        clarity, planes = windows.over_windows(photo, places, segment, nothing)
        (label_map,) = graph.branch(
            is_trial, lambda: [label_map], lambda: [_joined(planes, spans, kept)]
        )
        whole = number.equals(0).where(clarity, whole)
        own = _means(clarity, whole.take(1).op("ArgMax", axis=0, keepdims=0), classes)
        is_as_clear = own.take(0) > (best.take(0) - tiling.NOTICEABLE).maximum(tiling.UNCLEAR)
        wins = is_trial & is_as_clear & ((own - best).max(0) > 2 * tiling.NOTICEABLE)
        won, best = wins.where(number, won), (wins | number.equals(0)).where(own, best)
        return [(number < trials) | (won > 0), label_map, whole, best, won]

    start = graph.constant([[0]], np.uint8), nothing, graph.constant([0.0, 0.0]), graph.constant(0)
    return graph.loop(trials + 2, one_round, *start, may_end=True)[0]
