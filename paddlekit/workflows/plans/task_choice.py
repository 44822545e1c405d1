"""Chooses the task and the class of model, and reads the data for them."""

import contextlib
import functools
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.labels.ignoring import unlabelled_classes, without_classes
from paddlekit.data.several.reading import folders_in
from paddlekit.errors import DataError, ModelError, UsageError
from paddlekit.io.atomic import PathLike
from paddlekit.io.files import real
from paddlekit.models.base import BaseAPI
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import Folders
from paddlekit.stored.folder import BEST_MODEL
from paddlekit.tasks.recipe import card_of
from paddlekit.tasks.spec import TaskSpec
from paddlekit.tasks.zoo import model_classes, task_of
from paddlekit.workflows.plans.plan import FolderRequest, ModelChoice


class Family(NamedTuple):
    """A model or its class, and the arguments that its name implies."""

    model: type[BaseAPI] | BaseAPI
    arguments: Mapping[str, object]

    @property
    def name(self) -> str:
        return self.model.card.model if isinstance(self.model, BaseAPI) else self.model.__name__

    @property
    def kind(self) -> type[BaseAPI]:
        return type(self.model) if isinstance(self.model, BaseAPI) else self.model


def family_of(model: ModelChoice, task: TaskSpec | None) -> Family:
    if isinstance(model, BaseAPI) or (inspect.isclass(model) and issubclass(model, BaseAPI)):
        return Family(model, {})
    known = {name: Family(kind, {}) for name, kind in model_classes().items()}
    for kind in model_classes().values():
        known.update({name: Family(kind, preset) for name, preset in kind.presets.items()})
    if task:
        known.update({name: Family(*meant) for name, meant in task.recipe.other_models().items()})
    return known[checks.one_of("model", model, known)]


def refuse_saving_inside(data: Folders, save_dir: PathLike) -> None:
    for folder in folders_in(data):
        if real(Path(save_dir)).is_relative_to(real(folder)):
            raise UsageError(
                f"save_dir {save_dir} is inside the dataset {folder}, which is never written to. "
                "Choose one outside it."
            )


def refuse_other_task(family: Family | None, task: TaskSpec | None) -> None:
    if family and task and (own := task_of(family.model)) is not task:
        raise UsageError(
            f"{family.name} is a {own.model_type} for the task {own.name!r}, so it can't do "
            f"the task {task.name!r}. Leave out one of the two."
        )


def _unsaid_task(request: FolderRequest, found: FolderData) -> TaskSpec:
    """The data's usual task, or the pretrained model's if that learns from the same labels."""
    task, card = tasks.of_data(found), card_of(request.weights)
    if card and card.model_type == task.model_type:
        return tasks.of_card(card)
    task.data.explain_claim(found)
    return task


def _updated_task(request: FolderRequest) -> TaskSpec | None:
    """The task of the model that this run updates, if it is such a run."""
    for source in (request.weights, Path(request.save_dir) / BEST_MODEL):
        with contextlib.suppress(DataError, ModelError):  # The usual reading reports any fault.
            if (card := card_of(source)) is None:
                continue
            task, context = tasks.of_card(card), ReadContext(request.encoding)
            read = functools.partial(task.data.read, request.data, request.format, context)
            with logging.at_most(logging.ERROR):
                is_update = task.data.updates(card, read)
            if is_update:
                logging.info(
                    f"This updates the {task.model_type} in {source}. --task sets another."
                )
                return task
    return None


def choose_task(
    request: FolderRequest, context: ReadContext
) -> tuple[TaskSpec, FolderData, Family | None]:
    """Read the data, and decide on the task. The family is None where the recipe is to choose."""
    task, format = tasks.named(request.task) if request.task else None, request.format
    task = task or (None if request.model else _updated_task(request))
    family = family_of(request.model, task) if request.model else None
    if task:
        refuse_other_task(family, task)
        found = task.data.read(request.data, format, context)
    elif family:
        task = task_of(family.model)
        found = task.data.read_for_model(request.data, format, task.data.informed(context))
        if found.kind is not task.data.kind:
            raise UsageError(
                f"{family.name} is a {task.model_type}, but {found.root} was read as data for a "
                f"{tasks.of_data(found).model_type} ({found.layout}). Choose another model, or "
                "set the task. A classifier's name may serve as the backbone."
            )
    else:
        found = read_folder(request.data, None, format, context)
        learned = without_classes(found, {*context.unlisted, *unlabelled_classes(found)})
        task = _unsaid_task(request, learned)
    card = None if family else card_of(request.weights)
    if card and not card.custom_class and tasks.of_card(card) is task:
        family = family_of(card.model, None)
    return task, found, family
