"""The choices for a decoder on frozen DINOv2 that learns from small crops.

Thin and rare regions need many steps, and crops where they lie. DINOv2 still sees each image whole,
or each window of a large one, and only once for each flip.
"""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from paddlekit.data.labels.folder_data import Entry
from paddlekit.data.loading.windows import WindowSampling
from paddlekit.models.backbones.dinov2 import STRIDE
from paddlekit.models.base import BaseAPI
from paddlekit.paddlex.transforms.seg import Compose
from paddlekit.preprocessing.base import Chain
from paddlekit.tasks.augmentation import COMMON_KINDS, Kinds, common_steps
from paddlekit.tasks.recipe import Recipe
from paddlekit.tasks.search import Wishes
from paddlekit.tasks.seg.frozen_recipe import (
    LEAST_BATCH,
    SIDES,
    STEP_GFLOP,
    FrozenSegmentationRecipe,
)
from paddlekit.tasks.seg.thinness import OUTPUT_STRIDE
from paddlekit.tasks.seg.transforms.focus import CropOfScene
from paddlekit.tasks.seg.transforms.steps import ResizeByLong
from paddlekit.tasks.seg.tuned_recipe import USUAL_EPOCHS

_FINE_CROP, _BROAD_CROP = 128, 192
# DINOv2's attention grows with the square of its patches, so it sees larger images at half size.
LONGEST_SIDE, _HALVED_WINDOW = 640, 896
_RASTER_TILES = 256, 512
_STEPS, _MOST_COVERS = (600, 1800), 100  # A run learns each pixel at most that many times.
_LEARNING_SHARE = 0.45  # of the budget
_RARE_ENTRIES = 0.4  # of an epoch


