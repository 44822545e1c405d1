"""The type and range of the pixels that a model was trained on."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from paddlekit.errors import DataError

_LEEWAY = 4  # how far past the training range the values of another type may go
_LIKE_8_BITS = (64, 256)


class Pixels(NamedTuple):
    type: str
    low: float
    high: float

    @classmethod
    def of(cls, image: np.ndarray) -> "Pixels":
        if image.dtype == np.uint8:
            return cls("uint8", 0, 255)
        return cls(image.dtype.name, image.min().item(), image.max().item())

    @classmethod
    def spanning(cls, parts: Iterable["Pixels"]) -> "Pixels":
        types, lows, highs = zip(*parts, strict=True)
        return cls(np.result_type(*set(types)).name, min(lows), max(highs))

    def check(self, other: "Pixels", name: str) -> None:
        """Refuse pixels on another scale, which would give wrong results with no error."""
        if other.type == self.type:
            return
        if other.type == "uint8":
            fits = _LIKE_8_BITS[0] <= self.high <= _LIKE_8_BITS[1]
        else:
            fits = other.high <= _LEEWAY * max(self.high, 1)
        if not fits:
            raise DataError(
                f"{name} has {other.type} pixels up to {other.high:g}, but the training images "
                f"have {self.type} pixels from {self.low:g} to {self.high:g}. Give it on that "
                "scale."
            )
