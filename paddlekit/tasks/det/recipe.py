"""Offers a detection folder its recipes: a tuned network, frozen DINOv2, or a student."""

from paddlekit.models.base import BaseAPI
from paddlekit.tasks.det.families.dfine import DFINE
from paddlekit.tasks.det.frozen_recipe import FrozenDetectionRecipe
from paddlekit.tasks.det.student_recipe import StudentRecipe
from paddlekit.tasks.det.tuned_recipe import TunedDetectionRecipe
from paddlekit.tasks.det.window_choice import most_in_a_window
from paddlekit.tasks.recipe import Recipe

_MOST_FOR_QUERIES = 150


class DetectionRecipe(TunedDetectionRecipe):
    def frozen_variant(self) -> Recipe | None:
        """Only upright boxes have one. Masks and angles need finer maps than DINOv2's patches."""
        return FrozenDetectionRecipe.beside(self) if type(self) is DetectionRecipe else None

    def student_variant(self) -> Recipe:
        """Masks and angles have SAM among their teachers, which is far slower still."""
        return self.as_kind(StudentRecipe) if type(self) is DetectionRecipe else self

    def published_start(self) -> type[BaseAPI] | None:
        """D-FINE gives only upright boxes, has seen only photos, and needs queries to spare."""
        side = self.tile_size()
        most = max(most_in_a_window(found, side) for _, found in self.data.splits["train"])
        suits = type(self) is DetectionRecipe and not self.bands and most <= _MOST_FOR_QUERIES
        return DFINE if self.kind == "gpu" and suits else None
