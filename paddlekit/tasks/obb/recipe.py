"""The choices made for a folder of rotated boxes."""

from typing import ClassVar

from paddlekit.options.keywords import Settings
from paddlekit.tasks.augmentation import Kinds
from paddlekit.tasks.det.recipe import DetectionRecipe
from paddlekit.tasks.obb.families.fcos import RotatedFCOS
from paddlekit.tasks.obb.families.ppyoloe import PPYOLOE_R
from paddlekit.tasks.recipe import Aliases, DemoArguments


class RotatedRecipe(DetectionRecipe):
    extra_settings: ClassVar[Settings] = {"clip_grad_norm": 10.0}
    length_factor = 2  # an angle is slow to learn, and a box at a wrong one overlaps little
    turns_unless_measured = True  # They show each object at other angles.
    stretches = False
    selftest_floor = "obb_ap50", 0.1

    @classmethod
    def demo_arguments(cls) -> DemoArguments:
        return {**super().demo_arguments(), "model": RotatedFCOS.__name__}

    @classmethod
    def other_models(cls) -> Aliases:
        return {"FCOS": (RotatedFCOS, {}), "PPYOLOE": (PPYOLOE_R, {})}

    def model_name(self) -> str:
        return RotatedFCOS.__name__

    def usual_augmentation(self, size: int) -> Kinds:
        return super().usual_augmentation(size) | self._measured_turns()

    def _has_no_small_objects(self, size: int) -> bool:
        """A long, thin box holds no cell of a coarse level, however large its extent is."""
        return False
