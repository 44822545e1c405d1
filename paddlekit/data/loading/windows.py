"""Draws random labelled windows from large photos, each of which is decoded only once."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from paddlekit.data.loading.photo_store import Coding, PhotoStore
from paddlekit.io.imaging.images import ImageSource, read_image
from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import Chain
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import IGNORE_LABEL, Sample

_AIMED_SHARE = 0.7  # The other windows fall anywhere, so that all of the background is learned.
_OVERVIEW_SHARE = 0.2
_LEAST_IN_OVERVIEW = 0.5  # Of the size from which it answers for objects, it still learns this.
_PIXELS_OF_A_CLASS = 256
_PIXELS_KEPT_EXACTLY = 2**30 // 3


@dataclass(frozen=True)
class WindowSampling:
    """How windows are drawn. Lengths are in the pixels of a photo after any `long_side`."""

    side: int
    class_weights: Sequence[float] | None = None
    """How much each class attracts windows. By default, all objects do so alike."""
    pads: bool = False
    """Whether a smaller photo is padded, since the transforms would enlarge it."""
    shrink: float = 1.0
    """A factor for the kept photos, where the transforms would shrink them much further anyway."""
    long_side: int | None = None
    """Scales each photo to this length first."""
    overview: tuple[int, float] | None = None
    """A photo's length when it is seen whole, and the size of the objects that need that view."""
    total_pixels: float = 0
    """Of all the photos. If they would fill more than a gigabyte, they are kept as JPEG."""
    fixed_views: int = 0
    """If set, windows lie on a grid, so that frozen layers meet the same ones again. It counts
    those of all photos, in each of their flips and turns."""


class _Labels(NamedTuple):
    """A photo's labels but for any label map, and the boxes that windows are aimed at."""

    sample: Sample
    has_label_map: bool
    aims: np.ndarray
    odds: np.ndarray


def _aims(sample: Sample, class_weights: Sequence[float] | None) -> tuple[np.ndarray, np.ndarray]:
    """The objects' boxes, or some pixels of each class of a label map, and a weight for each."""
    objects = sample.objects
    if class_weights is None:
        return objects.boxes, np.ones(len(objects))
    if sample.label_map is None:
        return objects.boxes, np.take(class_weights, objects.classes)
    boxes, odds = [np.zeros((0, 4))], [np.zeros(0)]
    for number in np.flatnonzero(class_weights).tolist():
        if len(places := np.flatnonzero(sample.label_map == number)):
            places = places[np.linspace(0, len(places) - 1, _PIXELS_OF_A_CLASS).astype(int)]
            rows, columns = np.divmod(places, sample.size[0])
            boxes.append(np.stack([columns, rows, columns + 1, rows + 1], axis=1))
            odds.append(np.full(len(places), class_weights[number]))
    return np.concatenate(boxes), np.concatenate(odds)


