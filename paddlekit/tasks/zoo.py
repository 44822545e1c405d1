"""Every task's model classes. A module in a task's `families` folder is found by being there."""

import functools
import importlib
import inspect
import pkgutil
from pathlib import Path

from paddlekit import tasks
from paddlekit.models import base
from paddlekit.runtime.memory import uncollected
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.spec import TaskSpec


@functools.cache
@uncollected()
def families(task_name: str) -> dict[str, type[base.BaseAPI]]:
    package = importlib.import_module(f"{tasks.__name__}.{task_name}.families")
    names = (
        f"{package.__name__}.{module.name}" for module in pkgutil.iter_modules(package.__path__)
    )
    return {
        name: value
        for module in map(importlib.import_module, names)
        for name, value in vars(module).items()
        if inspect.isclass(value)
        and issubclass(value, base.BaseAPI)
        and value.__module__ == module.__name__
        and not name.startswith("_")
    }


def model_classes(model_type: str | None = None) -> dict[str, type[base.BaseAPI]]:
    """The public model classes, by name."""
    return {
        name: kind
        for task_name in tasks.NAMES
        for name, kind in families(task_name).items()
        if model_type in (None, kind.model_type)
    }


def task_of(model: base.BaseAPI | type[base.BaseAPI]) -> TaskSpec:
    return next(t for t in tasks.every() if model.decoder_class in t.decoders)


def load_checkpoint(folder: Path, card: ModelCard) -> base.BaseAPI:
    model_classes()  # so that they are defined
    importlib.import_module("paddlekit.tasks.det.owlvit.model")  # which no family holds
    return base.rebuild(folder, card)
