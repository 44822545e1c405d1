"""What a score must not hide: classes that one side lacks, and images that trained the model."""

import copy
from collections.abc import Collection

from paddlekit.data.evidence.class_names import listed_spelling
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.trained import trained_among
from paddlekit.io.imaging.images import source_name
from paddlekit.runtime import checks, logging
from paddlekit.stored.card import ModelCard


def with_unlearned_classes(
    dataset: Dataset, labels: list[str] | None
) -> tuple[Dataset, dict[str, list[str]]]:
    """`dataset` with its classes that a model lacks marked, and the names that one side has."""
    if labels is None or not dataset.has_names or _may_be_the_same(labels, dataset.labels):
        return dataset, {}  # its ids are the model's, or `with_labels` says what is wrong
    unknown, unlisted = _lacking(labels, dataset.labels), _lacking(dataset.labels, labels)
    shared = copy.copy(dataset)
    shared.unlearned = unknown
    if unknown:
        logging.warning(
            f"The model has no class {checks.first_few(map(repr, unknown), 20)}. Any such label "
            f"is missed, unless --ignore names it.{checks.did_you_mean(unknown[0], unlisted)}"
        )
    if unlisted:
        logging.warning(
            f"The data has no class {checks.first_few(map(repr, unlisted), 20)}, which the model "
            "has. Those are not scored."
        )
    rest = {"only_in_data": unknown, "only_in_model": unlisted}
    return shared, {key: names for key, names in rest.items() if names}


def _may_be_the_same(labels: list[str], names: list[str]) -> bool:
    """Whether lists that share no name may yet mean the same classes, as ids or other spellings."""
    if set(labels) & set(names):
        return False
    has_ids = any(all(map(str.isdecimal, side)) for side in (labels, names))
    return has_ids or any(listed_spelling(name, labels) for name in names)


def _lacking(known: Collection[str], names: list[str]) -> list[str]:
    present = set(known)
    return [name for name in names if name not in present]


def report_trained_images(card: ModelCard, dataset: Dataset) -> int | None:
    """How many of its images trained the model. None if the model does not record them.

    `paddlekit.evaluate` has left those out by now. PaddleX's calls score all that they are given.
    """
    if card.has_lost_image_record:
        logging.info("This export's record of its training images is on the machine that made it.")
    if not card.trained_on:
        return None
    images = dataset.used_images()
    seen = [images[number] for number in sorted(trained_among(images, card))]
    if seen:
        logging.warning(
            f"The model was trained on {len(seen)} of the {len(images)} scored images, which "
            f"flatters its scores: {checks.first_few(map(source_name, seen), 3)}."
        )
    return len(seen)
