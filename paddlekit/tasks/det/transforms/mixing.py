"""Transforms that combine several images and their boxes."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from paddlekit.errors import UsageError
from paddlekit.paddlex.transforms.det import DetTransform
from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import Mixing
from paddlekit.runtime import checks
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances, Sample
from paddlekit.structures.standard_fields import WEIGHTS

Window = tuple[int, int, int, int]

_LEAST_VISIBLE = 0.25  # of its area, for an object to keep its box


def _last_epoch(name: str, value: int | None) -> int | None:
    return None if value is None else checks.whole_number(name, value, -1)


def _visible_shares(objects: Instances, window: Window) -> np.ndarray:
    return box_ops.intersections(objects.boxes, np.array(window)) / box_ops.areas(objects.boxes)


def _cut_out(sample: Sample, window: Window, left: int, top: int, size: geometry.Size) -> Sample:
    """Place the `window` of `sample` at (left, top) on a black canvas."""
    objects = sample.objects[_visible_shares(sample.objects, window) >= _LEAST_VISIBLE]
    x1, y1, x2, y2 = window
    part = geometry.crop(replace(sample, instances=objects), x1, y1, (x2 - x1, y2 - y1))
    return geometry.place(part, left, top, size)


def _ignored_in(*samples: Sample) -> np.ndarray:
    return np.concatenate([sample.ignored for sample in samples])


def mosaic_centre(size: geometry.Size, rng: np.random.Generator) -> np.ndarray:
    """Draw the point at which a mosaic's four parts meet."""
    return np.clip((size * rng.uniform(0.3, 0.7, 2)).astype(int), 1, np.subtract(size, 1))


def added(parts: Sequence[Sample]) -> Sample:
    """Join samples of one size, each of which is black where another has pixels."""
    image = functools.reduce(np.add, (part.image for part in parts))
    objects = Instances.joined([part.objects for part in parts])
    return replace(parts[0], image=image, instances=objects, ignored=_ignored_in(*parts))


class MixupImage(Mixing, DetTransform):
    """Blend with another image, up to epoch `mixup_epoch`. The shares weigh the boxes' losses."""

    def __init__(self, alpha: float = 1.5, beta: float = 1.5, mixup_epoch: int = -1) -> None:
        self.alpha = checks.number("alpha", alpha, 1e-6)
        self.beta = checks.number("beta", beta, 1e-6)
        self.mixup_epoch = self.last_epoch = _last_epoch("mixup_epoch", mixup_epoch)

    def mix(self, sample: Sample, draw: Callable[[], Sample], rng: np.random.Generator) -> Sample:
        share, pair = float(rng.beta(self.alpha, self.beta)), (sample, draw())
        size = max(s.size[0] for s in pair), max(s.size[1] for s in pair)
        first, second = (s if s.size == size else geometry.place(s, 0, 0, size) for s in pair)
        parts = [
            s.objects.with_fields({WEIGHTS: s.objects.shares * weight})
            for s, weight in ((first, share), (second, 1 - share))
        ]
        one, other = (geometry.as_float(s.image).reshape(size[1], -1) for s in (first, second))
        image = cv2.addWeighted(one, share, other, 1 - share, 0).reshape(first.image.shape)
        objects, ignored = Instances.joined(parts), _ignored_in(first, second)
        return replace(first, image=image, instances=objects, ignored=ignored)


class Cutmix(Mixing, DetTransform):
    """Paste in a rectangle of another image, up to epoch `cutmix_epoch` (None for always).

    Its share of the area is half of a Beta(alpha, beta) draw.
    """

    def __init__(
        self,
        alpha: float = 1.5,
        beta: float = 1.5,
        cutmix_epoch: int | None = None,
        prob: float = 0.5,
    ) -> None:
        self.alpha = checks.number("alpha", alpha, 1e-6)
        self.beta = checks.number("beta", beta, 1e-6)
        self.cutmix_epoch = self.last_epoch = _last_epoch("cutmix_epoch", cutmix_epoch)
        self.prob = checks.number("prob", prob, 0, 1)

    def mix(self, sample: Sample, draw: Callable[[], Sample], rng: np.random.Generator) -> Sample:
        if rng.random() >= self.prob:
            return sample
        other, side_share = draw(), math.sqrt(rng.beta(self.alpha, self.beta) / 2)
        other = geometry.scale(other, max(sample.size) / max(other.size))
        size = np.clip(np.multiply(sample.size, side_share).astype(int), 1, other.size)
        source, target = (rng.integers(s.size - size + 1) for s in (other, sample))
        x1, y1, x2, y2 = hole = tuple(np.concatenate([target, target + size]).tolist())
        window = tuple(np.concatenate([source, source + size]).tolist())
        patch = _cut_out(other, window, x1, y1, sample.size)
        image = np.array(sample.image, np.float32)
        image[y1:y2, x1:x2] = patch.image[y1:y2, x1:x2]
        kept = sample.objects[1 - _visible_shares(sample.objects, hole) >= _LEAST_VISIBLE]
        kept = kept.cut(hole, keep_inside=False)
        objects, ignored = Instances.joined([kept, patch.objects]), _ignored_in(sample, patch)
        return replace(sample, image=image, instances=objects, ignored=ignored)


class Mosaic(Mixing, DetTransform):
    """Arrange four images around a random point, up to epoch `mosaic_epoch` (None for always).

    The result has the first one's size. Each is scaled to a share of that size from `scaling`.
    """

    def __init__(
        self,
        scaling: Sequence[float] = (0.5, 1.0),
        mosaic_epoch: int | None = None,
        prob: float = 1.0,
    ) -> None:
        self.scaling = [checks.number("scaling", share, 0.01, 16) for share in scaling]
        if len(self.scaling) != 2:
            raise UsageError(f"scaling must be [least, most], not {scaling!r}.")
        self.mosaic_epoch = self.last_epoch = _last_epoch("mosaic_epoch", mosaic_epoch)
        self.prob = checks.number("prob", prob, 0, 1)

    def mix(self, sample: Sample, draw: Callable[[], Sample], rng: np.random.Generator) -> Sample:
        if rng.random() >= self.prob or min(sample.size) < 2:
            return sample
        size = np.array(sample.size)
        centre = mosaic_centre(sample.size, rng)
        tiles = []
        for is_after in ((False, False), (True, False), (False, True), (True, True)):
            part = draw() if any(is_after) else sample
            part = geometry.scale(
                part, rng.uniform(min(self.scaling), max(self.scaling)) * max(size) / max(part.size)
            )
            shown = np.minimum(part.size, np.where(is_after, size - centre, centre))
            source = rng.integers(np.subtract(part.size, shown) + 1)
            left, top = np.where(is_after, centre, centre - shown).tolist()
            window = tuple(np.concatenate([source, source + shown]).tolist())
            tiles.append(_cut_out(part, window, left, top, sample.size))
        whole = added(tiles)
        return replace(sample, image=whole.image, instances=whole.instances, ignored=whole.ignored)
