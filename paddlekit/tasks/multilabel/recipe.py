"""The choices made for a folder with several classes for each image."""

from typing import ClassVar

import numpy as np

from paddlekit.models.backbones import BACKBONES
from paddlekit.models.backbones.dinov2 import STRIDE
from paddlekit.options.keywords import Settings
from paddlekit.preprocessing.small_copies import SmallCopies
from paddlekit.tasks.cls.recipe import WholeImageRecipe
from paddlekit.tasks.frozen_recipe import FrozenRecipe
from paddlekit.tasks.multilabel.families.class_maps import MultiLabelClassifier
from paddlekit.tasks.recipe import Aliases, DemoArguments, Recipe

_FROZEN_SIZES = {"cpu": (160, 320), "gpu": (160, 448)}


class MultiLabelRecipe(WholeImageRecipe):
    batch_for_a_rank: ClassVar = {"cpu": 16, "gpu": 32}
    # Larger than a classifier's, since a class is often a small part of its image.
    largest_size: ClassVar = {"cpu": 256, "gpu": 448}
    rate_at_batch = 1e-3, 16
    extra_settings: ClassVar[Settings] = {}
    selftest_floor = "map", 0.7  # chance is 0.4

    @classmethod
    def demo_arguments(cls) -> DemoArguments:
        sizes: DemoArguments = {"epochs": 10, "image_size": 64, "batch_size": 16}
        return {"backbone": "ResNet18", **sizes, "learning_rate": 1e-3}

    @classmethod
    def other_models(cls) -> Aliases:
        """A classifier's name means its backbone."""
        return {name: (MultiLabelClassifier, {"backbone": name}) for name in BACKBONES}

    def frozen_variant(self) -> Recipe:
        return FrozenMultiLabelRecipe(**vars(self))

    def model_name(self) -> str:
        return MultiLabelClassifier.__name__

    def small_copies(self, size: int) -> SmallCopies | None:
        return self._copies_of_short_side(3 * size // 2, is_smooth=True)


class FrozenMultiLabelRecipe(FrozenRecipe, MultiLabelRecipe):
    steps_wanted: ClassVar = {"cpu": 300, "gpu": 300}
    epoch_range: ClassVar = {"cpu": (5, 100), "gpu": (5, 100)}
    rate_at_batch = 3e-3, 16

    def image_size(self) -> int:
        usual = int(np.clip(round(self.usual_side(max) / 32) * 32, *_FROZEN_SIZES[self.kind]))
        return self._size_in_time(usual, STRIDE)
