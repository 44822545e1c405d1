"""Crops that go where the rare classes are."""

from collections.abc import Sequence

import numpy as np

from paddlekit.preprocessing import geometry
from paddlekit.structures.sample import Sample
from paddlekit.tasks.seg.transforms.steps import RandomPaddingCrop

_AIMED_SHARE = 0.5


class FocusedCrop(RandomPaddingCrop):
    """Half of its crops hold a pixel of one of `rare_classes`, if the image has any."""

    def __init__(
        self, crop_size: int, im_padding_value: Sequence[float], rare_classes: Sequence[int]
    ) -> None:
        super().__init__(crop_size, im_padding_value)
        self.rare_classes = list(rare_classes)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        assert sample.label_map is not None
        present = np.intersect1d(np.bincount(sample.label_map.ravel()).nonzero(), self.rare_classes)
        if not len(present) or rng.random() >= _AIMED_SHARE:
            return super().apply(sample, rng)
        pixel = rng.choice(np.argwhere(sample.label_map == rng.choice(present)))[::-1]
        sample, (width, height) = self._padded(sample, self.crop_size), self.crop_size
        corner = pixel - rng.integers(self.crop_size)
        left, top = corner.clip(0, np.subtract(sample.size, self.crop_size)).tolist()
        return geometry.crop(sample, left, top, (width, height))
