"""The parts of detection."""

from paddlekit.paddlex.models import ExportedDetector
from paddlekit.tasks.det.decoder import (
    Detection,
    EndToEndBoxes,
    EndToEndRegions,
    QueryDetection,
    RegionDetection,
)
from paddlekit.tasks.det.foreign import ForeignBoxes
from paddlekit.tasks.det.paddlex_exports import PaddlexBoxes, PaddlexRegions
from paddlekit.tasks.det.review import ObjectReview
from paddlekit.tasks.spec import TaskSpec

SPEC = TaskSpec(
    name="det",
    decoders=[
        Detection,
        RegionDetection,
        QueryDetection,
        PaddlexBoxes,
        PaddlexRegions,
        ForeignBoxes,
        EndToEndBoxes,
        EndToEndRegions,
    ],
    exported_model=ExportedDetector,
    review=ObjectReview,
    data_class="paddlekit.tasks.det.data:DetectionData",
    recipe_class="paddlekit.tasks.det.recipe:DetectionRecipe",
)
