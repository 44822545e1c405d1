"""Crops that go where the rare classes are."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xxhash

from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import Transform
from paddlekit.structures.sample import Sample, Scene
from paddlekit.tasks.seg.transforms.steps import RandomPaddingCrop, SegTransform

_AIMED_SHARE = 0.5
_HASHED_STEP = 7


def _rare_pixel(
    sample: Sample, rare_classes: Sequence[int], rng: np.random.Generator
) -> np.ndarray | None:
    """The x and y of a pixel of a rare class for some of the crops, and None for the others."""
    assert sample.label_map is not None
    if not rare_classes or rng.random() >= _AIMED_SHARE:
        return None
    for number in rng.permutation(rare_classes).tolist():
        if len(rows := (is_own := sample.label_map == number).any(axis=1).nonzero()[0]):
            places = np.flatnonzero(is_own[rows])
            row, column = divmod(int(rng.choice(places)), sample.size[0])
            return np.array([column, rows[row]])
    return None


class FocusedCrop(RandomPaddingCrop):
    """Half of its crops hold a pixel of one of `rare_classes`, if the image has any."""

    def __init__(
        self, crop_size: int, im_padding_value: Sequence[float], rare_classes: Sequence[int]
    ) -> None:
        super().__init__(crop_size, im_padding_value)
        self.rare_classes = list(rare_classes)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if (pixel := _rare_pixel(sample, self.rare_classes, rng)) is None:
            return super().apply(sample, rng)
        sample, (width, height) = self._padded(sample, self.crop_size), self.crop_size
        corner = pixel - rng.integers(self.crop_size)
        left, top = corner.clip(0, np.subtract(sample.size, self.crop_size)).tolist()
        return geometry.crop(sample, left, top, (width, height))


def _normalised(normalize: Transform, sample: Sample) -> np.ndarray:
    return normalize.apply(sample, np.random.default_rng(0)).image


class CropOfScene(SegTransform):
    """Cuts a crop along the borders of patches, and notes on it the scene that it came from.

    The scene goes through `normalize` alone, so later steps may change colours but no geometry.
    """

    def __init__(
        self, crop_size: int, rare_classes: Sequence[int], normalize: Transform, stride: int = 16
    ) -> None:
        self.crop_size, self.stride = crop_size, stride
        self.rare_classes, self.normalize = list(rare_classes), normalize

    def at_stride(self, stride: int) -> "CropOfScene":
        return CropOfScene(self.crop_size, self.rare_classes, self.normalize, stride)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        size, half = np.array(sample.size), self.crop_size / 2
        pixel = _rare_pixel(sample, self.rare_classes, rng)
        if pixel is None:  # Centres come near the edges too, or those would seldom be learned.
            centre = half / 2 + rng.random(2) * (size - half)
        else:
            centre = pixel + rng.uniform(-1, 1, 2) * max(0, half - self.stride)
        last = (-((self.crop_size - size) // self.stride)).clip(0)
        cell = np.rint((centre - half) / self.stride).clip(0, last).astype(int)
        left, top = (cell * self.stride).tolist()
        pixels = functools.partial(_normalised, self.normalize, sample)
        crop = geometry.crop(sample, left, top, (self.crop_size, self.crop_size))
        return replace(crop, scene=Scene(self._key(sample), pixels, (left, top)))

    def _key(self, sample: Sample) -> str:
        """All the pixels would take longer to hash than the crop takes to learn from."""
        some = sample.image[::_HASHED_STEP, ::_HASHED_STEP].tobytes()
        facts = ascii((sample.name, sample.size, vars(self.normalize))).encode()
        return xxhash.xxh3_128_hexdigest(facts + sample.from_source.tobytes() + some)
