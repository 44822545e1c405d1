"""What a task's recipe decides, and the choices that all tasks make alike."""

import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, TypedDict, cast

import numpy as np

from paddlekit.data.labels.folder_data import Entry, FolderData
from paddlekit.data.loading.windows import WindowSampling
from paddlekit.engine.optimizers import backbone_parameters
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import own_path, size_and_orientation
from paddlekit.models.backbones import dinov2
from paddlekit.models.base import BaseAPI
from paddlekit.models.fitting import Fitting
from paddlekit.models.subclasses import accepts, class_for
from paddlekit.nn.cpu import fusing
from paddlekit.nn.feature_cache import FeatureCache
from paddlekit.options.keywords import Settings
from paddlekit.options.settings import implied_schedule
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.small_copies import SmallCopies
from paddlekit.runtime import checks
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import open_model_folder
from paddlekit.stored.windows import Windows
from paddlekit.tasks.augmentation import COMMON_KINDS, Kinds
from paddlekit.tasks.probing.symmetry import Symmetry
from paddlekit.tasks.search import Budget, Searched

Pretrained = PathLike | None  # what `pretrain_weights` takes
DeviceKind = Literal["cpu", "gpu"]
Aliases = dict[str, tuple[type[BaseAPI], Mapping[str, object]]]

SMALLEST_SIZE = 32

_WARMUP_SHARE, _WARMUP_RISE = 0.1, 25
# SegFormer's AdamW rate for new layers, with its batch. Larger batches raise it only so far.
_GPU_RATE, _GPU_RATE_BATCH, _MOST_GPU_RATE = 6e-4, 16, 1e-3
_LEAST_FOR_A_GPU = 8  # images, from which each BatchNorm takes its statistics
_IMAGES_MEASURED = 32
_EARLY_LAYERS = ("backbone.stem", "backbone.stages.0")


class DemoArguments(TypedDict, total=False):
    model: str | BaseAPI
    backbone: str
    epochs: int
    image_size: int
    batch_size: int
    learning_rate: float


class TriedModel(NamedTuple):
    """The model that a trial has built, and the frozen features that it has computed with it."""

    model: BaseAPI
    features: FeatureCache | None = None


def card_of(weights: Pretrained) -> ModelCard | None:
    """The card of `pretrain_weights`, if those are a model folder."""
    # A dataset's folder may well have one of these names.
    is_name = str(weights).upper() in ("IMAGENET", "COCO", "CITYSCAPES", "DOTA", "PASCALVOC")
    if isinstance(weights, str | Path) and not is_name and Path(weights).is_dir():
        return open_model_folder(weights)[1]
    return None


def is_for_backbone(weights: Pretrained) -> bool:
    """Whether `pretrain_weights` leaves the shape of the layers after the backbone free."""
    return weights is None or str(weights).upper() in ("IMAGENET", "PADDLECLAS")


def backbone_of(card: ModelCard) -> str:
    """The name under which other tasks know a model's backbone."""
    if card.custom_class:
        return card.model
    return (
        class_for(card, BaseAPI, Path(card.folder or ""))(**card.init_params).backbone or card.model
    )


