"""Makes a dataset from `datasets.load` again for a model: with its transforms and split."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.remembered import split_seed, with_models_split
from paddlekit.preprocessing.base import Chain, Step
from paddlekit.runtime import logging
from paddlekit.stored.card import ModelCard


@dataclass(frozen=True, kw_only=True)
class Origin:
    """How a dataset was made. Its steps and files are kept, to notice a user's later changes."""

    found: FolderData  # before any split was drawn
    split: str
    seed: int | None  # None unless this split was drawn
    build: Callable[..., Dataset]  # a task's `dataset`
    stand_in_steps: list[Step] | None  # None if the user gave transforms
    file_list: list[list[object]]


def origin_of(dataset: object) -> Origin | None:
    origin = getattr(dataset, "origin", None)
    return origin if isinstance(origin, Origin) else None


def lacks_transforms(dataset: Dataset) -> bool:
    origin = origin_of(dataset)
    return origin is not None and origin.stand_in_steps == dataset.transforms.transforms


def drawn_with(dataset: Dataset | None) -> int | None:
    """Returns the seed of a dataset's drawn split, unless its files were changed since."""
    origin = origin_of(dataset)
    return origin.seed if dataset and origin and origin.file_list == dataset.file_list else None


def remade(
    dataset: Dataset, card: ModelCard, transforms: Chain | None, *, keeps_images: bool = False
) -> Dataset:
    """Makes `dataset` again for the model of `card`. Any `transforms` replace its own."""
    if (origin := origin_of(dataset)) is None:
        return dataset
    made, chain = copy.copy(dataset), transforms or dataset.transforms
    made.origin, made.transforms = None, chain
    if origin.file_list != dataset.file_list:
        return made
    own = origin.found if origin.seed is None else origin.found.with_val_split(origin.seed)
    found = own
    if origin.seed is not None and not keeps_images:
        found = _with_models_split(origin.found, origin.seed, card) or own
    entries, earlier = (f.splits.get(origin.split, f.entries) for f in (found, own))
    is_redrawn = [image for image, _ in entries] != [image for image, _ in earlier]
    if is_redrawn:
        logging.info(f"Using the model's own {origin.split} split, of {len(entries)} images.")
    if is_redrawn or chain.upright != dataset.transforms.upright:
        made = origin.build(found, entries, chain, split=origin.split)
        made.load_like(dataset)
    return made


def _with_models_split(found: FolderData, seed: int, card: ModelCard) -> FolderData | None:
    seed = split_seed(card) if card.recipe.get("split_digest") else seed
    drawn = with_models_split(found, card, seed)[0]
    return drawn if "val" in drawn.splits else None
