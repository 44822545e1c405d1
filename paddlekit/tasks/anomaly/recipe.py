"""The choices made for a folder of good images."""

import functools
import math
import operator
from dataclasses import fields, replace
from typing import ClassVar

import numpy as np

from paddlekit.data.labels.folder_data import Entry
from paddlekit.models.backbones import BACKBONES
from paddlekit.models.base import BaseAPI
from paddlekit.options.keywords import Settings
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import logging
from paddlekit.stored.windows import Windows
from paddlekit.tasks.anomaly import scale
from paddlekit.tasks.anomaly.families.nearest_patch import NearestPatch
from paddlekit.tasks.anomaly.trial import shows_defects_whole
from paddlekit.tasks.augmentation import Kinds
from paddlekit.tasks.cls.transforms import Compose, Normalize, SmoothResize
from paddlekit.tasks.frozen_recipe import FrozenRecipe
from paddlekit.tasks.recipe import Aliases, DemoArguments, Recipe

_CELL = 16
_MOST_CELLS = {"cpu": 32 * 32, "gpu": 48 * 48}  # the first is AnomalyDINO's
_LEAST_SIZE, _MOST_ENLARGEMENT = 224, 16 / 14  # so that a patch is 14 of the image's own pixels
# Two slow cores take about ten minutes for these, with the memory bank that is made from them.
_PATCHES_IN_A_RUN = {"cpu": 800_000, "gpu": 4_000_000}
_STORE_FOR_WINDOWS = 16384


class AnomalyRecipe(Recipe):
    batch_for_a_rank: ClassVar = {"cpu": 1, "gpu": 8}
    transforms_in_words = "whole images, or their tiles, stretched to the usual shape"
    trains_on_tiles = size_is_long_side = True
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
        return FrozenAnomalyRecipe(**{own.name: getattr(self, own.name) for own in fields(self)})

    def model_name(self) -> str:
        return NearestPatch.__name__

    def arguments_for_data(self, model: type[BaseAPI]) -> dict[str, object]:
        has_more_looks = self.tile_size() and model is NearestPatch
        return {"store_size": _STORE_FOR_WINDOWS} if has_more_looks else {}

    @functools.cached_property
    def _sides(self) -> tuple[float, float]:
        """The usual long and short side of a photo."""
        return self.usual_side(max), self.usual_side(min)

    @property
    def _scored(self) -> list[Entry]:
        return self.data.splits.get(self.data.scored_split, [])

    @property
    def _workload(self) -> scale.Workload:
        patches = min(_PATCHES_IN_A_RUN[self.kind], self.patches_in_time)
        return scale.Workload(math.prod(self._sides), self.images, len(self._scored), patches)

    @functools.cached_property
    def _small_defect(self) -> float | None:
        return scale.small_defect(self._scored)

    def _size_for(self, long: float, short: float) -> int:
        most = math.sqrt(_MOST_CELLS[self.kind] * long / short) * _CELL
        return round(min(max(long * _MOST_ENLARGEMENT, _LEAST_SIZE), most) / _CELL) * _CELL

    def tile_size(self) -> int | None:
        long = self._sides[0]
        if self.tile is not None:
            return self.tile if 0 < self.tile < long else None
        whole_cell = long / self._size_for(*self._sides) * _CELL
        if whole_cell < scale.LEAST_GAIN * scale.FINEST_CELL:
            return None
        cell = scale.cell_for(whole_cell, self._small_defect, self._workload)
        return cell and cell * scale.WINDOW_CELLS

    def windows(self, size: int) -> Windows | None:
        """The whole photo is always looked at too, since a missing part may show in no window."""
        if (side := self.tile_size()) is None:
            return None
        return Windows(side, side * scale.OVERLAP_CELLS // scale.WINDOW_CELLS, overview=True)

    def image_size(self) -> int:
        if (side := self.tile_size()) is None:
            return self._size_for(*self._sides)
        return self._size_for(side, side) if self.tile else scale.WINDOW_CELLS * _CELL

    def training_entries(self, size: int) -> list[Entry]:
        entries = self.data.splits["train"]
        if (side := self.tile_size()) is None:
            return entries
        count = self._workload.training_photos(side / size * _CELL)
        if count < len(entries):
            logging.info_once(
                f"In tiles there is time for {count} of the {len(entries)} good photos, which are "
                "spread evenly over the folder. A larger --tile takes more of them.",
                kind=f"{count} good photos of {self.data.root}",
            )
        return scale.spread_over(entries, count)

    def basic_augmentation(self, size: int) -> Kinds:
        """A mirrored part may well be a defective one."""
        return frozenset()

    def eval_transforms(self, size: int) -> Chain:
        sides = np.array([self.usual_side(operator.itemgetter(axis)) for axis in (0, 1)])
        sides = sides.clip(max=self.tile_size() or math.inf)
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

    def after_trial(self, tuned: Recipe, size: int | None, seed: int) -> Recipe:
        """Defective photos without masks can still show that tiles would only cost time."""
        if self.tile is not None or not self.tile_size() or self._small_defect is not None:
            return self
        whole = replace(self, tile=0)
        transforms = whole.eval_transforms(whole.image_size())
        is_enough = shows_defects_whole(self.data.splits["train"], self._scored, transforms, seed)
        return whole if is_enough else self
