"""The images that a score covers: none that trained the model, and none with drafted labels."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Collection, Sequence
from pathlib import Path

from paddlekit import tasks
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.drafts import only_drafts_error, with_drafts_marked
from paddlekit.data.splits.memory import digests_of, packed, unpacked
from paddlekit.data.splits.origin import Origin
from paddlekit.data.splits.remembered import split_seed, with_models_split
from paddlekit.data.splits.trained import trained_among
from paddlekit.errors import DataError
from paddlekit.inference.operating_point import Rethresholded
from paddlekit.inference.protocols import HasPipeline
from paddlekit.io.imaging.images import own_path
from paddlekit.loading import load_model
from paddlekit.runtime import checks, logging
from paddlekit.stored.card import BEFORE_REFIT, ModelCard
from paddlekit.stored.folder import before_refit
from paddlekit.workflows.reports.model_page import left_out_lines

LeftOut = dict[str, int]  # the numbers of `trained` images and of `drafts`


class AllTrainedError(DataError):
    """No image is left to score, as each one has trained the model."""


def entries_for(found: FolderData, split: str, card: ModelCard) -> tuple[str, list[Entry]]:
    """Return the name and the entries of the split that this model means by `split`.

    A val split that training drew is drawn again. In another folder without one, val is 'all'.
    """
    if split == "all":
        return split, found.entries
    split = found.scored_split if split == "val" else split
    data = tasks.of_card(card).data
    if split == found.scored_split and (entries := data.entries_to_score(found, card)):
        return split, entries
    if split != "test" and found.needs_val:
        drawn, is_its_own = with_models_split(found, card, split_seed(card))
        if is_its_own:
            found = drawn
        elif split == "val":
            _refuse_if_unknowable(found, card)
            return "all", found.entries
    if split not in found.splits:
        raise DataError(
            f"{found.root} has no {split} split. Use --split {' or '.join(found.splits)} "
            "(`split=` in Python)."
        )
    return split, found.splits[split]


def _refuse_if_unknowable(found: FolderData, card: ModelCard) -> None:
    if card.recipe.get("split_digest") and not card.trained_on:
        raise DataError(
            f"This model does not record its images, so {found.root} may be new to it, or its "
            "training folder after a change. If it is new, pass --split all (`split='all'` in "
            "Python). Otherwise, score a folder of new images."
        )


def scored_images(
    found: FolderData,
    split: str,
    cards: Sequence[ModelCard],
    *,
    may_be_trained: bool = False,
    may_be_drafts: bool = False,
) -> tuple[str, list[Entry], LeftOut]:
    """Choose a split's entries to score, without drafts and images that trained any model.

    The trained images are kept if the split is 'train', or with `may_be_trained` if no others are
    left. With `may_be_drafts`, a student's own drafts stand in where the split has no true labels.
    The result is the split's name, its entries, and the counts of those left out.
    """
    found = with_drafts_marked(found)
    if may_be_trained and cards[0].has_lost_image_record:
        found = found.with_val_split(split_seed(cards[0]))  # the nearest to what it held out
    elif split != "train":
        cards = [_with_stand_in_record(card, found, split) for card in cards]
    # A student's val split may have been drawn from drafts, which no other ever is.
    drawable = dataclasses.replace(found, drafts=frozenset()) if cards[0].agreement_with else found
    split, entries = entries_for(drawable, split, cards[0])
    if split not in ("train", "all"):
        _name_unscored_folders(found, split, entries)
    labelled = [entry for entry in entries if entry[0] not in found.drafts]
    if not labelled and may_be_drafts:
        labelled = _own_drafts(entries, cards[0], split)
    if entries and not labelled:
        raise only_drafts_error(found, "to score by")
    images = [image for image, _ in labelled]
    # Good parts are meant to look the same, so only their bytes show that one is a copy.
    nearby = [] if found.kind is LabelKind.CONDITION else [image for image, _ in found.entries]
    judges = [] if split == "train" else cards
    trained = {number for card in judges for number in trained_among(images, card, nearby)}
    if trained and len(trained) == len(images):
        if not may_be_trained:
            raise AllTrainedError(
                f"All {len(images)} images to score in {found.root} trained the model, or are "
                "copies of those that did, so they would say nothing of new ones. Score other "
                "images, or pass --split train (`split='train'` in Python) for a training score."
                + "".join(map(_words_on_refit, cards))
            )
        trained = set()
    unseen = [entry for number, entry in enumerate(labelled) if number not in trained]
    return split, unseen, _reported([images[n] for n in trained], len(entries) - len(labelled))


def _own_drafts(entries: list[Entry], card: ModelCard, split: str) -> list[Entry]:
    """The drafts that a student's run had. Any others may be by another model, or by itself."""
    if not card.agreement_with:
        return []
    own = unpacked(card.trained_on if split == "train" else card.recipe.get("held_out"))
    digests = digests_of([image for image, _ in entries])
    return [entry for entry, digest in zip(entries, digests, strict=True) if digest in own]


