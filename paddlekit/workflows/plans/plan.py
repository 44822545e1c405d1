"""What the user asked of `paddlekit.train`, and the plan that a recipe makes of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import msgspec

from paddlekit.data.labels.ignoring import Ignore
from paddlekit.engine import running
from paddlekit.engine.gradient_free import GradientFree
from paddlekit.engine.job import Job, Request
from paddlekit.engine.start import LATEST, ResumedRun, Start, find_start
from paddlekit.errors import ModelError, TrainingError, UsageError
from paddlekit.io.atomic import PathLike
from paddlekit.models.base import BaseAPI, load_checkpoint
from paddlekit.models.training_method import is_training_method
from paddlekit.options.choices import Chooser
from paddlekit.options.find import Find
from paddlekit.options.keywords import Settings
from paddlekit.options.kinds import Devices
from paddlekit.options.settings import OPTIONS, refuse_unknown
from paddlekit.paddlex.models import Model
from paddlekit.runtime import checks
from paddlekit.runtime.names import Folders
from paddlekit.stored.folder import BEST_MODEL, CARD
from paddlekit.tasks.augmentation import Augment
from paddlekit.tasks.paired_test import PairedTest
from paddlekit.tasks.recipe import SMALLEST_SIZE, Pretrained, Recipe
from paddlekit.tasks.spec import TaskSpec

ModelChoice = str | type[BaseAPI] | BaseAPI | Model | None

# What `paddlekit.train` calls these arguments of a model's `train`.
_OWN_NAMES = {
    "num_epochs": "epochs",
    "train_batch_size": "batch_size",
    "resume_checkpoint": "resume",
    "train_dataset": "data",
    "eval_dataset": "data",
}
_LEAST = {"epochs": 1, "batch_size": 1, "seed": 0}
_LEAST |= {"image_size": SMALLEST_SIZE, "tile": SMALLEST_SIZE}
_PLACES = ("save_dir", "devices", "resume_checkpoint")


@dataclass(frozen=True, kw_only=True)
class FolderRequest:
    """The arguments of `paddlekit.train`. None leaves a choice to the recipe or the resumed run."""

    data: Folders
    save_dir: PathLike = "output"
    devices: Devices = "auto"
    resume: bool | PathLike = False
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
    pairs: bool | None = None
    augment: Augment = None
    unlabelled: PathLike | None = None
    ignore: Ignore = None
    find: Find | None = None

    def __post_init__(self) -> None:
        for name in _OWN_NAMES.keys() & self.settings.keys():
            raise UsageError(f"paddlekit.train calls {name} `{_OWN_NAMES[name]}`.")
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is not None and (name, value) != ("tile", 0):
                object.__setattr__(self, name, checks.whole_number(name, value, least))

    @property
    def weights(self) -> Pretrained:
        return self.settings.get("pretrain_weights", "IMAGENET")

    def started(self, model: ModelChoice) -> tuple["FolderRequest", Start]:
        """Find what the run starts from. The returned request names any moved weights anew."""
        named = {"num_epochs": self.epochs, "train_batch_size": self.batch_size, "seed": self.seed}
        options = {
            **{name: value for name, value in named.items() if value is not None},
            **{name: value for name, value in self.settings.items() if name in OPTIONS},
            "save_dir": self.save_dir,
            "devices": self.devices,
            "resume_checkpoint": LATEST if self.resume is True else self.resume or None,
        }
        start = find_start(options, model if isinstance(model, BaseAPI) else None, load_checkpoint)
        # A subclass's own `train` may take arguments that are no options of ours.
        user = {
            **{n: v for n, v in self.settings.items() if n not in OPTIONS},
            **start.choices.user,
        }
        start = replace(start, choices=replace(start.choices, user=user))
        found = {name: value for name, value in user.items() if name in self.settings}
        return replace(self, settings=cast(Settings, found)), start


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
    tile_overlap: int | None = None  # These two complete the `Windows` of a model that has them.
    tile_overview: bool = False
    format: str | None = None
    encoding: str | None = None
    gpus: int | None = None
    is_frozen: bool = False  # whether its recipe was the one that keeps DINOv2 as it is
    held_out: str | None = None  # the images of a val split that was drawn
    augment: list[str] | None = None  # None in the first release, which had the basic kinds
    unlabelled: str | None = None
    source_side: int | None = None  # the usual long side of the training images
    ignore: list[str] = []  # classes of the data that the model does not have
    unannotated: list[str] = []  # classes that some training images had no labels for
    spared: list[str] = []  # classes of the earlier model that the data never labels
    refits: bool = False  # whether the run ends with a stretch on train and val together
    drafts: str | None = None  # the folder, beside the checkpoints, of the drafts that it learns
    agreement_with: str | None = None  # the teacher, if val has its drafts and no true labels
    searched: dict[str, bool | int | float | str | list[int | str]] = {}  # the recipe's `searched`


def record_of(resumed: ResumedRun) -> RunRecord:
    if not (stored := resumed.checkpoint.card.recipe):
        raise ModelError(
            f"{resumed.folder} was trained by a script with transforms of its own. Resume it "
            "there, with resume_checkpoint=, or start a new run with it as pretrain_weights."
        )
    try:
        return msgspec.convert({"split_digest": None, **stored}, RunRecord)
    except msgspec.ValidationError as error:
        raise ModelError(
            f"The recipe in {resumed.folder / CARD} is damaged: {error}. Restore the file."
        ) from error


@dataclass(frozen=True, kw_only=True)
class Plan(Request):
    """The engine's request, with the task and the recipe that made it from a folder."""

    model: BaseAPI
    task: TaskSpec
    recipe: Recipe

    @property
    def takes_steps(self) -> bool:
        return not isinstance(self.model, GradientFree)

    def settings_by(self, chooser: Chooser) -> dict[str, object]:
        """The options that `chooser` decided, under the names that `paddlekit.train` uses."""
        choices = self.start.choices
        return {
            _OWN_NAMES.get(name, name): value
            for name, value in choices.values.items()
            if choices.chooser_of(name) is chooser and name not in _PLACES
        }

    @property
    def has_own_loop(self) -> bool:
        is_ours = getattr(self.model.train_loop, "__func__", None) is BaseAPI.train_loop
        return not (is_ours and is_training_method(cast(Model, self.model).train))

    def run(self) -> Job | None:
        """Returns the job that it ran, unless a user's own code did that."""
        model, choices, job = cast(Model, self.model), self.start.choices, None
        if self.has_own_loop:
            # A user's override may change any argument, so its call makes a request of its own.
            keywords = {**choices.recipe, **choices.user}
            keywords.pop("num_epochs", None)
            train: Callable[..., None] = model.train
            train(choices.epochs, self.train_set, eval_dataset=self.val_set, **keywords)
        else:
            refuse_unknown(choices.user, self.model.option_defaults())
            images = [image for image, *_ in self.val_set.file_list] if self.val_set else []
            job = running.train(replace(self, beats=PairedTest(self.task.review, images)))
        folder, scores = self.start.folder, self.model.card.eval_metrics.values()
        if not all(map(math.isfinite, scores)) and not folder.best_model.exists():
            raise TrainingError(
                f"No epoch had a finite score, so {folder.path} has checkpoints but no "
                f"{BEST_MODEL}. Lower the learning rate, and look at the data with "
                "`paddlekit check`."
            )
        return job
