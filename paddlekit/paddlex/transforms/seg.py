"""PaddleX's calling convention for segmentation: `(im, im_info, label)`, with BGR images.

`im_info` lists what was done, as ('resize' or 'padding', (height, width) before it).
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from paddlekit.errors import DataError, UsageError
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import DecodeOptions, ImageSource, read_image
from paddlekit.io.imaging.label_maps import read_mask_file
from paddlekit.paddlex.transforms.custom_steps import call_on_copy, takes_targets
from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import (
    Arrange,
    Chain,
    Transform,
    global_rng,
)
from paddlekit.structures.boxes import affine
from paddlekit.structures.sample import IGNORE_LABEL, Sample

Info = list[tuple[str, tuple[int, int]]]


def label_map_of(label: np.ndarray | PathLike | None) -> np.ndarray | None:
    if label is None:
        return None
    ids = label if isinstance(label, np.ndarray) else read_mask_file(label).codes
    if ids.ndim != 2 or ids.min() < 0 or ids.max() > IGNORE_LABEL or (ids % 1).any():
        raise DataError("A label must be a (height, width) map of class ids from 0 to 255.")
    return ids.astype(np.uint8)


def _as_tuple(sample: Sample, im_info: Info | None) -> tuple[Any, ...]:
    info, (width, height), matrix = list(im_info or ()), sample.source_size, sample.from_source
    if np.allclose(matrix, np.diag(matrix.diagonal())):
        scaled = round(height * matrix[1, 1]), round(width * matrix[0, 0])
        if scaled != (height, width):
            info.append(("resize", (height, width)))
        if scaled != sample.image.shape[:2]:
            info.append(("padding", scaled))
    image, label = geometry.as_float(sample.image), sample.label_map
    return (image, info) if label is None else (image, info, np.ascontiguousarray(label))


def _matrix_of(info: Info | None, before: tuple[int, ...], after: tuple[int, ...]) -> np.ndarray:
    """Return the matrix of what a user's step lists in `im_info`, or NaN if the sizes disagree."""
    entries, matrix = [*(info or ()), ("end", after)], np.eye(3)
    if tuple(entries[0][1]) != before:
        return np.full((3, 3), np.nan)
    for (kind, old), (_, new) in itertools.pairwise(entries):
        matrix = affine(new[1] / old[1], new[0] / old[0]) @ matrix if kind == "resize" else matrix
    return matrix


class SegTransform(Transform):
    """A step that can also be called as in PaddleX."""

    def __call__(
        self, im: np.ndarray, im_info: Info | None = None, label: np.ndarray | None = None
    ) -> tuple[Any, ...]:
        sample = Sample.of(im.reshape(*im.shape[:2], -1), label_map=label_map_of(label))
        return _as_tuple(self.apply(sample, global_rng()), im_info)


class ArrangeSegmenter(Arrange, SegTransform):
    """Transposes HWC to CHW. 'train' adds the label, 'test' adds `im_info`, and 'eval' both."""

    def __init__(self, mode: str) -> None:
        super().__init__(mode)

    def __call__(
        self, im: np.ndarray, im_info: Info | None = None, label: np.ndarray | None = None
    ) -> tuple[Any, ...]:
        image = np.ascontiguousarray(im.transpose(2, 0, 1), np.float32)
        ids = None if label is None else label[None].astype(np.int64)
        modes = {"train": (image, ids), "eval": (image, im_info, ids), "test": (image, im_info)}
        return modes.get(self.mode, (image,))


class Compose(Chain):
    """Decode an image, as BGR if it has three channels, and run `transforms` on it in order.

    A step may also be your own function of a float32 HWC image. It returns an image, or takes
    and returns `(im, im_info, label)`.
    """

    to_rgb = False

    @staticmethod
    def read_img(img_path: ImageSource, input_channel: int = 3) -> np.ndarray:
        """Read an HWC image as a model does. With the default, a raster keeps all its bands."""
        return read_image(img_path, DecodeOptions(None if input_channel == 3 else input_channel))

    def __call__(
        self,
        im: ImageSource,
        im_info: Info | None = None,
        label: np.ndarray | PathLike | None = None,
    ) -> tuple[Any, ...]:
        return self.as_tuple(self.load(im, global_rng(), label_map=label_map_of(label)), im_info)

    def as_tuple(self, sample: Sample, im_info: Info | None = None) -> tuple[object, ...]:
        last, values = self.transforms[-1], _as_tuple(sample, im_info)
        if not isinstance(last, ArrangeSegmenter):
            return values
        label = sample.source_label_map if last.mode == "eval" else sample.label_map
        return last(values[0], values[1], label)

    def _call_users_step(self, step: Callable[..., object], sample: Sample) -> Sample:
        label = sample.label_map
        if takes_targets(step, "im_info"):
            image, rest = call_on_copy(step, sample, [], None if label is None else label.copy())
        else:
            image, rest = call_on_copy(step, sample)
        label = label_map_of(rest[1]) if len(rest) > 1 and rest[1] is not None else label
        if label is not None and label.shape != image.shape[:2]:
            raise UsageError(
                "A step that changes the image's size must do the same to the label. Take and "
                "return (im, im_info, label)."
            )
        matrix = _matrix_of(rest[0] if rest else None, sample.image.shape[:2], image.shape[:2])
        return replace(
            sample, image=image, label_map=label, from_source=matrix @ sample.from_source
        )
