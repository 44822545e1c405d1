"""Segmentation of a large image: each tile is predicted with a margin, and its centre is kept."""

import itertools
from collections.abc import Callable

import numpy as np

from paddlekit.inference.decoder import LargeImage, Outputs, Tiles
from paddlekit.inference.result import Result
from paddlekit.inference.scales import spread_order
from paddlekit.structures.sample import Sample
from paddlekit.tasks.seg.result import maps_of

STRIDE = 32  # windows start on this grid, so that a network samples them as it would the whole
PIXELS_JUDGED = 2**16
_PIXELS_AT_ONCE = 2**19
TRIAL_TILES, NEARLY_ALL = 6, 0.99
UNCLEAR, NOTICEABLE = 0.3, 0.03  # a clarity, and a difference between two


def _spans(length: int, tile: int, margin: int, stride: int) -> list[tuple[slice, slice]]:
    """Along one axis, each tile and its window. At the border windows move inwards."""
    slack = stride - 1 if tile % stride or margin % stride else 0
    extent = -(-(tile + 2 * margin + slack) // stride) * stride
    spans: list[tuple[slice, slice]] = []
    for start in range(0, length, tile):
        first = max(0, min(start - margin, length - extent))
        end = length if first >= length - extent else first - first % stride + extent
        kept, window = slice(start, min(start + tile, length)), slice(first - first % stride, end)
        if spans and spans[-1][1] == window:
            kept = slice(spans.pop()[0].start, kept.stop)
        spans.append((kept, window))
    return spans


def _places(
    size: tuple[int, int], tiles: Tiles, stride: int
) -> list[tuple[tuple[slice, slice], ...]]:
    across, down = (_spans(size[n], tiles.tile[n], tiles.margin[n], stride) for n in (0, 1))
    return [(rows, columns) for columns in across for rows in down]


def clearest_tiles(
    label_map: np.ndarray,
    whole: np.ndarray,
    large: LargeImage,
    clarity: Callable[[Outputs, Sample], np.ndarray],
) -> Tiles | None:
    """The tiles in which the model tells its classes apart best, or None for the whole image.

    `clarity` gives [2, classes]: how much of each class a look is sure of, and how much it sees.
    `whole` is that of the whole image, which gave the `label_map`. At a scale that it never
    learned, a model loses classes or is torn between them. The commonest class is left out of the
    comparison, because a background is easy at any scale.
    """
    background = int(whole[1].argmax())

    def means(sums: np.ndarray) -> tuple[float, float]:
        """The clarity of a usual pixel, and of a usual class. A class that is lost has none."""
        sure, seen = np.delete(sums, background, axis=1)
        return float(sure.sum() / max(seen.sum(), 1)), float(np.mean(sure / seen.clip(1)))

    (by_pixel, by_class), choice = means(whole), None
    # A few tiles can be compared where the whole image shows something. If it shows next to
    # nothing, what it misses may be anywhere.
    is_blank = by_pixel <= UNCLEAR and whole[1, background] > NEARLY_ALL * whole[1].sum()
    for tiles in large.tilings:
        places = [(rows[1], columns[1]) for rows, columns in _places(large.size, tiles, stride=1)]
        shuffled = [places[n] for n in spread_order(len(places))]
        showing = (window for window in shuffled if (label_map[window] != background).any())
        tried = shuffled if is_blank else itertools.islice(showing, TRIAL_TILES)
        looks = (clarity(*tiles.run([large.pixels()[window]])[0]) for window in tried)
        own = means(sum(looks, np.zeros_like(whole)))
        is_as_clear = own[0] > max(by_pixel - NOTICEABLE, UNCLEAR)
        if is_as_clear and max(own[0] - by_pixel, own[1] - by_class) > 2 * NOTICEABLE:
            (by_pixel, by_class), choice = own, tiles
    return choice


def fill_from_tiles(
    whole: Result,
    image: np.ndarray,
    tiles: Tiles,
    segment: Callable[[Outputs, Sample], Result],
    stride: int = STRIDE,
) -> None:
    maps, places = maps_of(whole), _places(whole.size, tiles, stride)
    count = int(np.clip(_PIXELS_AT_ONCE // tiles.window.prod(), 1, tiles.batch_size))
    for start in range(0, len(places), count):
        batch = places[start : start + count]
        parts = tiles.run([image[rows[1], columns[1]] for rows, columns in batch])
        for place, (outputs, sample) in zip(batch, parts, strict=True):
            inner = tuple(slice(k.start - w.start, k.stop - w.start) for k, w in place)
            for key, part in maps_of(segment(outputs, sample)).items():
                maps[key][place[0][0], place[1][0]] = part[inner]
