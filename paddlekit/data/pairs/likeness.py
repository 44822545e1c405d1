"""Measures whether images that pair up by name show the same scene."""

import itertools
from typing import NamedTuple

import numpy as np

from paddlekit.data.files import roles
from paddlekit.data.formats.class_folders.doubts import outline_of
from paddlekit.data.pairs.names import Pairing

_ALIKE, _MORE_ALIKE = 0.3, 0.15  # correlations of the images' edges


class Likeness(NamedTuple):
    """How alike the halves of a pair are, and how alike those of different pairs."""

    within: float
    between: float

    @classmethod
    def of(cls, pairing: Pairing) -> "Likeness":
        some = [list(map(outline_of, pair)) for pair in roles.sample(pairing.pairs, 9)]
        within = [first @ second for first, second in some]
        between = [first @ second for (first, _), (_, second) in itertools.pairwise(some)]
        return cls(float(np.median(within)), float(np.median(between or within)))

    @property
    def is_alike(self) -> bool:
        return self.within > _ALIKE

    @property
    def shows_pairs(self) -> bool:
        """Parts of one kind are all alike, which does not make any two of them a pair."""
        return self.is_alike and self.within > self.between + _MORE_ALIKE
