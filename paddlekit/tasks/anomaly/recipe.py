"""The choices made for a folder of good images."""

import functools
import math
from dataclasses import fields, replace
from typing import ClassVar

import numpy as np

from paddlekit.data.labels.folder_data import Entry
from paddlekit.data.spreading import spread_over
from paddlekit.io.imaging.images import own_path, size_and_orientation
from paddlekit.models.backbones import BACKBONES, dinov2
from paddlekit.models.base import BaseAPI
from paddlekit.options.keywords import Settings
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import logging
from paddlekit.stored.windows import Windows
from paddlekit.tasks.anomaly import scale
from paddlekit.tasks.anomaly.families.nearest_patch import STORE_SIZE, NearestPatch
from paddlekit.tasks.anomaly.transforms import CELL, LEAST_CELLS, Rescale
from paddlekit.tasks.anomaly.trial import shows_defects_whole
from paddlekit.tasks.augmentation import Kinds
from paddlekit.tasks.cls.transforms import Compose, Normalize, SmoothResize
from paddlekit.tasks.frozen_recipe import BACKBONE, FrozenRecipe
from paddlekit.tasks.recipe import Aliases, DemoArguments, Recipe

_MOST_CELLS = {"cpu": 32 * 32, "gpu": 48 * 48}  # the first is AnomalyDINO's
_LEAST_SIZE, _ENLARGEMENT = 224, 16 / 14  # so that a patch is 14 of the image's own pixels
# Two slow cores take about ten minutes for these, with the memory bank that is made from them.
_PATCHES_IN_A_RUN = {"cpu": 800_000, "gpu": 4_000_000}
_STORE_FOR_WINDOWS = 16384
_GFLOP_FOR_A_DISTANCE = 2 * 4 * 384 / 1e9  # for the four stages of DINOv2-small
_FINER_ENLARGEMENT, _ITS_SHARE = 16 / 10, 0.5  # of the budget, since it gains only about a point
_LEAST_WHOLE_PHOTOS = 100  # to train on, however many test photos use up the budget
_SHAPES_MEASURED, _LARGEST_AREA = 256, 1.5  # times the mean one, which bounds the latency


