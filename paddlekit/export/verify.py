"""Runs an export beside the network that it came from."""

import functools
from collections.abc import Iterator

import cv2
import numpy as np

from paddlekit.core.card import ModelCard
from paddlekit.errors import ExportError
from paddlekit.inference.pipeline import Pipeline, Runner
from paddlekit.inference.tasks import task_for
from paddlekit.transforms.geometry import by_bands
from paddlekit.transforms.registry import USERS_STEP

_USUAL_SIDE = 224
_SIZE_CHANGE = (37, 18)  # one odd side, and not a square


def _texture(rng: np.random.Generator, width: int, height: int, channels: int) -> np.ndarray:
    """Noise at several scales, 0 to 255. White noise alone would average out in a network."""
    enlarge = functools.partial(cv2.resize, dsize=(width, height))
    layers = [
        by_bands(rng.random((side, side, channels), np.float32), enlarge) for side in (2, 6, 24, 96)
    ]
    return (np.mean(layers, axis=0).reshape(height, width, channels) * 510 - 127).clip(0, 255)


def usual_size(reference: Pipeline) -> tuple[int, int]:
    """The (width, height) that the model's transforms make of a photo."""
    card = reference.card
    storable = card.transforms and not any(USERS_STEP in entry for entry in card.transforms)
    if reference.default_transforms is None and not storable:
        width, height = card.fixed_input_shape or (_USUAL_SIDE, _USUAL_SIDE)
        return width, height
    rng = np.random.default_rng(0)
    photo = _texture(rng, 1024, 768, card.input_channel)
    chain = reference.arranged(None, "test")
    chain.pixels = None
    width, height = chain.load(photo, rng).size
    takes_any_size = card.model_type == "segmenter" and (width, height) == photo.shape[1::-1]
    return (_USUAL_SIDE,) * 2 if takes_any_size and not card.fixed_input_shape else (width, height)


def other_size(size: tuple[int, int]) -> tuple[int, int]:
    return size[0] + _SIZE_CHANGE[0], size[1] + _SIZE_CHANGE[1]


def probe_batch(count: int, size: tuple[int, int], channels: int) -> np.ndarray:
    rng = np.random.default_rng([count, *size])
    images = np.stack([_texture(rng, *size, channels) for _ in range(count)])
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2) / 64 - 2, np.float32)


def _probe_batches(card: ModelCard, size: tuple[int, int]) -> Iterator[np.ndarray]:
    # The first size comes again at the end: some faults show only after the size has changed.
    second = size if card.fixed_input_shape else other_size(size)
    for count, batch_size in ((1, size), (2, second), (3, size)):
        yield probe_batch(1 if card.has_regions else count, batch_size, card.input_channel)


def verify(card: ModelCard, size: tuple[int, int], reference: Runner, exported: Runner) -> None:
    """Raise ExportError unless both give the same outputs."""
    task = task_for(card)
    for images in _probe_batches(card, size):
        expected = reference(images)
        if not all(np.isfinite(output).all() for output in expected):
            raise ExportError("The network itself gives NaN, so nothing was exported. Retrain it.")
        try:
            actual = exported(images)
        except Exception as error:
            raise ExportError(
                f"The export fails on an input of shape {images.shape}, so nothing was written. "
                f"If the network takes one size only, set fixed_input_shape. The error: {error}"
            ) from error
        wanted, got = ([array.shape for array in outputs] for outputs in (expected, actual))
        fixed = 2 if card.has_regions else 0  # the number of candidates may differ
        is_alike = [shape[fixed:] for shape in got] == [shape[fixed:] for shape in wanted]
        difference = task.mismatch(expected, actual) if is_alike else f"{got} instead of {wanted}"
        if difference:
            raise ExportError(
                f"On an input of shape {images.shape} the export gives {difference}, so nothing "
                "was written. A layer does not convert correctly; try the other export format."
            )
