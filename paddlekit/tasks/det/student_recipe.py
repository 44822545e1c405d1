"""The choices for a detector that learns from OWL-ViT's drafts, and must be far faster than it."""

import functools
import math
from dataclasses import replace

import numpy as np

from paddlekit.models.base import BaseAPI
from paddlekit.models.fitting import Fitting
from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.det.frozen_recipe import SMALL_FOR_PATCHES, FrozenDetectionRecipe
from paddlekit.tasks.det.tuned_recipe import TunedDetectionRecipe
from paddlekit.tasks.recipe import Pretrained, Recipe

# A cut ResNet18 takes a fifteenth of OWL-ViT's time for this many pixels. A student takes more
# only to keep its small objects at the second number of pixels, since it must at least see them.
_STUDENT_PIXELS, _LEAST_FOR_A_STUDENT = 224 * 224, 8
_TEACHERS_SIZE, _MOST_MEASURED = 768, 200
# DINOv2 takes about a tenth of OWL-ViT's time at the first size, and a sixth at the second.
_FROZEN_SIZES = 128, 192


class StudentRecipe(TunedDetectionRecipe):
    """A tenth of OWL-ViT's time allows a cut ResNet18 at a small size, with no second look.

    It only chooses. A resumed run has the choices in its record, and takes the usual recipe.
    """

    @functools.cached_property
    def _has_tiny_objects(self) -> bool:
        sides = [
            np.sqrt(box_ops.areas(np.array(item.box))) / max(own.size)
            for _, own in self.data.splits["train"][:_MOST_MEASURED]
            for item in own.objects
        ]
        return bool(sides and np.quantile(sides, 0.1) * _TEACHERS_SIZE < _LEAST_FOR_A_STUDENT)

    def frozen_variant(self) -> Recipe | None:
        return FrozenStudentRecipe.beside(self)

    def tile_size(self) -> int | None:
        """Tiles are slow, so they are only for objects that the teacher needed them for too."""
        return super().tile_size() if self.tile or self._has_tiny_objects else None

    def image_size(self) -> int:
        usual = super().image_size()
        if self.tile_size():
            return usual
        shape = np.median(self._image_sizes.min(axis=1) / self._image_sizes.max(axis=1))
        fast = math.sqrt(_STUDENT_PIXELS / shape) // 32
        return min(
            usual, 32 * int(max(fast, math.ceil(_LEAST_FOR_A_STUDENT / self._small_share() / 32)))
        )

    def _has_no_small_objects(self, size: int) -> bool:
        return False

    def _cuts_backbone(self, size: int) -> bool:
        return True

    def _shape(self, size: int, backbone: str) -> dict[str, object]:
        return {"head_norm": "batch", "cut_backbone": True, "levels": 3}

    def model_arguments(
        self, model: type[BaseAPI], fitting: Fitting, weights: Pretrained
    ) -> dict[str, object]:
        """A GPU trains the same small model, since it is what will be deployed."""
        return super().model_arguments(model, replace(fitting, is_light=True), weights)

    def _pixels_learned(self, size: int) -> float:
        """A longer run would only learn the teacher's mistakes more exactly."""
        return min(self._affordable_pixels(size), self._pixels_of_a_short_run(size))


class FrozenStudentRecipe(FrozenDetectionRecipe):
    """For things that look different in every photo, which a small ResNet can't learn."""

    lead_needed = 0.5  # Its rival is smaller than the usual ResNet, and has no second look.

    def image_size(self) -> int:
        wanted = np.clip(SMALL_FOR_PATCHES / self._small_share(), *_FROZEN_SIZES)
        return min(math.ceil(wanted / 32) * 32, super().image_size())

    def _shape(self, size: int, backbone: str) -> dict[str, object]:
        """A second look gains most on small objects, and adds a seventh to the time."""
        return {**super()._shape(size, backbone), "second_look": size > _FROZEN_SIZES[0]}
