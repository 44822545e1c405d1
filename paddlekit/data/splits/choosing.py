"""The splits that a run trains and is scored on, with nothing in val that would flatter it."""

from collections.abc import Sequence
from dataclasses import replace

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.splits.drafts import only_drafts_error, with_drafts_marked
from paddlekit.data.splits.leaks import without_leaks
from paddlekit.data.splits.memory import digests_of, unpacked
from paddlekit.data.splits.remembered import with_models_split
from paddlekit.data.splits.trained import trained_among
from paddlekit.runtime import logging
from paddlekit.runtime.checks import counted
from paddlekit.stored.card import ModelCard


def with_sound_splits(found: FolderData, parent: ModelCard | None = None) -> FolderData:
    """Takes drafts out of a folder's scored splits, and removes leaks between its splits.

    `parent` is the model that a run starts from.
    """
    found = with_drafts_marked(found)
    if found.drafts:
        logging.info(
            f"The labels of {counted(len(found.drafts), 'image')} are a model's drafts, so they "
            "are not used for val or test. Once they are checked, `paddlekit confirm` says so."
        )
        found = found.without(found.drafts, found.scored_splits)
    return _without_leaks_for(found, parent)


def _without_leaks_for(found: FolderData, parent: ModelCard | None) -> FolderData:
    if parent is None or not (parent.recipe or parent.trained_on):
        return without_leaks(found)
    learned = unpacked(parent.trained_on)
    if not learned or learned.issuperset(digests_of([image for image, _ in found.entries])):
        return found  # no other split would be known to be any better for this model
    return without_leaks(found, learned)


def with_val(found: FolderData, seed: int, parent: ModelCard | None = None) -> FolderData:
    """Draws val if there is none. The images keep the sides that they had for `parent`."""
    if parent is None or not (parent.recipe or parent.trained_on):
        drawn = found.with_val_split(seed)
    else:
        drawn = with_models_split(found, parent, seed)[0]
    if found.drafts and found.needs_val and "val" not in drawn.splits:
        raise only_drafts_error(found, "to spare for val")
    # What is drawn from one folder may have copies in the train split of another.
    return _without_leaks_for(drawn, parent) if found.unsplit else drawn


def without_trained_val(found: FolderData, cards: Sequence[ModelCard]) -> FolderData:
    """Takes the images that trained those models out of val, unless it has no others."""
    images = [image for image, _ in found.splits.get(found.scored_split, ())]
    trained = {images[number] for card in cards for number in trained_among(images, card)}
    if not trained or trained == set(images):
        return found
    logging.info(
        f"Left out of {found.scored_split}: {counted(len(trained), 'image')} that trained an "
        "earlier model of this run, or copies of those."
    )
    rest = found.without(trained, [found.scored_split])
    if not found.split_digest or found.parts:
        return rest
    # We drew them from the training images, and there they are still of use.
    returned = [entry for entry in found.splits[found.scored_split] if entry[0] in trained]
    return replace(rest, splits={**rest.splits, "train": [*rest.splits["train"], *returned]})