def teacher_of(found: FolderData, entries: list[Entry], card: ModelCard) -> str | None:
    """Name the model whose drafts these scored entries are, unless they are true labels."""
    part = dataclasses.replace(found, splits={"val": entries}, drafts=frozenset())
    return card.agreement_with if card.agreement_with and with_drafts_marked(part).drafts else None


def _words_on_refit(card: ModelCard) -> str:
    if BEFORE_REFIT not in card.recipe:
        return ""
    scores = ", ".join(f"{name}={value:.4f}" for name, value in card.eval_metrics.items())
    return (
        f" The run of {card.folder or 'the model'} had few images, so it learned from val too, "
        f"after scoring {scores} there. That run's epoch_{card.completed_epochs} has not seen val."
    )


def without_refit(model: HasPipeline) -> HasPipeline:
    """The checkpoint that a refitted one was made from, at its thresholds, if it lies beside it."""
    if (folder := before_refit(card := model.card)) is None:
        return model
    logging.info(f"The model has learned from val too, so {folder}, which has not, is scored.")
    earlier = load_model(folder)
    return Rethresholded(earlier, earlier.card.with_thresholds_of(card))


def models_and_images(
    found: FolderData, split: str, models: Sequence[HasPipeline], may_be_drafts: bool = False
) -> tuple[Sequence[HasPipeline], str, list[Entry], LeftOut]:
    """Do as `scored_images`. Where refitted models leave none, their earlier forms stand in."""
    choose = functools.partial(scored_images, found, split, may_be_drafts=may_be_drafts)
    with contextlib.suppress(AllTrainedError):
        return models, *choose([model.card for model in models])
    models = list(map(without_refit, models))
    return models, *choose([model.card for model in models])


def _name_unscored_folders(found: FolderData, split: str, entries: list[Entry]) -> None:
    """One folder without that split is an error. Among several, it would go unnoticed."""

    def holds_any(root: Path, own: list[Entry]) -> bool:
        return any(own_path(image).is_relative_to(root) for image, _ in own)

    for root in found.parts:
        if not holds_any(root, entries) and holds_any(root, found.entries):
            logging.warning(
                f"{root} has no {split} split, so none of its images is scored. Give it one, or "
                "evaluate with --split all (`split='all'` in Python), which takes every image "
                "that did not train the model."
            )


def scored_part(
    dataset: Dataset, origin: Origin | None, card: ModelCard
) -> tuple[Dataset, LeftOut]:
    """Leave a dataset's drafts and trained images out, unless all of its images are trained."""
    found = origin and with_drafts_marked(origin.found)
    drafted: Collection[tuple[str, ...]] = {_key(image) for image in found.drafts} if found else ()
    # A folder without splits is all 'train', which is no sign that a training score is meant.
    if origin and (origin.split != "train" or (origin.seed is None and not origin.found.is_split)):
        card = _with_stand_in_record(card, origin.found, origin.split)
    every = dataset.used_images()
    images = [image for image in every if _key(image) not in drafted]
    if found and every and not images:
        raise only_drafts_error(found, "to score by")
    trained = trained_among(images, card)
    trained = set() if len(trained) == len(images) else trained
    kept = {image for number, image in enumerate(images) if number not in trained}
    if len(kept) < len(every):
        dataset = copy.copy(dataset)
        dataset.file_list = [entry for entry in dataset.file_list if entry[0] in kept]
    return dataset, _reported([images[n] for n in trained], len(every) - len(images))


def _key(image: object) -> tuple[str, ...]:
    """Make an image's paths comparable, since a dataset holds text where a folder holds Paths."""
    return tuple(map(str, image if isinstance(image, tuple) else [image]))


def _reported(trained: Sequence[object], drafts: int) -> LeftOut:
    counts = {"trained": len(trained), "drafts": drafts}
    for line in left_out_lines(counts):
        logging.info(line)
    if names := sorted(own_path(image).name for image in trained):
        logging.info(f"The model knows these from its training: {checks.first_few(names, 10)}.")
    return counts


def _with_stand_in_record(card: ModelCard, found: FolderData, split: str) -> ModelCard:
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
