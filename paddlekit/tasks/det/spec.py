"""The parts of detection."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.models import ExportedDetector
from paddlekit.tasks.det.decoder import (
    Detection,
    EndToEndBoxes,
    EndToEndRegions,
    QueryDetection,
    RegionDetection,
)
from paddlekit.tasks.det.paddlex_exports import PaddlexBoxes, PaddlexRegions
from paddlekit.tasks.det.review import ObjectReview
from paddlekit.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from paddlekit.tasks.data import TaskData
    from paddlekit.tasks.recipe import Recipe


def _data() -> "TaskData":
    from paddlekit.tasks.det.data import DetectionData

    return DetectionData()


def _recipe() -> "type[Recipe]":
    from paddlekit.tasks.det.recipe import DetectionRecipe

    return DetectionRecipe


SPEC = TaskSpec(
    name="det",
    decoders=[
        Detection,
        RegionDetection,
        QueryDetection,
        PaddlexBoxes,
        PaddlexRegions,
        EndToEndBoxes,
        EndToEndRegions,
    ],
    exported_model=ExportedDetector,
    review=ObjectReview,
    load_data=_data,
    load_recipe=_recipe,
)
