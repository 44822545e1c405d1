"""Scores an export away from the machine that knows its training images, or says why it can't."""

import dataclasses

from paddlekit import tasks
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.splits.memory import digests_of, packed
from paddlekit.errors import DataError
from paddlekit.runtime import logging
from paddlekit.stored.card import ModelCard


def with_stand_in_record(card: ModelCard, found: FolderData, split: str) -> ModelCard:
    """A card by which `split` can be scored without the images that may have trained the model.

    A model that trained on a dataset's own train split is taken to have learned this folder's.
    Where training drew the split, or the folder states none, nothing tells the images apart. Only
    the user can then say that all of them are new, by asking for 'all'.
    """
    if not card.has_lost_image_record:
        return card
    train = [image for image, _ in found.splits.get("train", ())]
    if not train:
        return card
    if card.val_split == "given" and _states_its_train_split(found, card):
        logging.info(f"The train split of {found.root} is taken to have trained this export.")
        return dataclasses.replace(card, trained_on=packed(digests_of(train)))
    # Training draws val from the train split alone, so it never touched a test split beside that.
    if split == "all" or (split == "test" and found.needs_val):
        return card
    raise DataError(
        "An export does not say which images trained it, and this one's record of them is on the "
        f"machine that made it. So {found.root} may hold some, which would flatter it. Score it "
        "there, or score its checkpoint. If all of these images are new to it, pass --split all "
        "(`split='all'` in Python)."
    )


def _states_its_train_split(found: FolderData, card: ModelCard) -> bool:
    """An anomaly dataset's good images count as its train split, whatever it calls them."""
    if not found.is_split:
        return False
    train = {image for image, _ in found.splits["train"]}
    scored = tasks.of_card(card).data.entries_to_score(found, card) or ()
    return not any(image in train for image, _ in scored)
