"""Puts an image with an alpha channel on a background, as a viewer does.

Every function here takes HWC pixels whose last channel is the alpha.
"""

import cv2
import numpy as np

from paddlekit.runtime import logging

_SIDE_SAMPLED = 256
_NEARLY_WHITE = 0.9  # of full scale, in every channel
_LOST_ON_WHITE = 0.99  # the share of what is visible that must be so light
_NEARLY_ALL, _MOST, _SOME = 0.9, 0.5, 0.05


def _opaque_level(alpha: np.ndarray) -> float:
    if alpha.dtype.kind == "u":
        return np.iinfo(alpha.dtype).max
    return 1 if alpha.max() <= 1 else 255


def is_mask(band: np.ndarray) -> bool:
    """Whether nearly all of a band is either clear or opaque, which measured data never is."""
    if band.dtype.kind != "u":
        return False
    return bool(((band == 0) | (band == _opaque_level(band))).mean() > _NEARLY_ALL)


def ends_in_alpha(image: np.ndarray) -> bool:
    """Guess whether the last channel of an array or TIFF is alpha, or data such as infrared."""
    band, colours = image[..., -1], image[..., :-1]
    clear, opaque = (band == 0).mean(), (band == _opaque_level(band)).mean()
    has_soft_edges = clear + opaque > _MOST and min(clear, opaque) > _SOME
    if clear + opaque > _NEARLY_ALL or has_soft_edges:
        return True
    # A signature or a shadow is often one colour throughout, and drawn in its alpha alone.
    return bool(clear and (colours == colours[0, 0]).all())


def is_padding(image: np.ndarray) -> bool:
    """Whether the fourth channel is all zeros, which screen grabbers leave as mere padding."""
    return not image[..., -1].any() and bool(image.any())


def needs_black(image: np.ndarray, is_premultiplied: bool = False) -> bool:
    """Whether all that is visible is white, so that a white background would leave it blank."""
    step = max(1, max(image.shape[:2]) // _SIDE_SAMPLED)
    # A sample settles it for most images. Thin white lines can fall between its pixels.
    for part in (image[::step, ::step], image):
        visible = part[part[..., -1] > 0]
        if len(visible):
            alpha = visible[:, -1].astype(np.float32)
            white = alpha if is_premultiplied else _opaque_level(visible[:, -1])
            is_light = visible[:, :-1].min(axis=1) >= _NEARLY_WHITE * white
            return bool(alpha[is_light].sum() >= _LOST_ON_WHITE * alpha.sum())
    return False


def composited(
    image: np.ndarray, on_black: bool | None = None, is_premultiplied: bool = False
) -> np.ndarray:
    """Put an image on white, or on black if it `needs_black`, and drop its alpha.

    The parts of a large image pass the `on_black` that was found for the whole.
    """
    image = np.ascontiguousarray(image)
    alpha = cv2.extractChannel(image, image.shape[2] - 1)
    colours = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR) if image.shape[2] == 4 else image[..., 0]
    if alpha.min() < (full := _opaque_level(alpha)):
        logging.info_once("Transparent images are put on white, and all-white drawings on black.")
        on_black = needs_black(image, is_premultiplied) if on_black is None else on_black
        alpha = cv2.merge([alpha] * (image.shape[2] - 1))
        if not is_premultiplied:
            colours = cv2.multiply(colours, alpha, scale=1 / full)
        if not on_black:
            colours = cv2.add(colours, full - alpha)
    return colours.reshape(*image.shape[:2], -1)


def without_fourth_channel(image: np.ndarray) -> np.ndarray:
    """Drop an array's fourth channel, after compositing if that channel looks like alpha."""
    if ends_in_alpha(image) and not is_padding(image):
        return composited(image)
    return image[..., :3]
