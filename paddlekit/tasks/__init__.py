"""The tasks. Each is a folder with a `spec.py`, and is found by being here."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from paddlekit.errors import ModelError, UsageError
from paddlekit.runtime import checks

if TYPE_CHECKING:
    from paddlekit.data.labels.folder_data import FolderData
    from paddlekit.stored.card import ModelCard
    from paddlekit.tasks.spec import TaskSpec

TaskName = Literal[
    "cls", "det", "ins", "seg", "multilabel", "obb", "anomaly", "keypoints", "recognition"
]
"""The names that type checkers know. A task works without being listed."""

_FOUND = sorted(spec.parent.name for spec in Path(__file__).parent.glob("*/spec.py"))
NAMES: tuple[str, ...] = tuple(dict.fromkeys([*get_args(TaskName), *_FOUND]))
PUBLISHED_NAMES_FILE = Path(__file__).with_name("published_names.txt")


def named(name: str) -> "TaskSpec":
    return importlib.import_module(f"{__name__}.{checks.one_of('task', name, NAMES)}.spec").SPEC


def every() -> "list[TaskSpec]":
    return [named(name) for name in NAMES]


def of_card(card: "ModelCard") -> "TaskSpec":
    for task in map(named, NAMES):
        if any(kind.reads(card) for kind in task.decoders):
            return task
    is_known = any(task.model_type == card.model_type for task in every())
    unknown = card.decoding if is_known else card.model_type
    raise ModelError(f"This version has no models of type {unknown!r}. Upgrade it.")


def of_model_type(model_type: str) -> "TaskSpec":
    """The first task of that type. Any others share its transforms and datasets."""
    first = {task.model_type: task for task in reversed(every())}
    return first[checks.one_of("model_type", model_type, sorted(first))]


def of_data(found: "FolderData") -> "TaskSpec":
    """The task that a folder is for, if nobody says. A later task is a more particular one."""
    for task in reversed(every()):
        if task.data.claims(found):
            return task
    raise UsageError(f"No task learns from {found.kind.value}, which {found.root} gives.")


def published_names() -> list[str]:
    """The names of `published.checkpoints`, without importing Paddle. `make models` stores them."""
    return PUBLISHED_NAMES_FILE.read_text("utf-8").split()
