"""Segmentation of a large image: each tile is predicted with a margin, and its centre is kept."""

import itertools
from collections.abc import Callable

import numpy as np

from paddlekit.core.sample import Sample
from paddlekit.inference.postprocessor import Outputs, Tiles
from paddlekit.inference.result import Result
from paddlekit.tasks.seg.result import maps_of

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


def fill_from_tiles(
    whole: Result, image: np.ndarray, tiles: Tiles, segment: Callable[[Outputs, Sample], Result]
) -> None:
    tile, margin, maps = tiles.tile, tiles.margin, maps_of(whole)
    places = list(itertools.product(*(_spans(whole.size[n], tile[n], margin[n]) for n in (1, 0))))
    count = int(np.clip(_PIXELS_AT_ONCE // (tile + 2 * margin).prod(), 1, tiles.batch_size))
    for start in range(0, len(places), count):
        batch = places[start : start + count]
        parts = tiles.run([image[rows[1], columns[1]] for rows, columns in batch])
        for place, (outputs, sample) in zip(batch, parts, strict=True):
            inner = tuple(slice(k.start - w.start, k.stop - w.start) for k, w in place)
            for key, part in maps_of(segment(outputs, sample)).items():
                maps[key][place[0][0], place[1][0]] = part[inner]
