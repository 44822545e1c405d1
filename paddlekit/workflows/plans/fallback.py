"""Finds pretrained weights that can be had, when the recipe's first choice can't."""

from collections.abc import Callable, Sequence

from paddlekit.errors import DownloadError
from paddlekit.models.base import BaseAPI
from paddlekit.runtime import logging

_SOURCES = ("IMAGENET", "PADDLECLAS")  # on different hosts
RESNETS = ("ResNet18", "ResNet50")


def whole_model(network: BaseAPI) -> list[str]:
    """The name of the weights for all of it, if it prefers those and has them in this form."""
    tuning = network.fine_tuning
    return [tuning.weights] if tuning and network.published_weights(tuning.weights) else []


def first_reachable(
    build: Callable[[str | None], BaseAPI], others: Sequence[str]
) -> tuple[str | None, str]:
    """A choice and its weights' name. `build` takes None for the first, or one of `others`."""
    failures: dict[str, DownloadError] = {}
    for choice in (None, *others):
        network = build(choice)
        for source in (*whole_model(network), *_SOURCES):
            record = network.published_weights(source)
            if record is None and not failures:
                return None, source  # training says what exists
            if record is None or record.address in failures:
                continue
            if failures:
                logging.warning(f"{list(failures.values())[-1]} Trying {record.name} instead.")
            try:
                record.fetch()
            except DownloadError as error:
                failures[record.address] = error
            else:
                return choice, source
    raise DownloadError(
        f"No pretrained weights can be had. {next(iter(failures.values()))} To train from scratch "
        "instead, which needs far more data, pass pretrain_weights=None (--pretrain-weights none)."
    )
