"""Keeps defective images out of the memory bank, where one would hide every defect of its kind.

An image that stands out from the others is left out. The exception is a rarer variant of the part,
which differs all over and is shown by several images. A defect differs in one place.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from paddlekit.tasks.anomaly import memory_bank
from paddlekit.tasks.anomaly.memory_bank import ImagePatches

_ROUNDS = 3  # a defect may only stand out once another of its kind has gone
_LEAST_LEAD = 1.3  # over the usual distance. A smaller lead is chance
_LEAST_OF_A_VARIANT = 3
_WIDESPREAD = 0.75  # at this quantile of an image's distances, a quarter of its patches are farther

ImageDistance = Callable[[np.ndarray], float]
"""Gives an image's distance from those of its patches."""


class Screened(NamedTuple):
    bank: memory_bank.MemoryBank
    kept: np.ndarray
    """The positions of the images that the bank is made from."""
    distances: np.ndarray
    """Each of those images' distance from the bank, as if it were new."""


def fence(distances: np.ndarray) -> float:
    """The distance beyond which an image stands out: Tukey's outer fence."""
    low, usual, high = np.quantile(distances, [0.25, 0.5, 0.75])
    return float(max(high + 3 * (high - low), _LEAST_LEAD * usual, memory_bank.LEAST_LIMIT))


def _distances(
    images: ImagePatches, bank: memory_bank.MemoryBank, of_image: ImageDistance
) -> tuple[np.ndarray, float]:
    """Each image's distance, with a rare variant's taken from its own kind, and their fence."""
    distances, widespread = np.zeros((2, len(images)))
    for number, of_patches in enumerate(memory_bank.unseen_patch_distances(images, bank)):
        distances[number] = of_image(of_patches)
        widespread[number] = np.quantile(of_patches, _WIDESPREAD)
    limit = fence(distances)
    from_own_kind = {
        number: of_image(memory_bank.patch_distances(images[number], bank, bank.owners != number))
        for number in np.flatnonzero(
            (distances > limit) & (widespread > fence(widespread))
        ).tolist()
    }
    # The others of its kind must explain most of an image's distance.
    variant = {n: own for n, own in from_own_kind.items() if own <= max(limit, distances[n] / 2)}
    if len(variant) >= _LEAST_OF_A_VARIANT:
        distances[list(variant)] = np.minimum(list(variant.values()), limit)
    return distances, limit


def screened_bank(
    images: ImagePatches,
    size: int,
    rng: np.random.Generator,
    levels: int = 1,
    of_image: ImageDistance = memory_bank.image_distance,
) -> Screened:
    """A memory bank of at most `size` patches, from the images that don't stand out."""
    kept, rounds = np.arange(len(images)), 0
    while True:
        subset = [images[number] for number in kept.tolist()]
        bank = memory_bank.build_bank(subset, size, rng, levels)
        distances, limit = _distances(subset, bank, of_image)
        if rounds == _ROUNDS or (distances <= limit).all():
            return Screened(bank, kept, distances)
        kept, rounds = kept[distances <= limit], rounds + 1
