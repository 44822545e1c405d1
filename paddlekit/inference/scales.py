"""The tiles in which a large image would look to a model as its training images did."""

import functools
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from paddlekit.runtime import logging
from paddlekit.stored.card import ModelCard, TrainingData

LEAST_TILE, MARGINS_IN_A_TILE = 32, 8
WHOLE_IMAGES = "whole_images"
"""A key of the card's `recipe`, for an export that was asked never to try tiles."""
FAR_LARGER = 1.5  # up to this factor, models find things at another scale nearly as well
STRIP = 2.0  # an image that is this much more oblong than the training images
GOLDEN_STEP, GOLDEN_TURN = 648_055, 2**20  # in the golden ratio, whose multiples never bunch

_USUAL_IMAGES = 0.98


def training_record(
    sizes: Sequence[tuple[int, int]], overlapping_classes: Sequence[list[int]] = ()
) -> dict[str, object]:
    """A card's `training_data`, from each training image's width and height."""
    short, long = np.sort(sizes).T
    longest = np.quantile(long, _USUAL_IMAGES, method="higher")
    sides = int(np.median(long)), int(np.median(short)), int(longest)
    return asdict(TrainingData(*sides, list(overlapping_classes)))


def resizes_images(card: ModelCard) -> bool:
    """Whether its transforms bring every image to one size, and so change a large one's scale."""
    return any("Resize" in name for entry in card.transforms or () for name in entry)


def usual_images(card: ModelCard) -> TrainingData | None:
    """The training images' sizes, if they are known and a larger image would be shrunk to them."""
    side = card.recipe.get("source_side")
    learned = card.learned_from or (TrainingData(side, side, side) if side else None)
    return learned if resizes_images(card) and not card.recipe.get(WHOLE_IMAGES) else None


def spread_order(count: int) -> np.ndarray:
    """An order in which the first few of that many windows lie all over the image."""
    return np.argsort(np.arange(1, count + 1) * GOLDEN_STEP % GOLDEN_TURN, kind="stable")


def windows_to_try(card: ModelCard, size: tuple[int, int]) -> list[tuple[int, int]]:
    """Their widths and heights, the largest first. There are none for an image of a usual size.

    A window of the training images' size suits a larger scene from the same camera. A strip may
    also have more pixels, and then a window as high as the strip suits it.
    """
    learned = usual_images(card)
    if not learned or max(size) < FAR_LARGER * learned.longest_side:
        return []
    window = np.array([learned.long_side, learned.short_side])[:: 1 if size[0] >= size[1] else -1]
    across = min(size) / learned.short_side
    is_strip = across >= FAR_LARGER and max(size) >= STRIP * across * learned.long_side
    windows = np.rint([window * across, window] if is_strip else [window]).clip(LEAST_TILE)
    return [(int(width), int(height)) for width, height in windows]


@functools.lru_cache(maxsize=64)  # so that a video's frames don't each say it
def announce_tiles(size: tuple[int, int], window: tuple[int, int]) -> None:
    logging.info(
        "An image of {}x{} is predicted in tiles of {}x{}, which show it at the scale that the "
        "model learned. --tile 0 (`tile=None` in Python) takes images whole.".format(*size, *window)
    )
