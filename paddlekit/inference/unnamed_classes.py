"""Matches a dataset's classes to those of another tool's export that does not name them."""

from pathlib import Path

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import UsageError
from paddlekit.runtime import checks, logging
from paddlekit.stored.card import ModelCard
from paddlekit.stored.foreign.description import NAMES_FILE


def lacks_names(card: ModelCard) -> bool:
    return card.labels is None and card.written_by is not None and card.kind != "checkpoint"


def matched_by_ids(dataset: Dataset, card: ModelCard) -> Dataset:
    """Only ids that the label files state can be trusted. The order of names is merely ours."""
    if all(name.isdecimal() for name in dataset.labels):
        return dataset.with_labels(card.class_names)
    check_same_ids(dataset, card)
    return dataset


def check_same_ids(dataset: Dataset, card: ModelCard) -> None:
    if not dataset.states_class_ids or len(dataset.labels) != card.num_classes:
        cure = f"Put them in {Path(card.folder or '', NAMES_FILE)}, one to a line,"
        if card.kind != "foreign":
            cure = f"List them under `labels` in the model.yml of {card.folder},"
        raise UsageError(
            f"The model does not name its {card.num_classes} classes, so nothing says which of "
            f"them are the data's {checks.first_few(dataset.labels)}. {cure} in the order of the "
            "model's ids."
        )
    logging.info_once("The model does not name its classes, so its ids are taken as the data's.")
