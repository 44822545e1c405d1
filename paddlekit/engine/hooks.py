"""The points at which code can join the training loop."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paddlekit.engine.trainer import Trainer


class Hook:
    """Subclass it, override what you need, and pass an instance in `train(callbacks=[...])`.

    A hook runs on rank 0 only, unless it sets `every_rank`, as one that changes the weights must.
    What `state_dict` returns is stored as JSON in each checkpoint and comes back on resume.
    """

    every_rank = False

    def before_train(self, trainer: "Trainer") -> None:
        """Once, after any resumed state has been loaded."""

    def after_step(self, trainer: "Trainer", values: dict[str, float]) -> None:
        """After each update, with its losses and `lr`. Not after a skipped one."""

    def after_evaluation(
        self, trainer: "Trainer", metrics: dict[str, float], details: dict[str, Any]
    ) -> None:
        """After each evaluation, while the network holds the weights that were scored."""

    def after_epoch(self, trainer: "Trainer") -> None:
        """After each epoch and its evaluation, before its checkpoint is written."""

    def after_train(self, trainer: "Trainer") -> None:
        """Once, however training ends."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` returned."""


def hook_names(hooks: list[Hook]) -> list[str]:
    """A key for each hook's state: its class's name, numbered from the second of a class on."""
    names = [type(hook).__name__ for hook in hooks]
    repeats = [names[:position].count(name) for position, name in enumerate(names)]
    return [f"{name}#{n + 1}" if n else name for name, n in zip(names, repeats, strict=True)]
