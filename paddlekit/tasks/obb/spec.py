"""The parts of rotated detection."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.models import ExportedDetector
from paddlekit.tasks.obb.decoder import EndToEndCorners, RotatedDetection
from paddlekit.tasks.obb.review import RotatedReview
from paddlekit.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from paddlekit.tasks.data import TaskData
    from paddlekit.tasks.recipe import Recipe


def _data() -> "TaskData":
    from paddlekit.tasks.obb.data import RotatedData

    return RotatedData()


def _recipe() -> "type[Recipe]":
    from paddlekit.tasks.obb.recipe import RotatedRecipe

    return RotatedRecipe


SPEC = TaskSpec(
    name="obb",
    decoders=[RotatedDetection, EndToEndCorners],
    exported_model=ExportedDetector,
    review=RotatedReview,
    load_data=_data,
    load_recipe=_recipe,
)
