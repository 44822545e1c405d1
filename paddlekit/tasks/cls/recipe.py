"""The choices made for a classification folder."""

import collections
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, cast

import numpy as np

from paddlekit.data.labels.folder_data import Entry
from paddlekit.models.backbones.dinov2 import PATCH, gflop
from paddlekit.models.base import BaseAPI
from paddlekit.nn.feature_cache import FeatureCache
from paddlekit.options.keywords import Settings
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.small_copies import SmallCopies
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.augmentation import COMMON_KINDS, Kinds, common_steps
from paddlekit.tasks.closed_form import ClosedForm, Folded
from paddlekit.tasks.cls.datasets import ClassificationDataset
from paddlekit.tasks.cls.families.dinov2 import STAGES
from paddlekit.tasks.cls.search.probes import BASE
from paddlekit.tasks.cls.search.race import search_classifier
from paddlekit.tasks.cls.search.refitting import refit_ridge
from paddlekit.tasks.cls.search.tuning import BATCH, Tuning, batch_for
from paddlekit.tasks.cls.shrinking import RandomShrink
from paddlekit.tasks.cls.transforms import Compose, Normalize, RandomCrop, Resize
from paddlekit.tasks.frozen_recipe import BACKBONE, USEFUL_STRETCH, FrozenRecipe
from paddlekit.tasks.recipe import DemoArguments, Pretrained, Recipe
from paddlekit.tasks.search import Wishes

_IMAGES_FOR_RESNET50 = 2000
_FROZEN_CELLS, _MOST_ENLARGEMENT = (10, 16), 2
# With this factor DINOv2's last block learns at 0.0001, and each below it at 0.8 of the next.
_TUNING_RATE, _BACKBONE_RATE_FACTOR = 1e-3, 5.0
# A ridge head is nearly right already, so its steps only mend what it gets wrong in training.
_FITTED_EPOCHS, _FITTED_RATE_SHARE = 2, 0.1
_MOST_REPEATS = 6


class WholeImageRecipe(Recipe):
    """The model always sees all of an image, since its only evidence may lie at an edge."""

    largest_size: ClassVar[Mapping[str, int]]
    steps_wanted: ClassVar = {"cpu": 300, "gpu": 2000}
    epoch_range: ClassVar = {"cpu": (5, 30), "gpu": (15, 60)}
    transforms_in_words = "whole images stretched to a square"
    published_size = 224

    def image_size(self) -> int:
        """No larger than the images are, but large enough for a network of stride 32."""
        side = round(self.usual_side(max) / 32) * 32
        return int(np.clip(side, 64, self.largest_size[self.kind]))

    def train_transforms(self, size: int) -> Chain:
        kinds, (*sizing, normalize) = self.augmentation(size), self.eval_transforms(size).transforms
        if "crop" in kinds:
            sizing = [RandomCrop(size, lower_scale=0.5)]
        if "scale" in kinds:
            sizing.append(RandomShrink())
        return Compose([*sizing, *common_steps(kinds), normalize])

    def eval_transforms(self, size: int) -> Chain:
        """Large photos are averaged down, as picking pixels would turn fine textures to noise."""
        resize = Resize(size, "AREA" if self.usual_side(min) > size else "LINEAR")
        return Compose([resize, Normalize(**self.rgb_bands())])


class ClassificationRecipe(WholeImageRecipe):
    batch_for_a_rank: ClassVar = {"cpu": 32, "gpu": 32}
    largest_size: ClassVar = {"cpu": 160, "gpu": 224}
    rate_at_batch = 3e-3, 32
    extra_settings: ClassVar[Settings] = {"label_smoothing": 0.1}
    known_augmentation = *COMMON_KINDS, "crop", "scale"
    varies_backbone = False
    selftest_floor = "acc1", 0.8  # chance is a third

    def frozen_variant(self) -> Recipe:
        return DINOv2ClassificationRecipe(**vars(self))

    def model_name(self) -> str:
        return (
            "ResNet50" if self.kind == "gpu" and self.images >= _IMAGES_FOR_RESNET50 else "ResNet18"
        )

    @classmethod
    def demo_arguments(cls) -> DemoArguments:
        sizes: DemoArguments = {"epochs": 8, "image_size": 48, "batch_size": 16}
        return {"model": "ResNet18", **sizes, "learning_rate": 1e-3}

    def basic_augmentation(self, size: int) -> Kinds:
        return frozenset({"flip", "scale"})

    def small_copies(self, size: int) -> SmallCopies | None:
        return self._copies_of_short_side(2 * size, is_smooth=True)


