"""The choices for a detector on frozen DINOv2."""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np

from paddlekit.data.labels.folder_data import Entry
from paddlekit.models.backbones import dinov2
from paddlekit.models.base import BaseAPI
from paddlekit.options.keywords import Settings
from paddlekit.paddlex.transforms.det import Compose
from paddlekit.preprocessing.base import Chain
from paddlekit.tasks.augmentation import COMMON_KINDS, Kinds, common_steps
from paddlekit.tasks.det.families.fcos import FCOS
from paddlekit.tasks.det.transforms.steps import Normalize, Padding
from paddlekit.tasks.det.trial import frozen_features_win, have_varied_looks
from paddlekit.tasks.det.tuned_recipe import TunedDetectionRecipe
from paddlekit.tasks.frozen_recipe import BACKBONE, FrozenRecipe
from paddlekit.tasks.recipe import Recipe

_FROZEN_SIZES, SMALL_FOR_PATCHES = (320, 448), 1.5 * dinov2.STRIDE
_ENCODED_PIXELS = 120e6  # what passes DINOv2 on two cores in a few minutes
_ENCODING_WORK, _ENCODING_SHARE = "encoding_gflop", 0.55  # its key in `searched`, and of the budget
_FEWEST_VIEWS, _MOST_VIEWS, _MOST_COPIES, _ENOUGH_VIEWS = 2, 8, 3, 2400


class FrozenDetectionRecipe(FrozenRecipe, TunedDetectionRecipe):
    """FCOS on DINOv2's patches, for large objects. It sees a few fixed views of each image."""

    steps_wanted: ClassVar = {"cpu": 1200, "gpu": 1200}
    encoding_share = 0.5
    needs_trial = shrinks_mosaics = True
    lead_needed: ClassVar[float] = 1.0
    """The share of the usual lead by which it must win its trial."""

    @classmethod
    def beside(cls, tuned: TunedDetectionRecipe) -> Recipe | None:
        """Random windows never repeat, so with tiles no features could be kept."""
        searched = {_ENCODING_WORK: round(_ENCODING_SHARE * tuned.budget.gflop), **tuned.searched}
        return None if tuned.tile_size() else replace(tuned.as_kind(cls), tile=0, searched=searched)

    def suits_data(self) -> bool:
        """A GPU starts from a whole detector. An object must span more than one patch."""
        has_large_objects = self._small_share() * _FROZEN_SIZES[1] >= SMALL_FOR_PATCHES
        if self.kind != "cpu" or self.bands or self._family is not FCOS or not has_large_objects:
            return False
        is_chosen = bool(self.model or self.backbone)
        return is_chosen or (
            self.symmetry is not None and have_varied_looks(self.symmetry.examples)
        )

    def after_trial(self, tuned: Recipe, size: int | None, seed: int) -> Recipe:
        assert self.symmetry is not None
        size = size or self.image_size()
        wins = frozen_features_win(self.symmetry.examples, size, self.lead_needed)
        return self if wins else tuned

    def _has_no_small_objects(self, size: int) -> bool:
        return True

    def image_size(self) -> int:
        wanted = np.clip(SMALL_FOR_PATCHES / self._small_share(), *_FROZEN_SIZES)
        usual = math.ceil(wanted / 32) * 32
        return self._size_in_time(usual, dinov2.STRIDE, math.prod(self._canvas(usual)) / usual**2)

    def _affordable_views(self, size: int) -> int:
        """How many views DINOv2 may encode for the whole run."""
        side = math.sqrt(math.prod(self._canvas(size))) * dinov2.PATCH / dinov2.STRIDE
        work = self.searched[_ENCODING_WORK]
        assert isinstance(work, int)
        return int(work / dinov2.gflop(self.backbone or BACKBONE, side))

    def _copies(self, size: int) -> int:
        """An epoch shows each of a few images several times, each time with views of its own."""
        views = min(self._affordable_views(size), _ENOUGH_VIEWS)
        return int(np.clip(views // (_MOST_VIEWS * self._repeats.sum()), 1, _MOST_COPIES))

    def usual_augmentation(self, size: int) -> Kinds:
        """Each view costs a pass of DINOv2, so many images get only flips, or none."""
        pixels = self.images * math.prod(self._canvas(size))
        in_time = self.patches_in_time * dinov2.STRIDE**2
        is_affordable = self._affordable_views(size) >= _FEWEST_VIEWS * self._repeats.sum()
        if is_affordable and _FEWEST_VIEWS * pixels <= in_time:
            return self._varied_views()
        return frozenset({"flip"} if 2 * pixels <= min(_ENCODED_PIXELS, in_time) else ())

    def _has_fixed_views(self, size: int) -> bool:
        return {"crop", "zoom"} <= (kinds := self.augmentation(size)) and "scale" not in kinds

    def _window(self, size: int) -> tuple[int, int]:
        """DINOv2 attends to the whole image, so it learns from views of the full size."""
        return self._canvas(size)

    def _on_cpu_windows(self, size: int) -> bool:
        return not self._has_fixed_views(size) and super()._on_cpu_windows(size)

    def training_entries(self, size: int) -> list[Entry]:
        if not self._has_fixed_views(size):
            return super().training_entries(size)
        return self._repeated(np.rint(self._repeats * self._copies(size)).astype(int))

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
        # Rebalancing would make all mosaics anew in each epoch. Rare classes are repeated anyway.
        if "rebalance" in chosen and "mosaic" in (self.augment or ()):
            chosen["rebalance"] = False
        return chosen

    def train_transforms(self, size: int) -> Chain:
        if (kinds := self.augmentation(size)) - {*COMMON_KINDS}:
            chain = super().train_transforms(size)
            if self._has_fixed_views(size):
                views = self._affordable_views(size) // self.samples(size)
                chain.views = int(np.clip(views, 1, _MOST_VIEWS))
            return chain
        # One size for all, since the padding of a batch would make each image a new view.
        padding = Padding(target_size=size if "turn" in kinds else self._canvas(size))
        normalize = Normalize(**self.rgb_bands())
        return Compose([self._resize(size), *common_steps(kinds), normalize, padding])