@dataclass(frozen=True)
class Recipe:
    """Chooses the model, image size, transforms and schedule for one dataset on one device.

    The class's tables have a row for each `kind` of device. `bands` holds the statistics of a
    raster's channels, and is empty for photos.
    """

    data: FolderData
    kind: DeviceKind
    bands: Mapping[str, list[float]] = field(default_factory=dict)
    colours: Mapping[str, list[float]] = field(
        default_factory=dict
    )  # Normalize's, if not ImageNet's
    tile: int | None = None  # the user's, or 0 for whole images, in a recipe that `trains_on_tiles`
    augment: Kinds | None = None  # the user's, or a resumed run's
    model: type[BaseAPI] | None = None  # if the user's choices imply one
    backbone: str | None = None  # likewise
    allows_amp: bool = True  # unless the user has turned it off
    tried: TriedModel | None = None  # if a trial has built the run's model
    patches_in_time: float = math.inf  # how many can pass DINOv2 within a time limit
    symmetry: Symmetry | None = None  # says which flips and turns a new run's labels survive
    budget: Budget = field(default_factory=Budget)  # what any search has left of it
    searched: Searched = field(default_factory=dict)  # by this run, or by the resumed one

    batch_for_a_rank: ClassVar[Mapping[str, int]]
    steps_wanted: ClassVar[Mapping[str, int]]
    epoch_range: ClassVar[Mapping[str, tuple[int, int]]]
    rate_at_batch: ClassVar[tuple[float, int]]
    extra_settings: ClassVar[Settings]
    transforms_in_words: ClassVar[str]
    known_augmentation: ClassVar[Sequence[str]] = COMMON_KINDS
    published_size: ClassVar[int] = 512
    """The side at which the list of models counts FLOPs."""
    trains_on_tiles: ClassVar[bool] = False
    size_is_long_side: ClassVar[bool] = False
    """Whether an image size that the user gives is that of the whole image, and rules tiles out."""
    varies_backbone: ClassVar[bool] = True
    """Whether another network of the same kind is another backbone, or else another model."""
    dataset_arguments: ClassVar[Collection[str]] = ("num_classes",)
    """The model's arguments that are not taken over from the weights of an earlier model."""
    selftest_floor: ClassVar[tuple[str, float]]
    """A metric, and a score on the demo's data that no untrained default model reaches."""

    @classmethod
    def demo_arguments(cls) -> DemoArguments:
        """Arguments of `paddlekit.train` that learn the demo's data in a minute."""
        raise NotImplementedError

    @classmethod
    def other_models(cls) -> Aliases:
        """Names that mean another class and arguments for this task than they usually do."""
        return {}

    def frozen_variant(self) -> "Recipe | None":
        """The recipe for the same data that trains only a head on DINOv2, if the task has one."""
        return None

    def student_variant(self) -> "Recipe":
        """The recipe for a model that learns from OWLViT's drafts, and must be far faster."""
        return self

    @property
    def has_nothing_to_gain(self) -> bool:
        """Whether its search has left a finished model, which more time would not improve."""
        return False

    def useful_gflop(self, size: int) -> float:
        """The work past which training gains nothing, so that a longer time limit is not filled."""
        return math.inf

    def smaller_model(self) -> list[str]:
        """The command line's words for a much faster model of the task, if this one is slow."""
        return []

    @property
    def images(self) -> int:
        return len(self.data.splits["train"])

    @property
    def channels(self) -> int:
        return len(self.bands["mean"]) if self.bands else 3

    def usual_side(self, pick: Callable[[Sequence[int]], int]) -> float:
        """The median side of some training images. `pick` chooses a side, as `min` or `max` do."""
        entries = self.data.splits["train"]
        spread = entries[:: max(1, len(entries) // _IMAGES_MEASURED)]
        return float(np.median([pick(size_and_orientation(own_path(i))[0]) for i, _ in spread]))

    def rgb_bands(self) -> dict[str, list[float]]:
        """Normalize's arguments, for tasks whose transforms turn three channels to RGB."""
        order = -1 if self.channels == 3 else 1
        return {key: value[::order] for key, value in self.bands.items()} or dict(self.colours)

    def tile_size(self) -> int | None:
        """The side of the parts that the images are cut into, if they are."""
        return None

    def windows(self, size: int) -> Windows | None:
        """How a model that must keep to its tiles' scale will look at each photo."""
        return None

    def window_sampling(self, size: int) -> WindowSampling | None:
        """How training draws windows from the photos, if it does not load them whole."""
        return None

    def model_name(self) -> str:
        raise NotImplementedError

    def published_start(self) -> type[BaseAPI] | None:
        """A family with `fine_tuning` that is better than the usual, if its weights can be had."""
        return None

    def model_arguments(
        self, model: type[BaseAPI], fitting: Fitting, weights: Pretrained
    ) -> dict[str, object]:
        """The constructor's arguments but num_classes. `fitting` has the user's backbone."""
        card, inherited = card_of(weights), {}
        if card and card.model == model.__name__:
            own = self.dataset_arguments
            inherited = {name: v for name, v in card.init_params.items() if name not in own}
        backbone = fitting.backbone or inherited.get("backbone")
        if card and card.model_type != model.model_type and accepts(model, "backbone"):
            backbone = backbone or backbone_of(card)
        is_free = card.model != model.__name__ if card else is_for_backbone(weights)
        fitted = model.fitted_arguments(replace(fitting, backbone=backbone, is_shape_free=is_free))
        if not inherited:
            fitted.update(self.arguments_for_data(model))
        return {**inherited, **fitted, **({"backbone": backbone} if backbone else {})}

    def arguments_for_data(self, model: type[BaseAPI]) -> dict[str, object]:
        """The arguments that follow from the data and suit every family of the task."""
        return {}

    def check_image_size(self, size: int) -> None:
        """Warn if the data can't be learned at that size."""

    def image_size(self) -> int:
        raise NotImplementedError

    def basic_augmentation(self, size: int) -> Kinds:
        """The augmentation of a stored run whose record does not name any."""
        return frozenset({"flip"})

    def usual_augmentation(self, size: int) -> Kinds:
        return self.basic_augmentation(size)

    def augmentation(self, size: int) -> Kinds:
        if self.augment is not None:
            return self.augment
        return frozenset(filter(self._keeps_labels, sorted(self.usual_augmentation(size))))

    def _keeps_labels(self, kind: str) -> bool:
        return self.symmetry is None or self.symmetry.keeps_labels(kind)

    def as_recorded(self, kinds: Sequence[str] | None, size: int) -> "Recipe":
        """A copy of this recipe with the augmentation that an earlier run recorded."""
        chosen = self.basic_augmentation(size) if kinds is None else frozenset(kinds)
        return replace(self, augment=chosen)

    def training_entries(self, size: int) -> list[Entry]:
        """The entry for each sample of an epoch. An image may come several times."""
        return self.data.splits["train"]

    def samples(self, size: int) -> int:
        """The number of samples in an epoch."""
        return len(self.training_entries(size))

    def train_transforms(self, size: int) -> Chain:
        raise NotImplementedError

    def small_copies(self, size: int) -> SmallCopies | None:
        """How to cache shrunken copies of photos that are far larger than `size`, if at all."""
        return None

    def training_cache(self, size: int) -> SmallCopies | None:
        """What a run keeps of its images. On a CPU, loading them again would slow the network."""
        if self.window_sampling(size):  # whose sampler keeps the photos
            return None
        copies = self.small_copies(size)
        if self.kind == "cpu":
            copies = copies or SmallCopies(sys.maxsize)
            copies.keeps_transformed = True
        return copies

    def _copies_of_short_side(self, side: int, is_smooth: bool) -> SmallCopies | None:
        long, short = self.usual_side(max), self.usual_side(min)
        is_worth_it = short >= 2 * side
        return SmallCopies(round(side * long / short), is_smooth=is_smooth) if is_worth_it else None

    def eval_transforms(self, size: int) -> Chain:
        raise NotImplementedError

    def lr_scale(self, network: BaseAPI, weights: Pretrained) -> float:
        return 1.0

    def full_batch(self, size: int) -> int:
        """The batch size for one rank, where there are enough images."""
        return self.batch_for_a_rank[self.kind]

    def batch_size(self, ranks: int, size: int) -> int:
        """Small sets get small batches, so that an epoch still has several updates."""
        most = self.full_batch(size) * ranks
        wanted = min(most, max(8, self.images // 8 // 8 * 8), self.images)
        if self.kind == "gpu":
            wanted = max(wanted, min(self._least_for_a_gpu * ranks, self.images))
        return max(ranks, wanted - wanted % ranks)

    @property
    def _least_for_a_gpu(self) -> int:
        return min(_LEAST_FOR_A_GPU, self.batch_for_a_rank["gpu"])

    def gpus_filled(self, available: int) -> int:
        """How many GPUs get a full share of a batch that is at most an eighth of the images."""
        return int(np.clip(self.images // 8 // self._least_for_a_gpu, 1, available))

    def epochs(self, steps_per_epoch: int, size: int) -> int:
        wanted = math.ceil(self.steps_wanted[self.kind] / steps_per_epoch)
        return int(np.clip(wanted, *self.epoch_range[self.kind]))

    def _adamw_rate(self, batch_size: int, network: BaseAPI, weights: Pretrained) -> float:
        usual, usual_batch = self.rate_at_batch
        rate = usual * math.sqrt(batch_size / usual_batch) * network.lr_scale
        if self.kind == "gpu":
            rate = min(rate, _GPU_RATE * math.sqrt(batch_size / _GPU_RATE_BATCH), _MOST_GPU_RATE)
        return rate * self.lr_scale(network, weights)

    @property
    def _takes_many_steps(self) -> bool:
        """Whether the run is so long that the new layers' rate would erase the backbone."""
        return self.kind == "gpu"

    def _slows_backbone(self, network: BaseAPI, given: Settings) -> bool:
        return (
            self._takes_many_steps
            and given.get("pretrain_weights", "IMAGENET") is not None
            and network.lr_scale == 1  # any other has a rate that is low throughout
            and network.backbone not in dinov2.WEIGHTS  # whose rate falls with depth anyway
            and "learning_rate" not in given  # which then holds for every layer
            and str(given.get("optimizer", "adamw")).lower() == "adamw"
            and bool(backbone_parameters(network.net))
        )

    def _first_layers(self, network: BaseAPI, weights: Pretrained) -> list[str]:
        """The layers to freeze. The first ones suit most photos, and are slow to train on a CPU."""
        if not network.published_weights(weights) or self.kind != "cpu" or self.bands:
            return []
        if network.backbone in dinov2.WEIGHTS:
            return list(dinov2.PRETRAINED_PARTS)
        names = [name for name, _ in network.net.named_parameters()]
        return [p for p in _EARLY_LAYERS if any(name.startswith(p) for name in names)]

    @property
    def uses_amp(self) -> bool:
        """Whether the run and its trials are in mixed precision."""
        return self.allows_amp and (self.kind == "gpu" or fusing.has_bfloat16())

    def _optimisation(
        self, steps: int, batch_size: int, network: BaseAPI, given: Settings, share: float
    ) -> Settings:
        optimizer = given.get("optimizer", "adamw") or "momentum"
        if not isinstance(optimizer, str):  # it has a rate and a schedule of its own
            return {}
        rate = self._adamw_rate(batch_size, network, given.get("pretrain_weights", "IMAGENET"))
        if not (is_adamw := optimizer.lower() == "adamw"):
            rate *= {"momentum": 10, "sgd": 50}.get(optimizer.lower(), 0.3)
        rate = checks.number("learning_rate", given.get("learning_rate", rate * share))
        chosen: Settings = {
            "optimizer": "adamw",
            "learning_rate": float(f"{rate:.2g}"),
            "weight_decay": 0.01 if is_adamw else 1e-4,
            "lr_schedule": implied_schedule(given) or "cosine",
            "warmup_steps": int(_WARMUP_SHARE * steps),
        }
        if given.get("warmup_steps", chosen["warmup_steps"]):
            chosen["warmup_start_lr"] = float(f"{rate / _WARMUP_RISE:.2g}")
        if self._slows_backbone(network, given):
            chosen["backbone_lr_factor"] = "auto"
        return chosen

    def _as_published(self, batch_size: int, network: BaseAPI, given: Settings) -> Settings:
        """The publisher's settings for a whole pretrained model, with the rate for this batch."""
        tuning = network.fine_tuning
        if not tuning or str(given.get("pretrain_weights")).upper() != tuning.weights:
            return {}
        if "optimizer" in given or "learning_rate" in given:  # to which the others belong
            return {"freeze_bn": True} if tuning.settings.get("freeze_bn") else {}
        power = 0.5 if tuning.settings["optimizer"] == "adamw" else 1.0
        rate = tuning.settings["learning_rate"] * (batch_size / tuning.batch_size) ** power
        chosen: Settings = {"backbone_lr_factor": 1.0, **tuning.settings}
        chosen["learning_rate"] = float(f"{rate:.2g}")
        chosen["warmup_start_lr"] = float(f"{rate / _WARMUP_RISE:.2g}")
        return chosen

    def settings(
        self,
        steps_per_epoch: int,
        epochs: int,
        batch_size: int,
        network: BaseAPI,
        given: Settings,
        lr_scale: float = 1.0,
    ) -> Settings:
        """The options that are not `given`, chosen to suit those that are."""
        steps = steps_per_epoch * epochs
        chosen: Settings = {
            **self._optimisation(steps, batch_size, network, given, lr_scale),
            "freeze": self._first_layers(network, given.get("pretrain_weights", "IMAGENET")),
            "amp": self.uses_amp,
            "rebalance": True,
            "use_vdl": True,
            "save_interval_epochs": "auto",
            "log_interval_steps": min(50, max(1, steps_per_epoch // 4, steps // 50)),
            **self.extra_settings,
        }
        if published := self._as_published(batch_size, network, given):
            if "warmup_start_lr" not in chosen:
                published.pop("warmup_start_lr", None)
            chosen.update(published)
        return cast(Settings, {name: v for name, v in chosen.items() if name not in given})
