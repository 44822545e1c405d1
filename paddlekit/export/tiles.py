"""The tiles that an export is asked to remember, and the windows that calibrate one in int8."""

from dataclasses import replace

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.loading.windows import WindowSampling
from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.pipeline import Query, Tile
from paddlekit.inference.scales import WHOLE_IMAGES
from paddlekit.preprocessing.base import Chain
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import stack_images

_WINDOWS_OF_A_PHOTO = 4
_TILE_KEYS = "tile", "tile_overlap", "tile_overview", WHOLE_IMAGES


def with_tile(decoder: Decoder, tile: Tile) -> ModelCard:
    """The card of a model that, asked for nothing, predicts as this one does with that `tile`."""
    card, own = decoder.card, decoder.card.recipe.get("tile")
    if Query(tile=tile).tile == "model" or (own and tile == own):
        return card
    if tile is None and card.windows:
        raise UsageError(
            f"This model has learned from tiles of {own}, and would find nothing in a shrunken "
            "photo. Leave out tile=None (--tile 0)."
        )
    if not graph_for(decoder).finds_scale:
        if tile is None:
            return card
        raise UsageError(
            "An export can be given tiles only for objects and label maps, not for a "
            f"{card.model_type}. Leave out tile (--tile)."
        )
    recipe = {key: value for key, value in card.recipe.items() if key not in _TILE_KEYS}
    return replace(card, recipe=recipe | ({"tile": tile} if tile else {WHOLE_IMAGES: True}))


def photos_to_calibrate(card: ModelCard, count: int) -> int:
    """How many photos give that many inputs. A large one is slow to decode, and gives several."""
    return -(-count // _WINDOWS_OF_A_PHOTO) if card.recipe.get("tile") else count


def calibration_inputs(
    card: ModelCard, dataset: Dataset, chosen: list[int], count: int, chain: Chain
) -> list[np.ndarray]:
    """What the network sees of the `chosen` images: each of them, or `count` of their windows.

    Most windows lie on a label, since rare objects give the values that the ranges must hold.
    """
    if side := card.recipe.get("tile"):
        own, every_class = card.windows, np.ones(card.num_classes).tolist()
        overview = (side, own.overlap) if own and own.overview else None
        sampling = WindowSampling(side, every_class, pads=own is not None, overview=overview)
        dataset, chosen = dataset.in_windows(sampling), np.resize(chosen, count).tolist()
    rng = np.random.default_rng(0)
    return [stack_images([dataset.load(index, chain, rng)]) for index in chosen]
