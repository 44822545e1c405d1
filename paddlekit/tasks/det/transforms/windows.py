"""Training on parts of images, so that the work goes to where the objects are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import Transform
from paddlekit.structures.sample import Sample

_MOST_ZOOM = 1.25
_ON_AN_OBJECT = 0.85  # the others fall anywhere, so that all of the background is learned


@dataclass(repr=False)
class RandomWindow(Transform):
    """Crop at most `window` pixels from the image, scaled to a long side of about `long_size`.

    Most windows hold a whole object, which is drawn by its class's weight.
    """

    long_size: int
    window: geometry.Size
    class_weights: Sequence[float]

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        factor = self.long_size / max(sample.size) * _MOST_ZOOM ** rng.uniform(-1, 1)
        size = np.rint(np.divide(self.window, factor)).clip(1, sample.size).astype(int)
        objects = sample.objects
        odds = np.take(self.class_weights, objects.classes)
        corner = geometry.aimed_corner(sample.size, size, objects.boxes, odds, _ON_AN_OBJECT, rng)
        kept = geometry.without_slivers(sample, np.r_[corner, corner + size])
        part = geometry.crop(kept, int(corner[0]), int(corner[1]), (int(size[0]), int(size[1])))
        width, height = np.rint(size * factor).clip(1, self.window).astype(int).tolist()
        return geometry.resize(part, (width, height))
