"""Segmentation of a large image: each tile is predicted with a margin, and its centre is kept."""

import itertools
from typing import Any

import numpy as np

from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.segmentation import Segmented
from paddlekit.transforms.base import Chain, global_rng

_STRIDE = 32  # windows start on this grid, so that a network samples them as it would the whole
_PIXELS_AT_ONCE = 2**19


def _spans(length: int, tile: int, margin: int) -> list[tuple[slice, slice]]:
    """Along one axis, each tile and its window. At the border windows move inwards."""
    slack = _STRIDE - 1 if tile % _STRIDE or margin % _STRIDE else 0
    extent = -(-(tile + 2 * margin + slack) // _STRIDE) * _STRIDE
    spans: list[tuple[slice, slice]] = []
    for start in range(0, length, tile):
        first = max(0, min(start - margin, length - extent))
        end = length if first >= length - extent else first - first % _STRIDE + extent
        kept, window = slice(start, min(start + tile, length)), slice(first - first % _STRIDE, end)
        if spans and spans[-1][1] == window:
            kept = slice(spans.pop()[0].start, kept.stop)
        spans.append((kept, window))
    return spans


def segment_tiled(
    pipeline: Pipeline,
    image: np.ndarray,
    chain: Chain,
    tile: np.ndarray,
    margin: np.ndarray,
    batch_size: int,
    compact: bool,
) -> Any:
    task, rng, size = pipeline.task, global_rng(), (image.shape[1], image.shape[0])
    whole = Segmented.blank(size, pipeline.card.class_names, not compact)
    places = list(itertools.product(*(_spans(size[n], tile[n], margin[n]) for n in (1, 0))))
    count = int(np.clip(_PIXELS_AT_ONCE // (tile + 2 * margin).prod(), 1, batch_size))
    for start in range(0, len(places), count):
        batch = places[start : start + count]
        samples = [chain.load(image[rows[1], columns[1]], rng) for rows, columns in batch]
        for place, sample, outputs in zip(batch, samples, pipeline.run(samples), strict=True):
            inner = tuple(slice(k.start - w.start, k.stop - w.start) for k, w in place)
            for key, part in task.result(outputs, sample, compact=compact).items():
                whole[key][place[0][0], place[1][0]] = part[inner]
    return whole
