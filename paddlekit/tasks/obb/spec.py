"""The parts of rotated detection."""

from paddlekit.paddlex.models import ExportedDetector
from paddlekit.tasks.obb.decoder import EndToEndCorners, RotatedDetection
from paddlekit.tasks.obb.review import RotatedReview
from paddlekit.tasks.spec import TaskSpec

SPEC = TaskSpec(
    name="obb",
    decoders=[RotatedDetection, EndToEndCorners],
    exported_model=ExportedDetector,
    review=RotatedReview,
    data_class="paddlekit.tasks.obb.data:RotatedData",
    recipe_class="paddlekit.tasks.obb.recipe:RotatedRecipe",
)
