"""The choices for a segmenter whose whole network learns, from crops of the images."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from paddlekit.data.generated import SHAPES
from paddlekit.data.labels.folder_data import Entry
from paddlekit.data.loading.windows import WindowSampling
from paddlekit.io.imaging.images import RASTER_SUFFIXES, own_path
from paddlekit.models.base import BaseAPI
from paddlekit.models.fitting import Fitting
from paddlekit.models.subclasses import accepts
from paddlekit.options.keywords import Settings
from paddlekit.paddlex.transforms.seg import Compose
from paddlekit.preprocessing.base import Chain, Step
from paddlekit.preprocessing.shared import IMAGENET_MEAN, IMAGENET_STD
from paddlekit.tasks.augmentation import COMMON_KINDS, Kinds, common_steps
from paddlekit.tasks.recipe import DemoArguments, Pretrained, Recipe
from paddlekit.tasks.seg.families.unet import UNet
from paddlekit.tasks.seg.thinness import best_overlaps, some_masks
from paddlekit.tasks.seg.transforms.focus import FocusedCrop
from paddlekit.tasks.seg.transforms.steps import (
    Normalize,
    RandomPaddingCrop,
    ResizeByLong,
    ResizeRangeScaling,
    ResizeStepScaling,
)

_CROP = {"cpu": 160, "gpu": 512}
_IMAGE_TO_CROP = 2  # a larger photo is shrunk to this many crops' length
_LARGEST_WHOLE = 1024  # A larger raster is cut into tiles, and a larger photo kept in blocks.
_TILE_FOR_PHOTOS = 512
_RARE_SHARE = 0.02
# Where the regions are too thin for the first of these long sides, a larger one is taken.
# Where they are too thin for all, the photos keep their pixels and are cut into tiles.
_SIDES_FOR_THIN_REGIONS = 448, 640, 896, 1280, 1792
_BEARABLE_SHARE, _WANTED_SHARE = 0.8, 0.9  # of the IoU that the largest side would allow
USUAL_EPOCHS = 20
_MOST_LENGTH = 2  # A run on tiles may take this many times the usual steps.


class TunedRecipe(Recipe):
    """`size` is the side of a training crop. Photos are scaled; rasters keep their pixels."""

    batch_for_a_rank: ClassVar = {"cpu": 8, "gpu": 8}
    steps_wanted: ClassVar = {"cpu": 600, "gpu": 4000}
    epoch_range: ClassVar = {"cpu": (6, 300), "gpu": (24, 300)}
    rate_at_batch = 2e-3, 8
    extra_settings: ClassVar[Settings] = {"clip_grad_norm": 10.0}
    transforms_in_words = "whole images"
    known_augmentation: ClassVar[Sequence[str]] = *COMMON_KINDS, "crop", "focus"
    trains_on_tiles = True
    dataset_arguments = "num_classes", "class_weight"
    selftest_floor = "miou", 0.3

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        return np.array([mask.size for _, mask in self.data.splits["train"]])

    @property
    def _is_raster(self) -> bool:
        first = own_path(self.data.splits["train"][0][0])
        return bool(self.bands or self.tile) or first.suffix.lower() in RASTER_SUFFIXES

    @property
    def images(self) -> int:
        side = self.tile_size()
        return int(self._squares(side).sum()) if side else len(self._sizes)

    def _squares(self, side: int) -> np.ndarray:
        return (-(-self._sizes // side)).prod(axis=1)

    def tile_size(self) -> int | None:
        if self.tile is not None:
            return self.tile or None
        if self._is_raster:
            is_large = self._sizes.max() > _LARGEST_WHOLE
            return _CROP[self.kind] * _IMAGE_TO_CROP if is_large else None
        is_too_thin = (self._side_for_thin_regions or 0) > _SIDES_FOR_THIN_REGIONS[-1]
        return _TILE_FOR_PHOTOS if is_too_thin else None

    def _is_cropped(self, size: int) -> bool:
        return bool(self.augmentation(size) & {"crop", "focus"})

    def window_sampling(self, size: int) -> WindowSampling | None:
        tile, long_side = self.tile_size(), self._long_side(size)
        is_large = long_side and np.median(self._sizes.max(axis=1)) > _LARGEST_WHOLE
        if not tile and not (is_large and self._is_cropped(size)):
            return None
        side = min(tile or math.inf, size * _IMAGE_TO_CROP) if self._is_cropped(size) else tile
        scales = long_side / self._sizes.max(axis=1) if long_side else 1
        rare = self._aimed_at(size)
        return WindowSampling(
            int(side or 0),
            [float(number in rare) for number in range(len(self.data.labels))],
            long_side=long_side,
            total_pixels=(self._sizes.prod(axis=1, dtype=float) * np.square(scales)).sum(),
        )

    def model_name(self) -> str:
        return "DeepLabv3p"

    @classmethod
    def demo_arguments(cls) -> DemoArguments:
        # With milder class weights, some initial weights never learn to tell the shapes apart.
        model = UNet(len(SHAPES) + 1, class_weight="dynamic", width=8)
        return {
            "model": model,
            "epochs": 8,
            "image_size": 96,
            "batch_size": 8,
            "learning_rate": 1e-2,
        }

    @functools.cached_property
    def _class_shares(self) -> np.ndarray:
        pixels = np.zeros(len(self.data.labels))
        for _, mask in self.data.splits["train"]:
            is_class = (mask.ids >= 0) & (mask.ids < len(pixels))
            np.add.at(pixels, mask.ids[is_class], mask.counts[is_class])
        return pixels / max(1, pixels.sum())

    @property
    def _rare_classes(self) -> list[int]:
        shares = self._class_shares
        return np.flatnonzero((shares > 0) & (shares < _RARE_SHARE)).tolist()

    def _aimed_at(self, size: int) -> list[int]:
        return self._rare_classes if "focus" in self.augmentation(size) else []

    def arguments_for_data(self, model: type[BaseAPI]) -> dict[str, object]:
        """Class weights. Without them, a short run never predicts a class of a few pixels."""
        if not accepts(model, "class_weight"):
            return {}
        shares = self._class_shares
        weights = np.sqrt(np.where(shares > 0, _RARE_SHARE * 5 / shares.clip(1e-3), 1).clip(1))
        return {"class_weight": weights.round(1).tolist()} if self._rare_classes else {}

    def model_arguments(
        self, model: type[BaseAPI], fitting: Fitting, weights: Pretrained
    ) -> dict[str, object]:
        """Dice beside the cross-entropy, so that thin and rare classes count as much as others.

        A family that the user names in place of the recipe's keeps its own loss.
        """
        losses = {"use_dice_loss": True, "use_bce_loss": len(self.data.labels) <= 2}
        taken = {name: value for name, value in losses.items() if accepts(model, name)}
        arguments = super().model_arguments(model, fitting, weights)
        return {**arguments, **taken} if model.__name__ == self.model_name() else arguments

    def image_size(self) -> int:
        short_side = min(np.median(self._sizes.min(axis=1)), self.tile_size() or np.inf)
        return int(np.clip(short_side // 32 * 32, 32, _CROP[self.kind]))

    def _best_overlaps(self, long_sides: Sequence[int]) -> np.ndarray:
        masks = some_masks([mask for _, mask in self.data.splits["train"]])
        return best_overlaps(masks, len(self.data.labels), long_sides)

    @functools.cached_property
    def _side_for_thin_regions(self) -> int | None:
        """The long side that thin regions need, if the usual shrinking would erase them."""
        own = int(np.median(self._sizes.max(axis=1)))
        sides = [*(side for side in _SIDES_FOR_THIN_REGIONS if side < own), own]
        if self._is_raster or len(sides) == 1:
            return None
        overlaps = self._best_overlaps(sides).mean(axis=1)
        if overlaps[0] >= _BEARABLE_SHARE * overlaps[-1]:
            return None
        return sides[int(np.argmax(overlaps >= _WANTED_SHARE * overlaps[-1]))]

    def training_entries(self, size: int) -> list[Entry]:
        """A few large images each give several crops to an epoch, or it would hardly have steps."""
        entries = self.data.splits["train"]
        if self.tile_size() and (sampling := self.window_sampling(size)):
            counts, least_epochs = self._squares(sampling.side), self.epoch_range[self.kind][0]
            most = (
                _MOST_LENGTH * self.steps_wanted[self.kind] * self.full_batch(size) / least_epochs
            )
            counts = np.rint(counts * min(1, most / counts.sum())).clip(1).astype(int)
            return [
                entry for entry, count in zip(entries, counts, strict=True) for _ in range(count)
            ]
        if not self._is_cropped(size):
            return entries
        scale = (self._long_side(size) or self._sizes.max()) / self._sizes.max()
        to_cover = np.median(self._sizes.prod(axis=1)) * (scale / size) ** 2
        in_an_epoch = self.steps_wanted[self.kind] * self.full_batch(size) / USUAL_EPOCHS
        return entries * max(1, int(min(to_cover, in_an_epoch / len(entries))))

    def _long_side(self, size: int) -> int | None:
        """The long side that images are scaled to, or None if they keep their scale."""
        sides = self._sizes.max(axis=1)
        # Oblong images of one size are a camera's frames, and the next camera may have more pixels.
        are_frames = not self._is_square and sides.min() == sides.max()
        is_small = sides.max() <= size * _IMAGE_TO_CROP and not are_frames
        if self._is_raster or is_small or self.tile_size():
            return None
        for_thin = min(self._side_for_thin_regions or 0, _SIDES_FOR_THIN_REGIONS[-1])
        wanted = max(size * _IMAGE_TO_CROP, for_thin)
        return int(min(np.median(sides), wanted))

    def _normalize(self) -> Normalize:
        return Normalize(**(self.bands or {"mean": IMAGENET_MEAN[::-1], "std": IMAGENET_STD[::-1]}))

    @property
    def _is_square(self) -> bool:
        return bool((self._sizes[:, 0] == self._sizes[:, 1]).all())

    def basic_augmentation(self, size: int) -> Kinds:
        # Rasters and square patches are mostly seen from above, and have no up.
        has_no_up = self._is_raster or (not self._long_side(size) and self._is_square)
        return frozenset({"crop", "flip", "turn"} if has_no_up else {"crop", "flip"})

    def usual_augmentation(self, size: int) -> Kinds:
        basic = self.basic_augmentation(size)
        return basic | {"focus"} if "crop" in basic and self._rare_classes else basic

    def train_transforms(self, size: int) -> Chain:
        kinds, normalize, side = self.augmentation(size), self._normalize(), self._long_side(size)
        steps: list[Step] = [ResizeByLong(side)] if side else []
        if self._is_cropped(size):
            steps = [ResizeRangeScaling(side * 4 // 5, side * 5 // 4)] if side else []
            if not self._is_raster and self.window_sampling(size):  # which sets the photo's scale
                steps = [ResizeStepScaling(4 / 5, 5 / 4, 0)]
            grey = np.multiply(normalize.mean, normalize.max_val).tolist()
            focused = FocusedCrop(size, grey, self._rare_classes)
            steps.append(focused if "focus" in kinds else RandomPaddingCrop(size, grey))
        return Compose([*steps, *common_steps(kinds, takes_bgr=True), normalize])

    def eval_transforms(self, size: int) -> Chain:
        side = self._long_side(size)
        return Compose([*([ResizeByLong(side)] if side else []), self._normalize()])