class DINOv2ClassificationRecipe(FrozenRecipe, ClassificationRecipe, ClosedForm):
    """It trains a head on frozen DINOv2, unless its search has found that tuning DINOv2 pays.

    A search leaves the `size`, and either the `tuned_backbone` and its `tuned_stages`, with the
    `samples` that they are still to learn from, or whether the head `is_fitted` to all the images.
    """

    steps_wanted: ClassVar = {"cpu": 300, "gpu": 300}
    epoch_range: ClassVar = {"cpu": (4, 300), "gpu": (4, 300)}
    rate_at_batch = 1.2e-3, 32

    def _found(self, name: str) -> int:
        return cast(int, self.searched.get(name, 0))

    @property
    def _tuned_stages(self) -> int:
        return self._found("tuned_stages")

    @property
    def has_nothing_to_gain(self) -> bool:
        return bool(self._found("is_fitted")) and not self.budget.is_running_late

    def useful_gflop(self, size: int) -> float:
        if not self._tuned_stages:
            return math.inf
        backbone, samples = str(self.searched["tuned_backbone"]), self._found("samples")
        tuning = Tuning(backbone, size, self._tuned_stages, USEFUL_STRETCH * samples)
        # A blend's frozen part, which may be the wider DINOv2, sees each image too.
        images = len(self.data.entries)
        return tuning.gflop(tuning.samples, images) + images * gflop(BASE, size)

    @property
    def is_all_closed_form(self) -> bool:
        return bool(self._found("is_fitted"))

    def refit(self, model: BaseAPI, transforms: Chain, cache: FeatureCache | None) -> Folded:
        is_blend = self._tuned_stages and model.card.init_params.get("probe")
        has_ridge = is_blend or self.is_all_closed_form
        return refit_ridge(self, model, transforms, cache) if has_ridge else []

    def model_name(self) -> str:
        return BACKBONE

    def after_search(self, wishes: Wishes) -> Recipe:
        return search_classifier(self, wishes)

    def following(self, parent: ModelCard) -> FrozenRecipe:
        """Its heads are of most use at the size for which they were fitted."""
        size = parent.recipe.get("searched", {}).get("size")
        is_classifier = parent.model_type == ClassificationDataset.model_type
        return replace(self, searched={"size": size}) if size and is_classifier else self

    def image_size(self) -> int:
        """Small images are enlarged, since a few patches say little."""
        cells = round(self.usual_side(max) * _MOST_ENLARGEMENT / PATCH)
        usual = int(np.clip(cells, *_FROZEN_CELLS)) * PATCH
        return self._found("size") or self._size_in_time(usual, PATCH)

    def small_copies(self, size: int) -> SmallCopies | None:
        return self._copies_of_short_side(3 * size // 2, is_smooth=True)

    def usual_augmentation(self, size: int) -> Kinds:
        """While some stages are frozen, each new view would have to pass through them."""
        return frozenset({"scale", "colour"} if self._tuned_stages == STAGES else ())

    def training_entries(self, size: int) -> list[Entry]:
        """In tuning, a rare class's images come more often, by the square root of its rarity."""
        entries = self.data.splits["train"]
        if not self._tuned_stages:
            return entries
        counts = collections.Counter(label for _, label in entries)
        usual = np.median([counts[label] for _, label in entries])
        repeats = {label: math.sqrt(usual / count) for label, count in counts.items()}
        return [e for e in entries for _ in range(round(np.clip(repeats[e[1]], 1, _MOST_REPEATS)))]

    def batch_size(self, ranks: int, size: int) -> int:
        if not self._tuned_stages:
            return super().batch_size(ranks, size)
        backbone = str(self.searched["tuned_backbone"])
        most = batch_for(backbone, size, self._tuned_stages) if self.kind == "cpu" else BATCH
        return max(1, min(most, self.images) // ranks) * ranks

    def epochs(self, steps_per_epoch: int, size: int) -> int:
        if self._tuned_stages:
            return max(1, round(self._found("samples") / self.samples(size)))
        return _FITTED_EPOCHS if self._found("is_fitted") else super().epochs(steps_per_epoch, size)

    def _first_layers(self, network: BaseAPI, weights: Pretrained) -> list[str]:
        has_probe = bool(network.card.init_params.get("probe"))
        if not self._tuned_stages:
            frozen = super()._first_layers(network, weights)
            return [*frozen, "probe.backbone"] if has_probe else frozen
        frozen = [f"backbone.stages.{number}" for number in range(STAGES - self._tuned_stages)]
        frozen = ["backbone.stem", *frozen] if frozen else []
        return [*frozen, "probe"] if has_probe else frozen

    def _adamw_rate(self, batch_size: int, network: BaseAPI, weights: Pretrained) -> float:
        if self._tuned_stages:
            return _TUNING_RATE * math.sqrt(batch_size / BATCH)
        rate = super()._adamw_rate(batch_size, network, weights)
        return rate * _FITTED_RATE_SHARE if self._found("is_fitted") else rate

    def settings(
        self,
        steps_per_epoch: int,
        epochs: int,
        batch_size: int,
        network: BaseAPI,
        given: Settings,
        lr_scale: float = 1.0,
    ) -> Settings:
        chosen = super().settings(steps_per_epoch, epochs, batch_size, network, given, lr_scale)
        if self._tuned_stages:
            chosen["backbone_lr_factor"] = _BACKBONE_RATE_FACTOR
        elif self._found("is_fitted") and "label_smoothing" in chosen:
            chosen["label_smoothing"] = 0.0  # It would undo the calibration of the scores.
        return chosen
