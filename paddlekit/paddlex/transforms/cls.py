"""PaddleX's calling convention for classification, `(im, label)`, to and from Samples."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from paddlekit.io.imaging.images import ImageSource
from paddlekit.paddlex.transforms.custom_steps import call_on_copy, takes_targets
from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import (
    Arrange,
    Chain,
    Transform,
    global_rng,
)
from paddlekit.structures.sample import Sample


def _as_tuple(sample: Sample) -> tuple[np.ndarray] | tuple[np.ndarray, int]:
    image = geometry.as_float(sample.image)
    return (image,) if sample.label is None else (image, sample.label)


class ClsTransform(Transform):
    """A step that can also be called as in PaddleX: `step(im, label=None)` gives a tuple."""

    def __call__(self, im: np.ndarray, label: int | None = None) -> tuple[Any, ...]:
        sample = Sample.of(im.reshape(*im.shape[:2], -1), label=label)
        return _as_tuple(self.apply(sample, global_rng()))


class Compose(Chain):
    """Decode an image to RGB and run `transforms` on it in order.

    A step may also be your own function of a float32 HWC image. It returns an image, or takes
    and returns `(image, label)`.
    """

    def __call__(self, im_file: ImageSource, label: int | None = None) -> tuple[Any, ...]:
        return self.as_tuple(self.load(im_file, global_rng(), label=label))

    def _call_users_step(self, step: Callable[..., object], sample: Sample) -> Sample:
        targets = [sample.label] if takes_targets(step, "label") else []
        image, rest = call_on_copy(step, sample, *targets)
        return replace(sample, image=image, label=rest[0] if rest else sample.label)

    def as_tuple(self, sample: Sample) -> tuple[object, ...]:
        last = self.transforms[-1]
        return (
            last(*_as_tuple(sample)) if isinstance(last, ArrangeClassifier) else _as_tuple(sample)
        )


class ArrangeClassifier(Arrange, ClsTransform):
    """Transposes HWC to CHW. It returns `(im, label)` for 'train' and 'eval', or else `(im,)`."""

    def __call__(self, im: np.ndarray, label: int | None = None) -> tuple[Any, ...]:
        image = np.ascontiguousarray(im.transpose(2, 0, 1), np.float32)
        return (image, label) if self.mode in ("train", "eval") else (image,)
