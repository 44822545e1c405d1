"""Training on parts of images, so that the work goes to where the objects are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import Transform
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Sample

_MOST_ZOOM = 1.25
_ON_AN_OBJECT = 0.85  # the others fall anywhere, so that all of the background is learned
_LEAST_VISIBLE = 0.25  # of its area, for an object to keep its box


@dataclass(repr=False)
class RandomWindow(Transform):
    """Crop at most `window` pixels from the image, scaled to a long side of about `long_size`.

    Most windows hold a whole object, which is drawn by its class's weight.
    """

    long_size: int
    window: geometry.Size
    class_weights: Sequence[float]

    def _corner(self, sample: Sample, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        objects, room = sample.objects, np.subtract(sample.size, size)
        if not len(objects) or rng.random() >= _ON_AN_OBJECT:
            return rng.integers(room + 1)
        odds = np.take(self.class_weights, objects.classes)
        box = objects.boxes[rng.choice(len(objects), p=odds / odds.sum())]
        first, last = box[2:] - size, box[:2]  # in the other order if the box is the larger
        return np.rint(first + (last - first) * rng.random(2)).clip(0, room).astype(int)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        factor = self.long_size / max(sample.size) * _MOST_ZOOM ** rng.uniform(-1, 1)
        size = np.rint(np.divide(self.window, factor)).clip(1, sample.size).astype(int)
        corner = self._corner(sample, size, rng)
        boxes = sample.objects.boxes
        visible = box_ops.intersections(boxes, np.r_[corner, corner + size]) / box_ops.areas(boxes)
        # An object that fills the window is still one, however little of it that is.
        fills = visible * box_ops.areas(boxes) >= _LEAST_VISIBLE * size.prod()
        kept = replace(sample, instances=sample.objects[(visible >= _LEAST_VISIBLE) | fills])
        part = geometry.crop(kept, int(corner[0]), int(corner[1]), (int(size[0]), int(size[1])))
        width, height = np.rint(size * factor).clip(1, self.window).astype(int).tolist()
        return geometry.resize(part, (width, height))
