"""The points at which code can join the training loop."""

from pathlib import Path
from typing import Any, Protocol

import paddle

from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine.checkpoint import Progress
from paddlekit.engine.trainable import Trainable
from paddlekit.errors import UsageError
from paddlekit.options.settings import TrainSettings


class Run(Protocol):
    """What a hook sees of the training loop."""

    model: Trainable
    settings: TrainSettings
    progress: Progress
    optimizer: paddle.optimizer.Optimizer
    eval_dataset: Dataset | None
    save_dir: Path
    rank: int
    world_size: int
    steps_per_epoch: int
    total_steps: int  # under a time limit, as many as there now seems to be time for

    def request_stop(self) -> None:
        """End the run on all ranks, with a checkpoint, after the present step or epoch."""


class Hook:
    """Subclass it, override what you need, and pass an instance in `train(callbacks=[...])`.

    A hook runs on rank 0 only, unless it sets `every_rank`, as one that changes the weights must.
    What `state_dict` returns is stored as JSON in each checkpoint and comes back on resume.
    """

    every_rank = False

    def before_train(self, trainer: Run) -> None:
        """Called once, after any resumed state has been loaded."""

    def after_step(self, trainer: Run, values: dict[str, float]) -> None:
        """Called after each update that was not skipped, with its losses and `lr`."""

    def after_evaluation(
        self, trainer: Run, metrics: dict[str, float], details: dict[str, Any]
    ) -> None:
        """Called after each evaluation, while the network holds the weights that were scored."""

    def after_epoch(self, trainer: Run) -> None:
        """Called after each epoch and its evaluation, before its checkpoint is written."""

    def after_train(self, trainer: Run) -> None:
        """Called once, however training ends."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` returned."""


def hook_names(hooks: list[Hook]) -> list[str]:
    """A key for each hook's state: its class's name, numbered from the second of a class on."""
    names = [type(hook).__name__ for hook in hooks]
    repeats = [names[:position].count(name) for position, name in enumerate(names)]
    return [f"{name}#{n + 1}" if n else name for name, n in zip(names, repeats, strict=True)]


def users_hooks(settings: TrainSettings) -> list[Hook]:
    hooks = [hook for hook in settings.callbacks if isinstance(hook, Hook)]
    if len(hooks) < len(settings.callbacks):
        raise UsageError("callbacks must be instances of subclasses of paddlekit.Hook.")
    return hooks
