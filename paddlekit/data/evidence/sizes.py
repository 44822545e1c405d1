"""Where shapes lie on an image whose size is not the one that its label file states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.runtime.names import Resizing

Size = tuple[int, int]

_ROUNDING = 1.5  # pixels, by which a resized side may miss its exact length
_SHAPE_LEEWAY = 0.01
_OVERHANG = 1.05  # of a side, up to which a box still counts as inside
_CLEAR_SHARE = 0.1
_FEW_BOXES, _MANY_BOXES = 5, 30
_CORNER, _NEAR_THE_EDGE = 0.6, 0.85  # as shares of a side


def have_one_shape(first: Size, second: Size) -> bool:
    """Tells whether two sizes have one aspect ratio, allowing for rounded sides."""
    (width, height), (large_width, large_height) = sorted((first, second), key=sum)
    misses = abs(large_height * width / large_width - height)
    misses = min(misses, abs(large_width * height / large_height - width))
    return misses <= max(_ROUNDING, _SHAPE_LEEWAY * min(width, height))


def frame_of(stated: Size, size: Size, orientation: int) -> Size:
    """Returns the size as labelled, which lacks the EXIF quarter turn if that fits better."""
    is_turned = orientation > 4 and have_one_shape(stated, size[::-1])
    is_turned = is_turned and (stated == size[::-1] or not have_one_shape(stated, size))
    return size[::-1] if is_turned else size


class Misfit(NamedTuple):
    stated: Size
    real: Size
    boxes: Sequence[Sequence[float]]

    def scale_and_shift(self, resizing: Resizing) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scale and shift that take a point from the stated size to the real one."""
        if resizing == "no":
            return np.ones(2), np.zeros(2)
        scale = np.divide(self.real, self.stated)
        if resizing != "stretched":
            scale[:] = scale.min() if resizing == "padded" else scale.max()
        return scale, (self.real - scale * self.stated) / 2


def resizing_of(context: ReadContext, misfits: Sequence[Misfit]) -> Resizing | None:
    """Says how the images were resized after labelling, or None if the boxes don't show it.

    It is 'no' where the boxes fit the images as they are, and only the stated sizes are wrong.
    """
    return context.resized or _shown_resizing(misfits) or context.resized_if_unclear


def _shown_resizing(misfits: Sequence[Misfit]) -> Resizing | None:
    rows = {(*box[2:], *one.stated, *one.real) for one in misfits for box in one.boxes}
    far_corners, stated, real = np.reshape(list(rows), (-1, 3, 2)).transpose(1, 0, 2)
    in_stated, in_real = far_corners / stated, far_corners / real
    fit_stated, fit_real = (
        (shares <= _OVERHANG).all(axis=1).mean() for shares in (in_stated, in_real)
    )
    if fit_real - fit_stated > _CLEAR_SHARE:
        return "no"
    # Boxes that were scaled down with their images crowd into a corner of the stated frame.
    if fit_real == 1 and len(rows) >= _FEW_BOXES and (in_stated.max(axis=0) < _CORNER).any():
        is_smaller = (np.median(real / stated, axis=0) < _CORNER).any()
        if is_smaller:
            fill_images = (in_real.max(axis=0) > _NEAR_THE_EDGE).all()
            return "no" if fill_images and len(rows) >= _MANY_BOXES else None
    # An image of another shape may have been stretched, padded or cropped.
    return "stretched" if all(have_one_shape(one.stated, one.real) for one in misfits) else None
