"""A checkpoint folder's content, read and written whole."""

import dataclasses
import json
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from typing_extensions import NotRequired

from paddlekit.engine.frozen_file import FrozenFile
from paddlekit.engine.group import Group
from paddlekit.errors import ModelError
from paddlekit.inference.stored_details import details_json
from paddlekit.io import pickles
from paddlekit.paddlex.checkpoints import check_loadable
from paddlekit.stored import checksums
from paddlekit.stored import folder as files
from paddlekit.stored.card import ModelCard
from paddlekit.weights.state import State, read_state


@dataclass
class Progress:
    """Where a run stands. With all of an epoch's steps done, its evaluation is still to come."""

    run_id: str
    epoch: int = 0  # completed
    step: int = 0  # taken or skipped, in the whole run
    step_in_epoch: int = 0
    updates_in_epoch: int = 0
    best_score: float | None = None
    best_epoch: int | None = None
    # Under a time limit: what has been used of it, and of the schedule.
    seconds: float = 0.0
    share_done: float = 0.0
    evaluations: int = 0  # how many epochs have competed for best_model

    @classmethod
    def of_new_run(cls, epoch: int = 0) -> "Progress":
        return cls(uuid.uuid4().hex, epoch)

    @property
    def position(self) -> tuple[int, int]:
        return self.epoch, self.step_in_epoch


@dataclass
class TrainState:
    """train_state.json: all that resuming needs besides arrays."""

    progress: Progress
    num_samples: int = 0
    steps_per_epoch: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    updater: dict[str, object] = field(default_factory=dict)
    hooks: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "TrainState":
        return cls(**{**data, "progress": Progress(**data["progress"])})

    @classmethod
    def read(cls, folder: Path) -> "TrainState | None":
        path = folder / files.TRAIN_STATE
        if not path.is_file():
            return None
        try:
            return cls.from_dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise ModelError(f"{path} is damaged ({error}). Resume from another folder.") from error


class OptimizerState(TypedDict):
    """The content of model.pdopt. `slots` holds each parameter's moments, by its name."""

    type: str
    slots: dict[str, dict[str, np.ndarray]]
    scheduler: dict[str, object] | None
    rate: float
    trained_weights: NotRequired[State]  # where the checkpoint's own weights are their average


@dataclass
class Checkpoint:
    """A checkpoint in memory. `weights` are those to predict with: the average, if one is kept."""

    card: ModelCard
    weights: State
    optimizer: OptimizerState | None = None
    state: TrainState | None = None
    eval_details: dict[str, Any] | None = None

    def write(self, target: Path, frozen_file: FrozenFile | None = None) -> None:
        """With `frozen_file`, the frozen weights are shared with the run's other checkpoints."""
        frozen, sums = frozen_file.part_of(self.weights) if frozen_file else {}, dict[str, str]()
        with files.writing_model_folder(target, self.card, sums) as staging:
            if frozen_file and frozen:
                sums[files.FROZEN_WEIGHTS] = frozen_file.put(frozen, staging, target)
            rest = {name: array for name, array in self.weights.items() if name not in frozen}
            pickles.write(staging / files.WEIGHTS, rest)
            if self.optimizer is not None:
                pickles.write(staging / files.OPTIMIZER, self.optimizer)
            if self.state is not None:
                state = json.dumps(dataclasses.asdict(self.state))
                (staging / files.TRAIN_STATE).write_text(state, encoding="utf-8")
            if self.eval_details is not None:
                details = details_json(self.eval_details)
                (staging / files.EVAL_DETAILS).write_text(details, encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        folder, card = files.open_model_folder(path)
        if card.kind != "checkpoint":
            raise ModelError(f"{folder} is an export. Give a checkpoint, such as best_model.")
        optimizer = None
        if card.format_version == 0:
            check_loadable(card, folder)
        elif (folder / files.OPTIMIZER).is_file():
            checksums.verify(folder / files.OPTIMIZER, card)
            optimizer = pickles.read(folder / files.OPTIMIZER)
            if not isinstance(optimizer, dict) or not {"type", "slots"} <= set(optimizer):
                raise ModelError(f"{folder / files.OPTIMIZER} is not paddlekit's. Move it away.")
        if (folder / files.TRAIN_STATE).is_file():
            checksums.verify(folder / files.TRAIN_STATE, card)
        return cls(card, read_state(folder / files.WEIGHTS), optimizer, TrainState.read(folder))

    @classmethod
    def read_on_main(cls, path: Path, group: Group) -> "Checkpoint":
        """Rank 0 reads it for all ranks, since the others may not see this disk."""
        return cls.from_plain(group.on_main(lambda: cls.read(path).to_plain()))

    def to_plain(self) -> dict[str, object]:
        """The form in which ranks can send it to each other."""
        state = self.state and dataclasses.asdict(self.state)
        return {**vars(self), "card": vars(self.card), "state": state}

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> "Checkpoint":
        state = data["state"] and TrainState.from_dict(data["state"])
        return cls(**{**data, "card": ModelCard(**data["card"]), "state": state})
