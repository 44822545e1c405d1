"""The choices made for a folder of images with masks."""

import functools
import math
from collections.abc import Sequence
from dataclasses import fields
from typing import ClassVar

import numpy as np

from paddlekit.data.generated import SHAPES
from paddlekit.data.labels.folder_data import Entry
from paddlekit.data.loading.windows import WindowSampling
from paddlekit.io.imaging.images import RASTER_SUFFIXES, own_path
from paddlekit.models.backbones.dinov2 import STRIDE
from paddlekit.models.base import BaseAPI
from paddlekit.models.fitting import Fitting
from paddlekit.models.subclasses import accepts
from paddlekit.options.keywords import Settings
from paddlekit.paddlex.transforms.seg import Compose
from paddlekit.preprocessing.base import Chain, Step
from paddlekit.preprocessing.shared import IMAGENET_MEAN, IMAGENET_STD
from paddlekit.tasks.augmentation import COMMON_KINDS, Kinds, common_steps
from paddlekit.tasks.frozen_recipe import FrozenRecipe
from paddlekit.tasks.recipe import DemoArguments, Pretrained, Recipe
from paddlekit.tasks.seg.families.unet import UNet
from paddlekit.tasks.seg.thinness import best_overlaps
from paddlekit.tasks.seg.transforms.focus import FocusedCrop
from paddlekit.tasks.seg.transforms.steps import (
    Normalize,
    Padding,
    RandomPaddingCrop,
    RandomVerticalFlip,
    ResizeByLong,
    ResizeRangeScaling,
    ResizeStepScaling,
)

_CROP = {"cpu": 160, "gpu": 512}
_IMAGE_TO_CROP = 2  # a larger photo is shrunk to this many crops' length
_LARGEST_WHOLE = 1024  # A larger raster is cut into tiles, and a larger photo kept in blocks.
_TILE_FOR_PHOTOS = 512
_RARE_SHARE = 0.02
_FROZEN_SIDES, _MOST_ENLARGEMENT = (224, 448), 1.5
# What two cores manage in a few minutes: the pixels that pass DINOv2, and those that are learned.
_ENCODED_PIXELS, _LEARNED_PIXELS = 120e6, 550e6
# Where the regions are too thin for the first of these long sides, a larger one is taken.
# Where they are too thin for all, the photos keep their pixels and are cut into tiles.
_SIDES_FOR_THIN_REGIONS, _MASKS_MEASURED = (448, 640, 896, 1280, 1792), 8
_BEARABLE_SHARE, _WANTED_SHARE = 0.8, 0.9  # of the IoU that the largest side would allow
_USUAL_EPOCHS, _LEAST_BATCH = 20, 2
_MOST_LENGTH = 2  # A run on tiles may take this many times the usual steps.


