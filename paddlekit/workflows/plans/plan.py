"""What the user asked for, and the plan that is made of it."""

import enum
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import msgspec

from paddlekit.data.labels.ignoring import Ignore
from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import TrainingError
from paddlekit.inference.protocols import Model
from paddlekit.io.atomic import PathLike
from paddlekit.models.base import BaseAPI
from paddlekit.options.keywords import Settings
from paddlekit.options.kinds import Devices
from paddlekit.runtime.checks import number
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import BEST_MODEL
from paddlekit.tasks.augmentation import Augment
from paddlekit.tasks.recipe import Pretrained, Recipe
from paddlekit.tasks.spec import TaskSpec

Value = TypeVar("Value")
ModelChoice = str | type[BaseAPI] | BaseAPI | Model | None


class Chooser(enum.Enum):
    USER = "you"
    RESUMED_RUN = "the resumed run"
    RECIPE = "the recipe"


@dataclass(frozen=True)
class Choice(Generic[Value]):
    value: Value
    by: Chooser


def choose(user: Value | None, resumed: Value | None, recipe: Callable[[], Value]) -> Choice[Value]:
    """The first who has an opinion decides."""
    if user is not None:
        return Choice(user, Chooser.USER)
    if resumed is not None:
        return Choice(resumed, Chooser.RESUMED_RUN)
    return Choice(recipe(), Chooser.RECIPE)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `paddlekit.train`. None means no opinion."""

    data: PathLike
    save_dir: PathLike
    devices: Devices
    resume_from: PathLike | None
    settings: Settings
    model: ModelChoice = None
    task: str | None = None
    format: str | None = None
    encoding: str | None = None
    backbone: str | None = None
    epochs: int | None = None
    image_size: int | None = None
    batch_size: int | None = None
    seed: int | None = None
    tile: int | None = None
    upright: bool | None = None
    augment: Augment = None
    unlabelled: PathLike | None = None
    ignore: Ignore = None

    @property
    def weights(self) -> Pretrained:
        return self.settings.get("pretrain_weights", "IMAGENET")


class RunRecord(msgspec.Struct, omit_defaults=True):
    """model.yml's `recipe`: what a later run needs to read and transform the data alike."""

    model: str
    image_size: int
    epochs: int
    split_seed: int
    split_digest: str | None
    bands: dict[str, list[float]] = {}
    colours: dict[str, list[float]] = {}
    tile: int | None = None
    format: str | None = None
    encoding: str | None = None
    gpus: int | None = None
    is_frozen: bool = False  # whether its recipe was the one that keeps DINOv2 as it is
    held_out: str | None = None  # the images of a val split that was drawn
    augment: list[str] | None = (
        None  # None in the first runs of format 1, which had the basic kinds
    )
    unlabelled: str | None = None
    source_side: int | None = None  # the usual long side of the training images
    ignore: list[str] = []  # classes of the data that the model does not have


@dataclass(frozen=True)
class ResumedRun:
    card: ModelCard
    record: RunRecord
    folder: Path
    time_limit: float | None


@dataclass(frozen=True, kw_only=True)
class Plan:
    task: TaskSpec
    recipe: Recipe
    network: BaseAPI
    train_set: Dataset
    val_set: Dataset | None
    devices: Devices
    epochs: Choice[int]
    batch_size: Choice[int] | None
    """None in a resumed run, whose checkpoint has it, as it has the options that are absent."""
    options: Mapping[str, Choice[object]]

    @property
    def time_limit(self) -> float | None:
        given = self.options.get("time_limit")
        return (
            None if given is None or given.value is None else number("time_limit", given.value, 1)
        )

    def run(self, save_dir: PathLike, resume_from: PathLike | None) -> None:
        options = {name: choice.value for name, choice in self.options.items()}
        if self.batch_size:
            options["train_batch_size"] = self.batch_size.value
        cast(Model, self.network).train(
            self.epochs.value,
            self.train_set,
            eval_dataset=self.val_set,
            save_dir=save_dir,
            devices=self.devices,
            resume_checkpoint=resume_from,
            **cast(dict[str, Any], options),
        )
        scores = self.network.card.eval_metrics.values()
        if not all(map(math.isfinite, scores)) and not Path(save_dir, BEST_MODEL).exists():
            raise TrainingError(
                f"No epoch had a finite score, so {save_dir} has checkpoints but no {BEST_MODEL}. "
                "Lower the learning rate, and look at the data with `paddlekit check`."
            )

    def settings_by(self, chooser: Chooser) -> dict[str, object]:
        choices = {"epochs": self.epochs, "batch_size": self.batch_size, **self.options}
        return {name: c.value for name, c in choices.items() if c and c.by is chooser}
