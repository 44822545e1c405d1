"""Draws a folder's val split again as a model had it, however the folder has grown since."""

import collections

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.splits.memory import digests_of, packed, unpacked
from paddlekit.data.splits.released import has_same_images, sides_by_rank
from paddlekit.errors import DataError
from paddlekit.runtime import logging
from paddlekit.stored.card import ModelCard


def split_seed(card: ModelCard) -> int:
    return card.recipe.get("split_seed", 0)


def held_out_record(found: FolderData) -> str | None:
    """Returns the digests of a drawn val split, as a recipe stores them."""
    is_drawn = found.split_digest is not None
    return packed(digests_of([image for image, _ in found.splits["val"]])) if is_drawn else None


def with_models_split(found: FolderData, card: ModelCard, seed: int) -> tuple[FolderData, bool]:
    """Returns `found` with a val split, and False if the model is known to have had another."""
    if not found.needs_val:
        return found.with_val_split(seed), True  # which draws nothing
    digest = card.recipe.get("split_digest")
    if card.trained_on and (card.recipe.get("held_out") or not digest):
        held_out = unpacked(card.recipe.get("held_out"))
        sides = _sides_by_bytes(found, held_out, unpacked(card.trained_on))
        # Of several folders, some may have a val split of their own.
        held_out = held_out.difference(digests_of([i for i, _ in found.splits.get("val", ())]))
        # Another folder may hold a few of the model's val images, or those and no trained one.
        is_its_own = 2 * sum(sides.values()) > len(held_out) and not all(sides.values())
        return found.with_val_split(seed, sides), is_its_own
    if digest and seed != split_seed(card):
        return found.with_val_split(seed), False
    if digest:
        # Ranks shift little when a few images come or go, so this is the nearest split even then.
        drawn = found.with_val_split(seed, sides_by_rank(found, seed))
        return drawn, has_same_images(found, seed, digest)
    records_nothing = not (card.recipe or card.trained_on or card.val_split)
    if card.format_version and card.completed_epochs and records_nothing:
        logging.warning_once(
            "This model does not record its images, so val is drawn as `datasets.load` drew it "
            "when the model was saved. If the folder has changed, val may hold trained ones."
        )
        return found.with_val_split(seed, sides_by_rank(found, seed)), True
    return found.with_val_split(seed), False


def refuse_lost_split(found: FolderData, card: ModelCard) -> None:
    """Stops a resumed run whose stored digest of file names no longer fits the folder."""
    digest = card.recipe.get("split_digest")
    is_by_rank = not card.trained_on and found.needs_val
    if digest and is_by_rank and not has_same_images(found, split_seed(card), digest):
        raise DataError(
            f"{found.root} has changed, and this run does not record which images it held out. "
            "Restore the folder, or put images that the run has not seen into a val split."
        )


def _sides_by_bytes(found: FolderData, held: set[bytes], trained: set[bytes]) -> dict[int, bool]:
    digests = digests_of([image for image, _ in found.splits["train"]])
    counts = collections.Counter(digests)
    # An image is in both if an earlier model trained on it, or if it has a copy in train.
    return {
        number: digest in held and not (digest in trained and counts[digest] > 1)
        for number, digest in enumerate(digests)
        if digest in held or digest in trained
    }