class SegmentationRecipe(Recipe):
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
        rare = self._rare_classes if "focus" in self.augmentation(size) else []
        return WindowSampling(
            int(side or 0),
            [float(number in rare) for number in range(len(self.data.labels))],
            long_side=long_side,
            total_pixels=(self._sizes.prod(axis=1, dtype=float) * np.square(scales)).sum(),
        )

    def frozen_variant(self) -> Recipe:
        return FrozenSegmentationRecipe(**{f.name: getattr(self, f.name) for f in fields(self)})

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

    def arguments_for_data(self, model: type[BaseAPI]) -> dict[str, object]:
        """Class weights. Without them, a short run never predicts a class of a few pixels."""
        if not accepts(model, "class_weight"):
            return {}
        shares = self._class_shares
        weights = np.sqrt(np.where(shares > 0, _RARE_SHARE * 5 / shares.clip(1e-3), 1).clip(1))
        return {"class_weight": weights.round(1).tolist()} if self._rare_classes else {}

    def image_size(self) -> int:
        short_side = min(np.median(self._sizes.min(axis=1)), self.tile_size() or np.inf)
        return int(np.clip(short_side // 32 * 32, 32, _CROP[self.kind]))

    @functools.cached_property
    def _side_for_thin_regions(self) -> int | None:
        """The long side that thin regions need, if the usual shrinking would erase them."""
        own = int(np.median(self._sizes.max(axis=1)))
        sides = [*(side for side in _SIDES_FOR_THIN_REGIONS if side < own), own]
        if self._is_raster or len(sides) == 1:
            return None
        masks = [mask for _, mask in self.data.splits["train"] if len(mask.ids) > 1]
        spread = masks[:: max(1, len(masks) // _MASKS_MEASURED)][:_MASKS_MEASURED]
        overlaps = best_overlaps(spread, len(self.data.labels), sides)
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
        in_an_epoch = self.steps_wanted[self.kind] * self.full_batch(size) / _USUAL_EPOCHS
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


class FrozenSegmentationRecipe(FrozenRecipe, SegmentationRecipe):
    """`size` is the long side of a whole image, which is never cropped."""

    epoch_range: ClassVar = {"cpu": (6, 60), "gpu": (6, 60)}
    rate_at_batch = 3e-3, 8
    known_augmentation = COMMON_KINDS
    encoding_share = 0.5

    def suits_data(self) -> bool:
        """A GPU has the time to fine-tune on large crops. Rasters keep their own scale, and thin
        regions need more pixels than DINOv2 has the time for."""
        return self.kind == "cpu" and not self._is_raster and not self._side_for_thin_regions

    def model_name(self) -> str:
        return "DINOv2Seg"

    def window_sampling(self, size: int) -> None:
        return None

    def model_arguments(
        self, model: type[BaseAPI], fitting: Fitting, weights: Pretrained
    ) -> dict[str, object]:
        """Dice beside the cross-entropy, so that thin and rare classes count as much as others."""
        losses = {"use_dice_loss": True, "use_bce_loss": len(self.data.labels) <= 2}
        taken = {name: value for name, value in losses.items() if accepts(model, name)}
        return {**super().model_arguments(model, fitting, weights), **taken}

    def image_size(self) -> int:
        """Small images are enlarged while time allows, since a patch is wider than thin things."""
        side = float(np.median(self._sizes.max(axis=1)))
        room = math.sqrt(_ENCODED_PIXELS / self._pixels(round(side)))
        side *= np.clip(room, 1, _MOST_ENLARGEMENT)
        usual = int(np.clip(round(side / 32) * 32, *_FROZEN_SIDES))
        return self._size_in_time(usual, STRIDE, math.prod(self._canvas(usual)) / usual**2)

    def _canvas(self, size: int) -> list[int]:
        """The width and height that hold every image."""
        shares = self._sizes / self._sizes.max(axis=1, keepdims=True)
        return np.ceil(shares.max(axis=0) * size).astype(int).tolist()

    def _pixels(self, size: int) -> int:
        return self.images * math.prod(self._canvas(size))

    def batch_size(self, ranks: int, size: int) -> int:
        """A new decoder needs hundreds of steps, which few images give only in small batches."""
        fitting = self.images * self.epoch_range[self.kind][1] // self.steps_wanted[self.kind]
        wanted = min(super().batch_size(ranks, size), max(_LEAST_BATCH, fitting))
        return max(ranks, wanted - wanted % ranks)

    def epochs(self, steps_per_epoch: int, size: int) -> int:
        least, most = self.epoch_range[self.kind]
        most = max(most, self.steps_wanted[self.kind] // max(2, steps_per_epoch))
        return int(np.clip(round(_LEARNED_PIXELS / self._pixels(size)), least, most))

    def basic_augmentation(self, size: int) -> Kinds:
        """Each kind doubles the views that DINOv2 must see, so there are as many as time allows."""
        kinds = ["flip", "turn"] if self._is_square else ["flip"]
        views = min(_ENCODED_PIXELS, self.patches_in_time * STRIDE**2) / self._pixels(size)
        return frozenset(kinds[: math.floor(math.log2(max(1, views)))])

    def _keeps_labels(self, kind: str) -> bool:
        is_half = kind == "turn" and self._keeps_labels("flip")  # as in `train_transforms`
        return super()._keeps_labels("half turn" if is_half else kind)

    def train_transforms(self, size: int) -> Chain:
        kinds, normalize = self.augmentation(size), self._normalize()
        changes = common_steps(kinds, takes_bgr=True)
        if {"flip", "turn"} <= kinds:  # half turns alone, for four views and not eight
            changes = [*common_steps(kinds - {"turn"}, takes_bgr=True), RandomVerticalFlip(0.5)]
        # One size for all, since the padding of a batch would make each image a new view.
        canvas = [size, size] if "turn" in kinds else self._canvas(size)
        padding = Padding(canvas, np.multiply(normalize.mean, 255).tolist())
        return Compose([ResizeByLong(size), *changes, padding, normalize])

    def eval_transforms(self, size: int) -> Chain:
        return Compose([ResizeByLong(size), self._normalize()])
