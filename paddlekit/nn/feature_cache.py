"""Keeps what frozen layers gave for an input, so that they run once for each image and view.

An entry's key is a hash of the network's input itself, after every transform, so no change of
file or transform can meet a stale entry. The engine says when the frozen weights have changed.
"""

import contextlib
import contextvars
import functools
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import paddle
import xxhash
from paddle import nn

from paddlekit.io import workspaces
from paddlekit.nn.cpu import fusing, onednn, precision
from paddlekit.runtime import logging
from paddlekit.structures.sample import Sample, Scene

MEMORY_BOUND, DISK_BOUND = 2**30, 32 * 2**30
_LARGEST_EXACT = 2**14  # values; a larger tensor is kept as float16

Features = list[paddle.Tensor]
Compute = Callable[[paddle.Tensor], Features]
_Files = tuple[Path, ...]  # one for each array of an entry


class FeatureCache:
    """Entries go to memory, then to a temporary folder, and past both bounds are computed anew.

    Each image is computed alone and rounded alike, kept or not. A step's result therefore
    depends neither on the bounds nor on the steps before it, and resuming stays exact.
    """

    def __init__(self, memory_bound: int = MEMORY_BOUND, disk_bound: int = DISK_BOUND) -> None:
        self.computed = self.reused = 0
        self.seconds = self.seconds_for_kept = 0.0  # spent on computing all, and those kept
        self._bounds = memory_bound, disk_bound
        self._cleanup = contextlib.ExitStack()
        self._weights: object = None
        self.clear()

    def clear(self) -> None:
        self._cleanup.close()
        self._packed: fusing.PackedWeights = {}
        self._entries: dict[str, list[np.ndarray] | _Files] = {}
        self._folder: Path | None = None
        self._memory_left, self._disk_left = self._bounds

    def hold_for(self, weights: object) -> None:
        """`weights` stands for the frozen ones. Entries that others gave are dropped."""
        if weights != self._weights:
            self.clear()
        self._weights = weights

    def features(self, owner: object, compute: Compute, images: paddle.Tensor) -> Features:
        pixels = onednn.view(images := onednn.dense(images)).reshape(images.shape)
        found = [self._of_image(owner, compute, image) for image in pixels]
        return [_as_batch(part) for part in zip(*found, strict=True)]

    def under_crops(
        self, owner: object, compute: Compute, scenes: Sequence[Scene], stride: int, size: list[int]
    ) -> paddle.Tensor:
        """Cuts `size` rows and columns out of the NHWC map that `compute` gives for each scene."""
        parts = []
        for scene in scenes:
            (whole,) = self._entry(owner, compute, scene.key, functools.partial(_planes, scene))
            left, top = (place // stride for place in scene.corner)
            part = whole[:, top : top + size[0], left : left + size[1]]
            lacking = np.subtract(size, part.shape[1:3])
            parts.append(np.pad(part, np.c_[[0] * 4, [0, *lacking, 0]]) if lacking.any() else part)
        return _as_batch(parts)

    def _of_image(self, owner: object, compute: Compute, image: np.ndarray) -> list[np.ndarray]:
        name = f"{xxhash.xxh3_128_hexdigest(image.data)}-{image.shape[-2]}"
        return self._entry(owner, compute, name, lambda: image)

    def _entry(
        self, owner: object, compute: Compute, name: str, image: Callable[[], np.ndarray]
    ) -> list[np.ndarray]:
        key = f"{name}-{id(owner)}-{precision.activations().name}"
        entry = self._entries.get(key)
        if isinstance(entry, tuple):
            entry = _read(entry)
        if entry is not None:
            self.reused += 1
            return entry
        start = time.monotonic()
        with using(None), paddle.no_grad(), fusing.constant_weights(self._packed):
            tensors = compute(paddle.to_tensor(image()[None]))
        arrays = [_compact(tensor.numpy()) for tensor in tensors]
        self.computed += 1
        self._keep(key, arrays)
        self.seconds += (spent := time.monotonic() - start)
        self.seconds_for_kept += spent if key in self._entries else 0
        return arrays

    def _keep(self, key: str, arrays: list[np.ndarray]) -> None:
        size = sum(array.nbytes for array in arrays)
        if size <= self._memory_left:
            self._entries[key] = arrays
            self._memory_left -= size
        elif self._disk_left:
            try:
                self._entries[key] = self._write(key, arrays, size)
            except OSError as error:
                self._disk_left = 0
                logging.warning(
                    f"No more features can be kept on disk ({error}), so the others are computed "
                    "in every epoch. That is slower, and gives the same model."
                )

    def _write(self, key: str, arrays: list[np.ndarray], size: int) -> _Files:
        if self._folder is None:
            self._folder = self._cleanup.enter_context(workspaces.scratch())
            self._disk_left = min(self._disk_left, shutil.disk_usage(self._folder).free // 2)
        if size > self._disk_left:
            raise OSError(f"{self._folder} has reached its bound")
        paths = tuple(self._folder / f"{key}-{number}.npy" for number in range(len(arrays)))
        for path, array in zip(paths, arrays, strict=True):
            np.save(path, array)
        self._disk_left -= size
        return paths


def _planes(scene: Scene) -> np.ndarray:
    return np.ascontiguousarray(scene.pixels().transpose(2, 0, 1), np.float32)


def _compact(array: np.ndarray) -> np.ndarray:
    """A bfloat16 tensor comes as uint16, and is compact already."""
    is_large = array.dtype == np.float32 and array.size > _LARGEST_EXACT
    fits = is_large and np.abs(array).max() < np.finfo(np.float16).max
    return array.astype(np.float16) if fits else array


def _as_batch(arrays: Sequence[np.ndarray]) -> paddle.Tensor:
    dtype = paddle.bfloat16 if arrays[0].dtype == np.uint16 else paddle.float32
    batch = onednn.empty([len(arrays), *arrays[0].shape[1:]], dtype)
    np.concatenate(arrays, out=onednn.view(batch).reshape(batch.shape))
    return batch


def _read(paths: _Files) -> list[np.ndarray] | None:
    """The files are mapped, so that a crop reads only its own part.

    It gives None if the system has cleared its temporary folder during a long run.
    """
    with contextlib.suppress(FileNotFoundError):
        return [np.load(path, mmap_mode="r") for path in paths]
    return None


_active: contextvars.ContextVar[FeatureCache | None] = contextvars.ContextVar("cache", default=None)


@contextlib.contextmanager
def using(cache: FeatureCache | None) -> Iterator[None]:
    token = _active.set(cache)
    try:
        yield
    finally:
        _active.reset(token)


_scenes: contextvars.ContextVar[Sequence[Scene]] = contextvars.ContextVar("scenes", default=())


@contextlib.contextmanager
def with_scenes_of(samples: Sequence[Sample]) -> Iterator[None]:
    """Tell the layers where the images of the next batch were cut from, if they are crops."""
    token = _scenes.set([sample.scene for sample in samples if sample.scene])
    try:
        yield
    finally:
        _scenes.reset(token)


def has_scenes() -> bool:
    return bool(_scenes.get())


def under_crops(owner: nn.Layer, compute: Compute, stride: int, size: list[int]) -> paddle.Tensor:
    """Like `cached`, but for the batch's scenes. It gives the part of each that its crop covers."""
    cache = _active.get()
    assert cache is not None
    return cache.under_crops(owner, compute, _scenes.get(), stride, size)


def is_on() -> bool:
    return _active.get() is not None


def is_frozen(layer: nn.Layer) -> bool:
    """BatchNorm must keep its statistics too, or its output depends on the rest of the batch."""
    norms = [own for own in layer.sublayers(include_self=True) if isinstance(own, nn.BatchNorm2D)]
    has_fixed_statistics = all(norm._use_global_stats for norm in norms)
    return has_fixed_statistics and all(parameter.stop_gradient for parameter in layer.parameters())


def cached(owner: nn.Layer, compute: Compute, images: paddle.Tensor) -> Features:
    """`compute(images)`, which may run only frozen layers, and nothing random.

    Those layers must be among what some layer's method `frozen_parts` gives.
    """
    cache = _active.get()
    return compute(images) if cache is None else cache.features(owner, compute, images)
