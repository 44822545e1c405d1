"""Generated inputs, on which runners are compared and timed."""

import functools

import cv2
import numpy as np

from paddlekit.inference.pipeline import Pipeline
from paddlekit.preprocessing.geometry import by_bands

_USUAL_SIDE = 224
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
    rng = np.random.default_rng(0)
    side = card.recipe.get("tile")
    photo = texture(rng, side or 1024, side or 768, card.input_channel)
    chain = reference.arranged(None, "test")
    chain.pixels = None
    width, height = chain.load(photo, rng).size
    takes_any_size = reference.decoder.gives_maps and (width, height) == photo.shape[1::-1]
    is_free = takes_any_size and not card.fixed_input_shape and not side
    return (_USUAL_SIDE,) * 2 if is_free else (width, height)


def other_size(size: tuple[int, int]) -> tuple[int, int]:
    return size[0] + _SIZE_CHANGE[0], size[1] + _SIZE_CHANGE[1]


def probe_batch(count: int, size: tuple[int, int], channels: int) -> np.ndarray:
    rng = np.random.default_rng([count, *size])
    images = np.stack([texture(rng, *size, channels) for _ in range(count)])
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2) / 64 - 2, np.float32)
