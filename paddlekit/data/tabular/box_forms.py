"""The ways to write a box as four numbers, and how well each agrees with the images' sizes."""

import enum
from collections.abc import Sequence

import numpy as np

_SLACK = 0.02  # of the image's side, by which a box may hang over and still fit
_LEAST_BOXES, _LEAST_MISFITS = 10, 0.2
_STRAYS = 0.01  # the share of boxes that may be wrong in any dataset


class Form(enum.Enum):
    CORNERS = "x1 y1 x2 y2"
    SIZES = "left top width height"
    CENTRES = "centre-x centre-y width height"

    def corners(self, numbers: np.ndarray) -> np.ndarray:
        first, second = numbers[..., :2], numbers[..., 2:]
        if self is Form.CORNERS:
            return numbers
        start = first - second / 2 if self is Form.CENTRES else first
        return np.concatenate([start, start + second], axis=-1)

    def fit(self, shares: np.ndarray) -> float:
        """Returns the share of boxes, given from 0 to 1, that lie inside when read in this form."""
        boxes = self.corners(shares)
        is_inside = ((boxes >= -_SLACK) & (boxes <= 1 + _SLACK)).all(axis=1)
        return float((is_inside & (boxes[:, 2:] >= boxes[:, :2]).all(axis=1)).mean())


def likely_forms(shares: np.ndarray, forms: Sequence[Form]) -> list[Form]:
    """Keeps those of `forms`, in their order, that fit about as well as the best."""
    fits = [form.fit(shares) for form in forms]
    return [form for form, fit in zip(forms, fits, strict=True) if fit >= max(fits) - _STRAYS]


def still_open(shares: np.ndarray, usual: Form, others: Sequence[Form]) -> Form | None:
    """Returns the first form that fits as well as the usual one, and that the boxes speak for.

    Many boxes have their second pair of numbers above their first only if those are corners.
    Otherwise a wrong form shifts every box by half its size, away from the images' middles.
    """
    if usual is Form.CORNERS:
        return None
    if Form.CORNERS in others and len(np.unique(shares, axis=0)) >= _LEAST_BOXES:
        return Form.CORNERS

    def off_centre(form: Form) -> float:
        return float(np.abs(form.corners(shares).reshape(-1, 2).mean(axis=0) - 0.5).sum())

    shifted = (form for form in others if form is not Form.CORNERS)
    return next((form for form in shifted if off_centre(form) < off_centre(usual)), None)


def rival_form(shares: np.ndarray, usual: Form) -> Form | None:
    """Finds a form in which every box fits its image, if many don't in the `usual` one."""
    if len(shares) < _LEAST_BOXES or usual.fit(shares) > 1 - _LEAST_MISFITS:
        return None
    if len(np.unique(shares, axis=0)) < _LEAST_BOXES:
        return None
    return next((form for form in Form if form.fit(shares) == 1), None)
