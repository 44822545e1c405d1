"""The type and range of the pixels that a model was trained on."""

from typing import NamedTuple


class Pixels(NamedTuple):
    type: str
    low: float
    high: float
    white: float | None = None
    """The value that stands for white in the training images of over 8 bits, if that is clear."""
    dimmest: float | None = None
    """The highest value in the darkest training image, for a model of over 8 bits."""


EIGHT_BITS = Pixels("uint8", 0, 255)
