"""Generated inputs, on which runners are compared and timed."""

import functools

import cv2
import numpy as np

from paddlekit.inference.pipeline import Pipeline
from paddlekit.preprocessing.geometry import by_bands

_USUAL_SIDE, _USUAL_PHOTO = 224, (1024, 768)
_SIZE_CHANGE = (37, 18)  # one odd side, and not a square


def texture(rng: np.random.Generator, width: int, height: int, channels: int) -> np.ndarray:
    """Noise at several scales, 0 to 255. White noise alone would average out in a network."""
    enlarge = functools.partial(cv2.resize, dsize=(width, height))
    layers = [
        by_bands(rng.random((side, side, channels), np.float32), enlarge) for side in (2, 6, 24, 96)
    ]
    return (np.mean(layers, axis=0).reshape(height, width, channels) * 510 - 127).clip(0, 255)


def usual_size(reference: Pipeline) -> tuple[int, int]:
    """The (width, height) that the model's transforms make of a photo, or of one of its tiles."""
    card = reference.card
    if not reference.has_transforms:
        width, height = card.fixed_input_shape or (_USUAL_SIDE, _USUAL_SIDE)
        return width, height
    side = card.recipe.get("tile")
    photo = (side, side) if side else _USUAL_PHOTO
    size = input_size(reference, photo)
    takes_any_size = reference.decoder.gives_maps and size == photo
    return (_USUAL_SIDE,) * 2 if takes_any_size and not card.fixed_input_shape else size


def input_size(reference: Pipeline, size: tuple[int, int]) -> tuple[int, int]:
    """The (width, height) that the model's transforms make of that size."""
    chain, shape = reference.arranged(None, "test"), (*size[::-1], reference.card.input_channel)
    chain.pixels = None
    return chain.load(np.full(shape, 128, np.float32), np.random.default_rng(0)).size


def other_size(size: tuple[int, int]) -> tuple[int, int]:
    return size[0] + _SIZE_CHANGE[0], size[1] + _SIZE_CHANGE[1]


def probe_batch(count: int, size: tuple[int, int], channels: int) -> np.ndarray:
    rng = np.random.default_rng([count, *size])
    images = np.stack([texture(rng, *size, channels) for _ in range(count)])
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2) / 64 - 2, np.float32)
