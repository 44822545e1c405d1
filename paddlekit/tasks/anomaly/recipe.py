"""The choices made for a folder of good images."""

import math
import operator
from typing import ClassVar

import numpy as np

from paddlekit.models.backbones import BACKBONES
from paddlekit.options.keywords import Settings
from paddlekit.preprocessing.base import Chain
from paddlekit.tasks.anomaly.families.nearest_patch import NearestPatch
from paddlekit.tasks.augmentation import Kinds
from paddlekit.tasks.cls.transforms import Compose, Normalize, SmoothResize
from paddlekit.tasks.frozen_recipe import FrozenRecipe
from paddlekit.tasks.recipe import Aliases, DemoArguments, Recipe

_CELL = 16
_MOST_CELLS = {"cpu": 32 * 32, "gpu": 48 * 48}  # the first is AnomalyDINO's
_LEAST_SIZE, _MOST_ENLARGEMENT = 224, 16 / 14  # so that a patch is 14 of the image's own pixels


class AnomalyRecipe(Recipe):
    batch_for_a_rank: ClassVar = {"cpu": 1, "gpu": 8}
    transforms_in_words = "whole images, stretched to their usual shape"
    known_augmentation = ()
    selftest_floor = "image_auroc", 0.8  # chance is 0.5

    @classmethod
    def demo_arguments(cls) -> DemoArguments:
        return {"backbone": "ResNet18", "image_size": 128}

    @classmethod
    def other_models(cls) -> Aliases:
        """A classifier's name means its backbone."""
        return {name: (NearestPatch, {"backbone": name}) for name in BACKBONES}

    def frozen_variant(self) -> Recipe:
        return FrozenAnomalyRecipe(**vars(self))

    def model_name(self) -> str:
        return NearestPatch.__name__

    def image_size(self) -> int:
        long, short = self.usual_side(max), self.usual_side(min)
        most = math.sqrt(_MOST_CELLS[self.kind] * long / short) * _CELL
        return round(min(max(long * _MOST_ENLARGEMENT, _LEAST_SIZE), most) / _CELL) * _CELL

    def basic_augmentation(self, size: int) -> Kinds:
        """A mirrored part may well be a defective one."""
        return frozenset()

    def eval_transforms(self, size: int) -> Chain:
        sides = np.array([self.usual_side(operator.itemgetter(axis)) for axis in (0, 1)])
        cells = np.rint(sides / sides.max() * size / _CELL).clip(2).astype(int)
        return Compose([SmoothResize((cells * _CELL).tolist()), Normalize(**self.rgb_bands())])

    train_transforms = eval_transforms

    def batch_size(self, ranks: int, size: int) -> int:
        return self.full_batch(size)

    def epochs(self, steps_per_epoch: int, size: int) -> int:
        return 1

    def settings(self, *_: object, **__: object) -> Settings:
        return {}


class FrozenAnomalyRecipe(AnomalyRecipe, FrozenRecipe):
    """It takes no steps either, so its own choices come before those of a frozen recipe."""