class AnomalyRecipe(Recipe):
    batch_for_a_rank: ClassVar = {"cpu": 1, "gpu": 8}
    transforms_in_words = "whole images, or their tiles, resized"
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

    @functools.cached_property
    def _shapes(self) -> np.ndarray:
        """The width and height of some training photos."""
        entries = spread_over(self.data.splits["train"], _SHAPES_MEASURED)
        return np.array([size_and_orientation(own_path(image))[0] for image, _ in entries])

    @property
    def uses_amp(self) -> bool:
        """Distances are too small for bfloat16, so the budget must not count on its speed."""
        return False

    def _patches_in_budget(self, cells: float, store: int) -> float:
        """How many patches the run may look at, in views of that many and with that memory bank."""
        return math.inf

    @property
    def _workload(self) -> scale.Workload:
        in_budget = self._patches_in_budget(scale.WINDOW_CELLS**2, _STORE_FOR_WINDOWS)
        patches = min(_PATCHES_IN_A_RUN[self.kind], self.patches_in_time, in_budget)
        return scale.Workload(math.prod(self._sides), self.images, len(self._scored), patches)

    @functools.cached_property
    def _small_defect(self) -> float | None:
        return scale.small_defect(self._scored)

    def _size_for(self, long: float, short: float, enlargement: float = _ENLARGEMENT) -> int:
        most = math.sqrt(_MOST_CELLS[self.kind] * long / short) * CELL
        return round(min(max(long * enlargement, _LEAST_SIZE), most) / CELL) * CELL

    def tile_size(self) -> int | None:
        long = self._sides[0]
        if self.tile is not None:
            return self.tile if 0 < self.tile < long else None
        whole_cell = long / self._size_for(*self._sides) * CELL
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
        return self._size_for(side, side) if self.tile else scale.WINDOW_CELLS * CELL

    def training_entries(self, size: int) -> list[Entry]:
        entries = self.data.splits["train"]
        if side := self.tile_size():
            count, cure = self._workload.training_photos(side / size * CELL), "A larger --tile"
        else:
            cells = self._usual_cells(size).prod()
            affordable = self._patches_in_budget(cells, STORE_SIZE) / cells - len(self._scored)
            count = int(min(len(entries), max(_LEAST_WHOLE_PHOTOS, affordable)))
            cure = "A longer --time-limit"
        if count < len(entries):
            logging.info_once(
                f"There is time for {count} of the {len(entries)} good photos, which are spread "
                f"evenly over the folder. {cure} takes more of them.",
                kind=f"{count} good photos of {self.data.root}",
            )
        return spread_over(entries, count)

    def basic_augmentation(self, size: int) -> Kinds:
        """A mirrored part may well be a defective one."""
        return frozenset()

    def _usual_cells(self, size: int) -> np.ndarray:
        """The columns and rows of patches in a usual photo, or in a tile."""
        sides = np.median(self._shapes, axis=0).clip(max=self.tile_size() or math.inf)
        return np.rint(sides / sides.max() * size / CELL).clip(LEAST_CELLS).astype(int)

    def eval_transforms(self, size: int) -> Chain:
        """Photos of many shapes are cut from one camera's view, so they keep a common scale."""
        usual, normalize = self._usual_cells(size) * CELL, Normalize(**self.rgb_bands())
        if self.tile_size() or not scale.shapes_vary(self._shapes):
            return Compose([SmoothResize(usual.tolist()), normalize])
        factor = scale.common_factor(self._shapes, pixels := int(usual.prod()), _LARGEST_AREA)
        return Compose([Rescale(factor, round(_LARGEST_AREA * pixels)), normalize])

    train_transforms = eval_transforms

    def batch_size(self, ranks: int, size: int) -> int:
        return self.full_batch(size)

    def epochs(self, steps_per_epoch: int, size: int) -> int:
        return 1

    def settings(self, *_: object, **__: object) -> Settings:
        return {}


class FrozenAnomalyRecipe(AnomalyRecipe, FrozenRecipe):
    """It takes no steps either, so its own choices come before those of a frozen recipe."""

    def arguments_for_data(self, model: type[BaseAPI]) -> dict[str, object]:
        levels = {"multi_level": True} if model is NearestPatch else {}
        return {**super().arguments_for_data(model), **levels}

    def _patches_in_budget(self, cells: float, store: int) -> float:
        """A patch meets the memory bank about twice, as screening may take another round."""
        name, side = self.backbone or BACKBONE, math.ceil(math.sqrt(cells))
        encoding = dinov2.gflop(name, side * dinov2.PATCH) / side**2
        return self.budget.gflop / (encoding + 2 * store * _GFLOP_FOR_A_DISTANCE)

    def image_size(self) -> int:
        """Small photos are enlarged as far as the budget allows, which shows small defects best."""
        if self.tile_size():
            return super().image_size()
        least, most = super().image_size(), self._size_for(*self._sides, _FINER_ENLARGEMENT)
        for size in range(most, least, -CELL):
            cells = self._usual_cells(size).prod()
            patches = cells * (self.images + len(self._scored))
            if patches <= _ITS_SHARE * self._patches_in_budget(cells, STORE_SIZE):
                return size
        return least

    def after_trial(self, tuned: Recipe, size: int | None, seed: int) -> Recipe:
        """Defective photos without masks can still show that tiles would only cost time."""
        if self.tile is not None or not self.tile_size() or self._small_defect is not None:
            return self
        whole = replace(self, tile=0)
        transforms = whole.eval_transforms(whole.image_size())
        is_enough = shows_defects_whole(self.data.splits["train"], self._scored, transforms, seed)
        return whole if is_enough else self
