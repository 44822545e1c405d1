"""Finds a card's class among those that are defined. Nothing is imported on a file's word."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from paddlekit.errors import ModelError
from paddlekit.stored.card import ModelCard

Base = TypeVar("Base")


def descendants(base: type[Base]) -> Iterator[type[Base]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from descendants(subclass)


def is_users(kind: type) -> bool:
    return not kind.__module__.startswith("paddlekit.")


def class_for(card: ModelCard, base: type[Base], folder: Path) -> type[Base]:
    defined = [
        subclass
        for subclass in descendants(base)
        if subclass.__name__ == card.model and is_users(subclass) == card.custom_class
    ]
    if not defined and not card.custom_class:
        raise ModelError(f"{folder} holds a {card.model}, which this version lacks. Upgrade it.")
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


def accepts(kind: type, argument: str) -> bool:
    """Whether its constructor takes `argument`, or passes it on to one that does."""
    for own in (vars(base)["__init__"] for base in kind.__mro__[:-1] if "__init__" in vars(base)):
        parameters = inspect.signature(own).parameters
        if argument in parameters or all(p.kind is not p.VAR_KEYWORD for p in parameters.values()):
            return argument in parameters
    return False
