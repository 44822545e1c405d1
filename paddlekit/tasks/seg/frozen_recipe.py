"""The choices for a decoder on frozen DINOv2 that learns from whole images."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from paddlekit.data.loading.windows import WindowSampling
from paddlekit.errors import DownloadError
from paddlekit.models.backbones import dinov2
from paddlekit.models.backbones.dinov2 import PATCH, STRIDE
from paddlekit.models.base import BaseAPI
from paddlekit.models.fitting import Fitting
from paddlekit.models.subclasses import accepts
from paddlekit.paddlex.transforms.seg import Compose
from paddlekit.preprocessing.base import Chain, Step
from paddlekit.runtime import logging
from paddlekit.tasks.augmentation import COMMON_KINDS, Kinds, common_steps
from paddlekit.tasks.frozen_recipe import BACKBONE, USEFUL_STRETCH, FrozenRecipe
from paddlekit.tasks.recipe import Pretrained, Recipe, card_of
from paddlekit.tasks.search import DEFAULT_SECONDS, Wishes, say_tried
from paddlekit.tasks.seg.thinness import OUTPUT_STRIDE
from paddlekit.tasks.seg.transforms.steps import Padding, RandomVerticalFlip, ResizeByLong
from paddlekit.tasks.seg.tuned_recipe import TunedRecipe

SIDES = 224, 448
_WIDER = "DINOv2_base"
# In ten minutes, more than this gains little: the pixels that pass DINOv2, and those learned.
_ENCODED_PIXELS, _LEARNED_PIXELS = 120e6, 450e6
LEAST_BATCH = 2
STEP_GFLOP = 7.5e-5  # for each pixel, by a step's time, much of which is not arithmetic


class FrozenSegmentationRecipe(FrozenRecipe, TunedRecipe):
    """`size` is the long side of a whole image, which is never cropped."""

    epoch_range: ClassVar = {"cpu": (6, 60), "gpu": (6, 60)}
    rate_at_batch = 3e-3, 8
    known_augmentation: ClassVar[Sequence[str]] = COMMON_KINDS
    encoding_share = 0.5
    most_enlargement: ClassVar[float] = 1.5

    def suits_data(self) -> bool:
        """A GPU has the time to fine-tune on large crops. Rasters keep their own scale, and thin
        regions need more pixels than whole images can have."""
        return self.kind == "cpu" and not self._is_raster and not self._side_for_thin_regions

    def after_search(self, wishes: Wishes) -> Recipe:
        """The wider DINOv2 tells broad regions apart better, so it is taken if there is time."""
        self.say_measured()
        size = wishes.size or self.image_size()
        slowdown = dinov2.gflop(_WIDER, size) / dinov2.gflop(BACKBONE, size)
        wider = replace(self, backbone=_WIDER, patches_in_time=self.patches_in_time / slowdown)
        # Tiny images, like a run of the user's own length, are most often a quick try.
        is_a_try = wishes.epochs or np.median(self._sizes.max(axis=1)) < SIDES[0]
        if is_a_try or wider.views_in_budget(size) < 1:
            return self
        try:
            dinov2.WEIGHTS[_WIDER].fetch()
        except DownloadError as error:
            logging.warning(f"{error} Until then {BACKBONE} is used, which is a little worse.")
            return self
        logging.info(f"There is time for {_WIDER}, which tells broad regions apart better.")
        return wider

    def say_measured(self) -> None:
        if "patch_iou" in self.searched:
            scores = {
                "DINOv2's patches alone": float(str(self.searched["patch_iou"])),
                "every fourth pixel": float(str(self.searched["coarse_iou"])),
            }
            say_tried("the best IoU that the training masks allow", scores, self._in_words())

    def _in_words(self) -> str:
        return "whole images, scored at every fourth pixel"

    def model_name(self) -> str:
        return "DINOv2Seg"

    def model_arguments(
        self, model: type[BaseAPI], fitting: Fitting, weights: Pretrained
    ) -> dict[str, object]:
        if self.backbone and not fitting.backbone and not card_of(weights):
            fitting = replace(fitting, backbone=self.backbone)
        arguments, card = super().model_arguments(model, fitting, weights), card_of(weights)
        is_free = accepts(model, "output_stride") and not (card and card.model == model.__name__)
        return {**arguments, **(self._strides(fitting.image_size) if is_free else {})}

    def _strides(self, size: int) -> dict[str, int]:
        return {"output_stride": OUTPUT_STRIDE}

    def window_sampling(self, size: int) -> WindowSampling | None:
        return None

    # The work.

    @property
    def _encoded_pixels(self) -> float:
        return _ENCODED_PIXELS * max(1, self.budget.seconds / DEFAULT_SECONDS)

    def _patches(self, size: int) -> tuple[int, float]:
        """How many pictures DINOv2 sees in one view of the training images, and their patches."""
        return self.images, max(self.images, self._pixels(size) / STRIDE**2)

    def _view_gflop(self, size: int) -> float:
        count, patches = self._patches(size)
        side = PATCH * max(1, math.sqrt(patches / count))
        return count * dinov2.gflop(self.backbone or BACKBONE, side)

    @property
    def _scored_views(self) -> float:
        """The work of seeing val, as a share of one view of the training images."""
        return len(self.data.splits.get(self.data.scored_split, ())) / self.images

    def views_in_budget(self, size: int) -> float:
        """In how many flips and turns DINOv2 can see each training image, besides val's."""
        affordable = self.encoding_share * self.budget.gflop / self._view_gflop(size)
        return min(affordable, self.patches_in_time / self._patches(size)[1]) - self._scored_views

    def _epoch_pixels(self, size: int) -> float:
        return self._pixels(size)

    def useful_gflop(self, size: int) -> float:
        kinds = self.augmentation(size)
        if self.model or "colour" in kinds:  # With changed colours, no view comes twice.
            return math.inf
        epochs = self.epochs(max(1, self.samples(size) // self.batch_size(1, size)), size)
        learning = USEFUL_STRETCH * epochs * self._epoch_pixels(size) * STEP_GFLOP
        return learning + (self._views(kinds, size) + self._scored_views) * self._view_gflop(size)

    def usual_size(self) -> int:
        """Small images are enlarged while time allows, since a patch is wider than thin things."""
        side = float(np.median(self._sizes.max(axis=1)))
        room = math.sqrt(self._encoded_pixels / self._pixels(round(side)))
        side *= np.clip(room, 1, self.most_enlargement)
        return int(np.clip(round(side / 32) * 32, *SIDES))

    def image_size(self) -> int:
        size = self.usual_size()
        while not self.budget.is_limit and size > SIDES[0] and self.views_in_budget(size) < 1:
            size -= 32
        return self._size_in_time(size, STRIDE, math.prod(self._canvas(size)) / size**2)

    def _canvas(self, size: int) -> list[int]:
        """The width and height that hold every image."""
        shares = self._sizes / self._sizes.max(axis=1, keepdims=True)
        return np.ceil(shares.max(axis=0) * size).astype(int).tolist()

    def _pixels(self, size: int) -> float:
        return self.images * math.prod(self._canvas(size))

    def batch_size(self, ranks: int, size: int) -> int:
        """A new decoder needs hundreds of steps, which few images give only in small batches."""
        fitting = self.images * self.epoch_range[self.kind][1] // self.steps_wanted[self.kind]
        wanted = min(super().batch_size(ranks, size), max(LEAST_BATCH, fitting))
        return max(ranks, wanted - wanted % ranks)

    def epochs(self, steps_per_epoch: int, size: int) -> int:
        least, most = self.epoch_range[self.kind]
        most = max(most, self.steps_wanted[self.kind] // max(2, steps_per_epoch))
        return int(np.clip(round(_LEARNED_PIXELS / self._pixels(size)), least, most))

    # The transforms.

    def _view_kinds(self, views: float) -> Kinds:
        """Each kind doubles the views that DINOv2 must see, so there are as many as time allows."""
        kinds = ["flip", "turn"] if self._is_square else ["flip"]
        return frozenset(kinds[: math.floor(math.log2(max(1, views)))])

    def _useful_views(self, size: int) -> float:
        # A second view gains the wider DINOv2 little, unless the images are few.
        wanted = self._encoded_pixels / self._pixels(size) / (2 if self.backbone == _WIDER else 1)
        return min(wanted, self.views_in_budget(size))

    def basic_augmentation(self, size: int) -> Kinds:
        return self._view_kinds(self._useful_views(size))

    def _keeps_labels(self, kind: str) -> bool:
        is_half = kind == "turn" and self._keeps_labels("flip")  # as in `_views`
        return super()._keeps_labels("half turn" if is_half else kind)

    def _views(self, kinds: Kinds, size: int) -> int:
        """Flips and turns together give eight views. With less time, the turns are half turns."""
        if not {"flip", "turn"} <= kinds:
            return 4 if "turn" in kinds else 2 if "flip" in kinds else 1
        return 8 if self._useful_views(size) >= 8 and super()._keeps_labels("turn") else 4

    def _view_steps(self, kinds: Kinds, size: int) -> list[Step]:
        if {"flip", "turn"} <= kinds and self._views(kinds, size) == 4:
            return [*common_steps(kinds - {"turn"}, takes_bgr=True), RandomVerticalFlip(0.5)]
        return common_steps(kinds, takes_bgr=True)

    def train_transforms(self, size: int) -> Chain:
        kinds, normalize = self.augmentation(size), self._normalize()
        # One size for all, since the padding of a batch would make each image a new view.
        canvas = [size, size] if "turn" in kinds else self._canvas(size)
        padding = Padding(canvas, np.multiply(normalize.mean, 255).tolist())
        return Compose([ResizeByLong(size), *self._view_steps(kinds, size), padding, normalize])

    def eval_transforms(self, size: int) -> Chain:
        return Compose([ResizeByLong(size), self._normalize()])
