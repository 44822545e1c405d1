"""The choices made for a classification folder."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from paddlekit.models.backbones.dinov2 import PATCH
from paddlekit.options.keywords import Settings
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.small_copies import SmallCopies
from paddlekit.tasks.augmentation import COMMON_KINDS, Kinds, common_steps
from paddlekit.tasks.cls.shrinking import RandomShrink
from paddlekit.tasks.cls.transforms import Compose, Normalize, RandomCrop, Resize
from paddlekit.tasks.cls.trial import best_by_trial
from paddlekit.tasks.frozen_recipe import BACKBONE, FrozenRecipe
from paddlekit.tasks.recipe import DemoArguments, Recipe

_IMAGES_FOR_RESNET50 = 2000
_FROZEN_CELLS, _MOST_ENLARGEMENT = (10, 16), 2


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
        return self.tried_size or int(np.clip(side, 64, self.largest_size[self.kind]))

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
        return FrozenClassificationRecipe(**vars(self))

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


class FrozenClassificationRecipe(FrozenRecipe, ClassificationRecipe):
    steps_wanted: ClassVar = {"cpu": 300, "gpu": 300}
    epoch_range: ClassVar = {"cpu": (4, 300), "gpu": (4, 300)}
    rate_at_batch = 1.2e-3, 32

    def model_name(self) -> str:
        return BACKBONE

    def image_size(self) -> int:
        """Small images are enlarged, since a few patches say little."""
        cells = round(self.usual_side(max) * _MOST_ENLARGEMENT / PATCH)
        usual = int(np.clip(cells, *_FROZEN_CELLS)) * PATCH
        return self.tried_size or self._size_in_time(usual, PATCH)

    def small_copies(self, size: int) -> SmallCopies | None:
        return self._copies_of_short_side(3 * size // 2, is_smooth=True)

    def after_trial(self, tuned: Recipe, size: int | None, seed: int) -> Recipe:
        return best_by_trial(self, tuned, size, seed)
