"""`locating.py` as ONNX operators, for end-to-end exports."""

import numpy as np

from paddlekit.onnx_builder import Value
from paddlekit.tasks.det.graph_rows import corners_of
from paddlekit.tasks.keypoints.field import HIDDEN
from paddlekit.tasks.keypoints.locating import (
    FARTHEST,
    GUESS_MASS,
    LOWEST_LOGIT,
    MARGIN,
    RADIUS,
    SHIFTS,
    SPREAD,
    SPREAD_IN_ERRORS,
    STRIDE,
    SURE_MASS,
    SURE_SHARE,
)


def _chances(logits: Value) -> Value:
    return 1 / (1 + (logits.maximum(LOWEST_LOGIT) * -1).op("Exp"))


def _located(maps: Value, box: Value, rough: Value, count: int) -> Value:
    graph, (start, end) = maps.graph, corners_of(box)
    side, limits = (end - start).max(0), graph.vector(maps.dim(2), maps.dim(1))
    margin, spread, radius = ((side * s).maximum(least) for s, least in (MARGIN, SPREAD, RADIUS))
    guess, spread = rough.slice(0, 2, 1), (SPREAD_IN_ERRORS * rough.slice(2, 3, 1)).maximum(spread)
    low = (start.minimum(guess.min(0)) - margin).op("Floor").cast(np.int64)
    low = low.maximum(0).minimum(limits - 1)
    high = (end.maximum(guess.max(0)) + margin).op("Ceil").cast(np.int64)
    high = high.maximum(low + 1).minimum(limits)
    window = maps.op("Slice", low, high, [2, 1])
    chances = _chances(window.slice(0, count))
    xs, ys = (graph.arange(low.take(n), high.take(n)).cast(np.float32) + 0.5 for n in (0, 1))

    def prior(places: Value, axis: int) -> Value:
        gaps = ((places - guess.slice(axis, axis + 1, 1)).op("Abs") / spread).minimum(FARTHEST)
        return 1 / ((1 + gaps * gaps) * (1 + gaps * gaps))

    def nearness(places: Value, centres: Value) -> Value:
        return (radius + 0.5 - (places - centres).op("Abs")).maximum(0).minimum(1)

    posterior = chances * prior(ys, 1).unsqueeze(2) * prior(xs, 0).unsqueeze(1)
    peaks = posterior.reshape(count, -1).op("ArgMax", axis=1)
    places = graph.concat(xs.take(peaks % xs.dim(0)), ys.take(peaks / xs.dim(0)), axis=1)
    for _ in range(SHIFTS):
        across, down = nearness(xs, places.slice(0, 1, 1)), nearness(ys, places.slice(1, 2, 1))
        by_column = (down.unsqueeze(1) @ chances).take(0, 1) * across
        by_row = (chances @ across.unsqueeze(2)).take(0, 2) * down
        mass = by_row.sum(1).unsqueeze(1)
        moments = graph.concat(by_column @ xs.unsqueeze(1), by_row @ ys.unsqueeze(1), axis=1)
        places = moments / mass
    leaning = GUESS_MASS * (1 - mass / SURE_MASS).maximum(0)
    places = (moments + leaning * guess) / (mass + leaning)
    seen = window.slice(count, 2 * count).reshape(count, -1).op("GatherElements", peaks, axis=1)
    visibility = HIDDEN + (1 - HIDDEN) * _chances(seen)
    share = (down.unsqueeze(1) @ posterior @ across.unsqueeze(2)).take(0, 2)
    share = (share / posterior.sum(2).sum(1).unsqueeze(1) / SURE_SHARE).minimum(1)
    sureness = (mass / SURE_MASS).minimum(1) * share * share
    return graph.concat(places * STRIDE, visibility * sureness, axis=1)


def located(maps: Value, boxes: Value, guesses: Value, count: int) -> Value:
    def add_one(number: Value, earlier: Value) -> list[Value]:
        own = _located(maps, boxes.take(number) / STRIDE, guesses.take(number) / STRIDE, count)
        return [maps.graph.concat(earlier, own.unsqueeze(0))]

    none = maps.graph.constant(np.zeros((0, count, 3), np.float32))
    return maps.graph.loop(boxes.dim(0), add_one, none)[0]