def _on_grid(corner: np.ndarray, size: tuple[int, int], extent: np.ndarray) -> np.ndarray:
    """Of the fewest evenly spread windows that cover a photo, the one nearest to `corner`."""
    room = np.subtract(size, extent)
    gaps = (-(-room // extent)).clip(1)
    # Each window takes an equal share of the corners, so those at the edges come no less often.
    return corner * (gaps + 1) // (room + 1) * room // gaps


def _scaled(array: np.ndarray, factor: float, method: int) -> np.ndarray:
    if factor == 1:
        return array
    width, height = (max(1, round(side * factor)) for side in array.shape[1::-1])
    if array.ndim == 2:
        return cv2.resize(array, (width, height), interpolation=method)
    small = geometry.resize(Sample.of(array), (width, height), method).image
    return np.ascontiguousarray(np.rint(small) if array.dtype.kind in "ui" else small, array.dtype)


class WindowSampler:
    """Gives a dataset's windows. It assumes that no image changes during a run."""

    def __init__(self, sampling: WindowSampling) -> None:
        self.sampling, self._store = sampling, PhotoStore()
        self._labels: dict[Hashable, _Labels] = {}
        self.factors: Mapping[int, float] = {}
        """For some class ids, how many times as strongly their objects attract windows for now."""

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_labels": {}}

    def _kept_labels(self, key: Hashable, labelled: Callable[[], Sample]) -> _Labels:
        if key not in self._labels:
            whole = labelled()
            rest = replace(whole, label_map=None, source_label_map=None)
            aims = _aims(whole, self.sampling.class_weights)
            self._labels[key] = _Labels(rest, whole.label_map is not None, *aims)
        return self._labels[key]

    def _for_overview(self, labels: _Labels, least: float) -> _Labels:
        """Only the large objects. Shrunk so far, the others would be specks."""
        lengths = box_ops.sizes(labels.aims).max(axis=1)
        shown = replace(labels.sample, instances=labels.sample.objects[lengths >= least])
        return _Labels(shown, False, labels.aims[lengths >= least], labels.odds[lengths >= least])

    def draw(
        self,
        source: str | tuple[str, ...],
        labels_key: Hashable,
        labelled: Callable[[], Sample],
        chain: Chain,
        rng: np.random.Generator,
    ) -> Sample:
        """A window with its labels, as `chain` would have decoded it, before any of its steps.

        `labelled` gives the whole photo's labels, and `labels_key` tells them from others.
        """
        own, labelled = self.sampling, functools.cache(labelled)
        labels = self._kept_labels((source, labels_key), labelled)
        longest, long_side = max(labels.sample.size), own.long_side
        if own.overview and longest > own.overview[0] and rng.random() < _OVERVIEW_SHARE:
            long_side = own.overview[0]
            labels = self._for_overview(labels, _LEAST_IN_OVERVIEW * own.overview[1])
        factor = own.shrink * (long_side or longest) / longest
        is_many = own.total_pixels * own.shrink**2 > _PIXELS_KEPT_EXACTLY
        whole = functools.cache(lambda: read_image(source, chain.reading))
        photo = self._store.of(
            (source, chain.reading, factor),
            lambda: _scaled(whole(), factor, cv2.INTER_LINEAR),
            Coding.JPEG if is_many else Coding.RAW,
        )
        side, scales = round(own.side * own.shrink), np.divide(photo.size, labels.sample.size)
        extent = np.minimum(side, photo.size)
        aims = labels.aims * np.tile(scales, 2)
        odds = labels.odds.copy()
        for number, factor_of_class in () if labels.has_label_map else self.factors.items():
            odds[labels.sample.objects.classes == number] *= factor_of_class
        corner = geometry.aimed_corner(photo.size, extent, aims, odds, _AIMED_SHARE, rng)
        if own.fixed_views:
            corner = _on_grid(corner, photo.size, extent)
        box = np.append(corner, corner + extent)
        pixels = photo.window(*box.tolist())
        if own.pads and extent.max() < side:
            pixels = np.pad(pixels, ((0, 0), (0, side - extent[0]), (0, 0)))
        brightness = 1.0
        if pixels.dtype != np.uint8 or (chain.pixels and chain.pixels.type != "uint8"):
            # The whole photo sets the scale of values, which a dark window would not show.
            brightness = (
                self._store.of(
                    (source, chain.reading, chain.pixels, chain.is_for_training),
                    lambda: np.array([[chain.factor_for(whole(), source)]], float),
                    Coding.RAW,
                )
                .window(0, 0, 1, 1)
                .item()
            )
        matrix = box_ops.affine(*scales, *-corner)
        shown = geometry.without_slivers(labels.sample, box / np.tile(scales, 2))
        window = geometry.with_view(shown, chain.in_own_form(pixels, brightness), matrix)
        label_map = None
        if labels.has_label_map:
            label_map = self._store.of(
                (source, labels_key, factor),
                lambda: _scaled(np.asarray(labelled().label_map), factor, cv2.INTER_NEAREST_EXACT),
                Coding.DEFLATED,
            ).window(*box.tolist())
        left, top = np.rint(corner / scales).astype(int).tolist()
        return replace(
            window,
            name=f"{window.name} at {left}, {top}",
            source_size=window.size,
            from_source=np.eye(3),
            label_map=label_map,
            source_label_map=label_map,
        )


def cut_window(
    source: ImageSource, labels: Sample, chain: Chain, side: int, rng: np.random.Generator
) -> Sample:
    """One window of a photo that is not kept, on an object or a region if the photo has any."""
    weights = None
    if labels.label_map is not None:  # Its first class is the background.
        pixels = np.bincount(labels.label_map.ravel())[:IGNORE_LABEL]
        weights = [float(number > 0 and count > 0) for number, count in enumerate(pixels)]
    extent = np.minimum(side, labels.size)
    corner = geometry.aimed_corner(labels.size, extent, *_aims(labels, weights), 1, rng)
    shown = geometry.without_slivers(labels, np.append(corner, corner + extent))
    whole = shown.with_image(chain.decode(source, {}).image)
    return geometry.crop(whole, int(corner[0]), int(corner[1]), (int(extent[0]), int(extent[1])))