class CropRecipe(FrozenSegmentationRecipe):
    """`size` is the long side to which images are scaled. In tiles, it is the side of a crop."""

    batch_for_a_rank: ClassVar = {"cpu": 12, "gpu": 12}
    rate_at_batch = 3e-3, 12
    known_augmentation: ClassVar[Sequence[str]] = *COMMON_KINDS, "crop", "focus"
    transforms_in_words = "crops along the borders of DINOv2's patches"
    most_enlargement = 2.0

    @property
    def _is_fine(self) -> bool:
        return self.searched["output_stride"] == 1

    def suits_data(self) -> bool:
        """Where DINOv2 has no time to see each image at the scale that it needs, a ResNet does."""
        if self.kind != "cpu" or self.channels not in (1, 3):
            return False
        if self._is_raster and self.tile == 0 and self._sizes.max() > LONGEST_SIDE:
            return False
        needs_scale = self._is_raster or self._side_for_thin_regions
        return not needs_scale or self.views_in_budget(self.image_size()) >= 1

    def after_search(self, wishes: Wishes) -> Recipe:
        self.say_measured()
        return self

    def _in_words(self) -> str:
        return f"small crops, scored at every {'pixel' if self._is_fine else 'fourth pixel'}"

    def arguments_for_data(self, model: type[BaseAPI]) -> dict[str, object]:
        """Crops go where the rare classes are, and weights on top would draw those too wide."""
        return {}

    def _strides(self, size: int) -> dict[str, int]:
        output_stride = 1 if self._is_fine else OUTPUT_STRIDE
        return {"output_stride": output_stride, "patch_stride": self._patch_stride(size)}

    # The scale.

    def tile_size(self) -> int | None:
        """A raster keeps its scale, so it always has tiles, for the larger scenes to come."""
        if self.tile is not None or not self._is_raster:
            return super().tile_size()
        longest = -(-int(self._sizes.max()) // 32) * 32
        return max(longest, _RASTER_TILES[0]) if longest <= LONGEST_SIDE else _RASTER_TILES[1]

    @property
    def _keeps_scale(self) -> bool:
        return bool(self.tile_size()) or self._is_raster

    def image_size(self) -> int:
        if self._keeps_scale:
            return self._usual_crop
        own = int(np.median(self._sizes.max(axis=1)))
        if own <= SIDES[1]:
            return super().image_size()
        size = max(min(own, LONGEST_SIDE), self._long_side(_FINE_CROP) or 0)
        is_affordable = self._side_for_thin_regions or self.views_in_budget(size) >= 1
        return size if is_affordable else super().image_size()

    def _patch_stride(self, size: int) -> int:
        """Thin regions lose little if DINOv2 sees less, and a large photo has many tiles."""
        tile = self.tile_size() or 0
        are_many = self._is_fine and tile > SIDES[1] and self._sizes.max() > 2 * _HALVED_WINDOW
        side = tile if self._keeps_scale else size
        return 2 * STRIDE if side > LONGEST_SIDE or are_many else STRIDE

    @property
    def _usual_crop(self) -> int:
        return _FINE_CROP if self._is_fine else _BROAD_CROP

    def _crop(self, size: int) -> int:
        if not self._is_cropped(size):
            return self._window(size)
        return size if self._keeps_scale else self._usual_crop

    def _scaled_sizes(self, size: int) -> np.ndarray:
        longest = self._sizes.max(axis=1, keepdims=True)
        return self._sizes if self._keeps_scale else np.rint(self._sizes * size / longest).clip(1)

    def _window(self, size: int) -> int:
        return self.tile_size() or int(min(self._scaled_sizes(size).max(), _HALVED_WINDOW))

    def _windows_in(self, sizes: np.ndarray, size: int) -> tuple[int, float]:
        """How many windows cover images of those sizes, and the pixels in all of them."""
        counts = np.ceil(sizes / (window := self._window(size))).prod(axis=1)
        return int(counts.sum()), float(counts @ sizes.clip(max=window).prod(axis=1, dtype=float))

    # The work.

    @property
    def images(self) -> int:
        return len(self._sizes)

    def _patches(self, size: int) -> tuple[int, float]:
        count, pixels = self._windows_in(self._scaled_sizes(size), size)
        return count, pixels / self._patch_stride(size) ** 2

    def _epoch_pixels(self, size: int) -> float:
        return self.samples(size) * self._crop(size) ** 2

    def _covering_crops(self, size: int) -> np.ndarray:
        return (self._scaled_sizes(size).prod(axis=1, dtype=float) / self._crop(size) ** 2).clip(1)

    def training_entries(self, size: int) -> list[Entry]:
        """An epoch has about the crops that cover the images, and more of those with rare classes.

        Each rare class has the same share, however few its pixels.
        """
        entries, counts = self.data.splits["train"], self._covering_crops(size)
        total = min(counts.sum(), _STEPS[1] * self.full_batch(size) / USUAL_EPOCHS)
        total = max(total, len(entries))
        shares = counts / counts.sum()
        if rare := self._aimed_at(size):
            roots = np.sqrt([[own.counts[own.ids == n].sum() for n in rare] for _, own in entries])
            for_rare = (roots / roots.sum(axis=0)).mean(axis=1)
            shares = (1 - _RARE_ENTRIES) * shares + _RARE_ENTRIES * for_rare
        repeats = np.rint(total * shares).clip(1).astype(int).tolist()
        return [entry for entry, count in zip(entries, repeats, strict=True) for _ in range(count)]

    def full_batch(self, size: int) -> int:
        usual = self.batch_for_a_rank[self.kind]
        return int(np.clip(usual * (_BROAD_CROP / self._crop(size)) ** 2, LEAST_BATCH, usual))

    def batch_size(self, ranks: int, size: int) -> int:
        wanted = min(self.full_batch(size) * ranks, self.samples(size))
        return max(ranks, wanted - wanted % ranks)

    def epochs(self, steps_per_epoch: int, size: int) -> int:
        in_step = self.samples(size) / steps_per_epoch
        step_gflop = STEP_GFLOP * in_step * self._crop(size) ** 2
        affordable = _LEARNING_SHARE * self.budget.gflop / step_gflop
        useful = _MOST_COVERS * self._covering_crops(size).sum() / in_step
        steps = np.clip(min(affordable, useful), *_STEPS)
        return math.ceil(steps / steps_per_epoch)

    # The transforms.

    def _useful_views(self, size: int) -> float:
        wanted = self._encoded_pixels / STRIDE**2 / self._patches(size)[1]
        return min(wanted, self.views_in_budget(size))

    def basic_augmentation(self, size: int) -> Kinds:
        return super().basic_augmentation(size) | {"crop"}

    def window_sampling(self, size: int) -> WindowSampling:
        sizes, kinds = self._scaled_sizes(size), self.augmentation(size)
        rare = self._aimed_at(size)
        is_cut = sizes.max() > self._window(size)
        return WindowSampling(
            self._window(size),
            [float(is_cut and number in rare) for number in range(len(self.data.labels))],
            long_side=None if self._keeps_scale else size,
            total_pixels=sizes.prod(axis=1, dtype=float).sum(),
            fixed_views=self._windows_in(sizes, size)[0] * self._views(kinds, size),
        )

    def train_transforms(self, size: int) -> Chain:
        kinds, normalize = self.augmentation(size), self._normalize()
        crop = CropOfScene(self._crop(size), self._aimed_at(size), normalize)
        colours = common_steps(kinds & {"colour"}, takes_bgr=True)
        return Compose([*self._view_steps(kinds - {"colour"}, size), crop, *colours, normalize])

    def eval_transforms(self, size: int) -> Chain:
        return Compose([*([] if self._keeps_scale else [ResizeByLong(size)]), self._normalize()])
