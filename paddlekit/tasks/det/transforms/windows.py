"""Training on parts of images, so that the work goes to where the objects are."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import Mixing, Transform
from paddlekit.structures.sample import Sample
from paddlekit.tasks.det.transforms.mixing import added, mosaic_centre

ON_AN_OBJECT = 0.85  # the others fall anywhere, so that all of the background is learned
_MOSAIC_SHARE, _SHRUNK = 0.5, 0.7


def _aimed_window(
    sample: Sample,
    factor: float | np.ndarray,
    window: Sequence[int],
    class_weights: Sequence[float],
    rng: np.random.Generator,
) -> Sample:
    """Cut at most `window` pixels from the image scaled by `factor`, most often at an object."""
    size = np.rint(np.divide(window, factor)).clip(1, sample.size).astype(int)
    objects = sample.objects
    odds = np.take(class_weights, objects.classes)
    corner = geometry.aimed_corner(sample.size, size, objects.boxes, odds, ON_AN_OBJECT, rng)
    kept = geometry.without_slivers(sample, np.r_[corner, corner + size])
    part = geometry.crop(kept, int(corner[0]), int(corner[1]), (int(size[0]), int(size[1])))
    width, height = np.rint(size * factor).clip(1, window).astype(int).tolist()
    return geometry.resize(part, (width, height))


@dataclass(repr=False)
class RandomWindow(Transform):
    """Crop at most `window` pixels from the image, scaled to a long side of about `long_size`.

    Most windows hold a whole object, which is drawn by its class's weight. The scale varies by up
    to the factor `zoom`, and the ratio of the two axes' scales by up to `stretch`.
    """

    long_size: int
    window: geometry.Size
    class_weights: Sequence[float]
    zoom: float = 1.25
    stretch: float = 1.0

    def drawn_factors(self, sample: Sample, rng: np.random.Generator) -> np.ndarray:
        factors = np.full(2, self.long_size / max(sample.size) * self.zoom ** rng.uniform(-1, 1))
        if self.stretch != 1:
            factors *= self.stretch ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
        return factors

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        factors = self.drawn_factors(sample, rng)
        return _aimed_window(sample, factors, self.window, self.class_weights, rng)


@dataclass(repr=False)
class WindowMosaic(Mixing):
    """Make half of the windows from parts of four images, each part most often at an object.

    Objects then come in new company, and more of them in a step. They keep their scale, unless it
    `shrinks` them, for objects that would seldom fit into a part.
    """

    window: geometry.Size
    class_weights: Sequence[float]
    shrinks: bool = False

    def mix(self, sample: Sample, draw: Callable[[], Sample], rng: np.random.Generator) -> Sample:
        if rng.random() >= _MOSAIC_SHARE:
            return sample
        parts: list[Sample] = []
        factor = _SHRUNK if self.shrinks else 1.0
        (x, y), (width, height) = mosaic_centre(self.window, rng).tolist(), self.window
        columns, rows = ((0, x), (x, width - x)), ((0, y), (y, height - y))
        for (left, across), (top, down) in itertools.product(columns, rows):
            whole = draw() if parts else sample
            part = _aimed_window(whole, factor, (across, down), self.class_weights, rng)
            parts.append(geometry.place(part, left, top, self.window))
        return added(parts)
