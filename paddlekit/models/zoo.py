"""Finds model classes by name, and rebuilds a model from its checkpoint."""

import inspect
from collections.abc import Iterator
from pathlib import Path

from paddlekit import models
from paddlekit.core import folder as files
from paddlekit.core.card import ModelCard
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.errors import ModelError, UsageError
from paddlekit.models.base import BaseAPI
from paddlekit.weights.paddlex import check_loadable
from paddlekit.weights.state import read_state


def model_classes(model_type: str | None = None) -> dict[str, type[BaseAPI]]:
    """The public model classes of the families that `paddlekit.models` lists."""
    return {
        name: value
        for family in models.__all__
        for name, value in vars(getattr(models, family)).items()
        if inspect.isclass(value)
        and issubclass(value, BaseAPI)
        and value.__module__.endswith(f".{family}")
        and not name.startswith("_")
        and model_type in (None, value.model_type)
    }


def _descendants(base: type[BaseAPI]) -> Iterator[type[BaseAPI]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _descendants(subclass)


def _class_for(card: ModelCard, folder: Path) -> type[BaseAPI]:
    if not card.custom_class:
        if card.model not in model_classes():
            raise ModelError(
                f"{folder} holds a {card.model}, which this version lacks. Upgrade it."
            )
        return model_classes()[card.model]
    # Only classes that the running program has defined: nothing is imported on a file's word.
    defined = [
        subclass
        for subclass in _descendants(BaseAPI)
        if subclass.__name__ == card.model and not subclass.__module__.startswith("paddlekit.")
    ]
    if not defined:
        raise ModelError(
            f"{folder} holds a {card.model}, a class of your own. Define or import that class "
            "before loading, or use an export, which needs no code."
        )
    if len(modules := sorted({subclass.__module__ for subclass in defined})) > 1:
        raise ModelError(
            f"{folder} holds a {card.model}, and {modules} each define one. Import one."
        )
    return defined[-1]  # the latest, where a notebook has defined it again


def load_checkpoint(folder: Path, card: ModelCard) -> BaseAPI:
    if card.format_version == 0:
        check_loadable(card, folder)
    try:
        model = _class_for(card, folder)(**card.init_params)
    except (TypeError, UsageError) as error:
        raise ModelError(f"{folder / files.CARD} has wrong _init_params: {error}") from error
    if model.num_classes != card.num_classes:
        raise ModelError(
            f"{folder / files.CARD} gives two values of num_classes. Restore the file."
        )
    model.adopt(Checkpoint(card, read_state(folder / files.WEIGHTS)), folder / files.WEIGHTS)
    model.card.recipe = card.recipe
    model.card.fixed_input_shape = card.fixed_input_shape or model.card.fixed_input_shape
    if not card.custom_class:  # whose `build_net` may have kept its layers
        model._seal()
    return model
