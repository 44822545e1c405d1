"""The first half of the resolver: what a run starts from, which is known before any data is read.

A recipe needs these decisions in order to split the data and to size the batch, so they are made
first. Everything later reads them from the `Start`, and nothing makes them a second time.
"""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

import paddle

from paddlekit.engine import lineage
from paddlekit.engine.checkpoint import Checkpoint, TrainState
from paddlekit.engine.group import Group
from paddlekit.engine.hooks import users_hooks
from paddlekit.engine.run_folder import RunFolder, set_aside_versions
from paddlekit.engine.teaching.choice import (
    LoadModel,
    as_teacher,
    names_own_teacher,
    resumed_teacher,
)
from paddlekit.engine.teaching.teacher import Teacher
from paddlekit.engine.trainable import Trainable
from paddlekit.errors import UsageError
from paddlekit.io import atomic
from paddlekit.options.choices import Choices, Options
from paddlekit.options.settings import TrainSettings, inherited_options
from paddlekit.parallel.devices import training_devices
from paddlekit.runtime import logging
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import WEIGHTS

LATEST = "latest"


@dataclass(frozen=True)
class ResumedRun:
    """The checkpoint that a run goes on from, and the folder that it was read from."""

    folder: Path
    checkpoint: Checkpoint


@dataclass(frozen=True, kw_only=True)
class Start:
    """What a run starts from. A recipe may add its own `choices`, and take fewer `devices`."""

    group: Group
    folder: RunFolder
    choices: Choices
    devices: list[str]
    """Paddle's name for the device of each rank."""
    resumed: ResumedRun | None
    parent: ModelCard | None
    """The card of the model whose weights the run begins with, if paddlekit trained that model."""
    teacher: Teacher | None


def find_start(options: Options, model: Trainable | None, load: LoadModel) -> Start:
    """Check the user's `options`, and find the checkpoint, models and devices that they name.

    `model` is the model that will learn, or None if a recipe has yet to build it.
    """
    users_hooks(asked := TrainSettings.of(options))
    group, folder = Group.join(), RunFolder(asked.save_dir)
    group.on_main(lambda: atomic.check_folder_path(folder.path))
    resumed = _read_resumed(asked.resume_checkpoint, folder, group)
    state = resumed.checkpoint.state if resumed else None
    options = _with_moved_models(options, state, folder)
    if group.world_size > 1:  # A launcher has started the ranks already.
        devices = [paddle.get_device()] * group.world_size
    else:
        devices = training_devices(asked.devices)
    return Start(
        group=group,
        folder=folder,
        choices=Choices(options, inherited_options(state.settings) if state else {}),
        devices=devices,
        resumed=resumed,
        parent=resumed.checkpoint.card if resumed else _parent(options, model, group),
        teacher=_teacher(options, state, load),
    )


def _read_resumed(wanted: object, folder: RunFolder, group: Group) -> ResumedRun | None:
    """`wanted` is 'latest', a checkpoint's folder, or the save_dir of another run."""
    if wanted is None:
        return None
    if not isinstance(wanted, str | os.PathLike):
        raise UsageError(f"resume_checkpoint must be a folder or {LATEST!r}, not {wanted!r}.")

    def find() -> str | None:
        # Taking the lock finishes any write that a killed run left half done.
        with folder.locked() if folder.path.is_dir() else contextlib.nullcontext():
            if wanted != LATEST:
                return str(RunFolder(wanted).newest() or wanted)
            if newest := folder.newest():
                return str(newest)
        logging.warning(f"{folder.path} has no checkpoint to resume, so training starts anew.")
        return None

    if (path := group.on_main(find)) is None:
        return None
    return ResumedRun(Path(path), Checkpoint.read_on_main(Path(path), group))


def _with_moved_models(given: Options, resumed: TrainState | None, folder: RunFolder) -> Options:
    """Follow a teacher or pretrained weights that an earlier run of the same command has moved.

    A run sets aside the checkpoints that it finds in its folder, even its own teacher.
    """
    options = dict(given)
    if resumed and names_own_teacher(options.get("teacher"), resumed, folder):
        del options["teacher"]  # The resumed run then finds that teacher by its weights.
    for name in ("teacher", "pretrain_weights"):
        if not isinstance(source := options.get(name), str | os.PathLike) or Path(source).exists():
            continue
        model = Path(source).parent if Path(source).name == WEIGHTS else Path(source)
        if folder.holds(model) and (moved := set_aside_versions(model)):
            options[name] = str(moved[0] / Path(source).relative_to(model))
            logging.info(f"An earlier run has moved {source}, so {name} is {options[name]}.")
    return options


def _parent(options: Options, model: Trainable | None, group: Group) -> ModelCard | None:
    if (source := options.get("pretrain_weights")) is None:
        return model.card if model and model.has_weights else None
    fields = group.on_main(lambda: (card := lineage.card_of_weights(source)) and vars(card))
    return ModelCard(**fields) if fields else None


def _teacher(options: Options, resumed: TrainState | None, load: LoadModel) -> Teacher | None:
    if resumed and "teacher" not in options:
        return resumed_teacher(resumed, load)
    given = options.get("teacher")
    return None if given is None else as_teacher(given, load)
