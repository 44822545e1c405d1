"""The parts of keypoint detection."""

from paddlekit.paddlex.models import ExportedDetector
from paddlekit.tasks.keypoints.decoder import (
    EndToEndKeypoints,
    EndToEndOnePose,
    KeypointDetection,
    OnePose,
)
from paddlekit.tasks.keypoints.review import KeypointReview
from paddlekit.tasks.spec import TaskSpec

SPEC = TaskSpec(
    name="keypoints",
    decoders=[KeypointDetection, OnePose, EndToEndKeypoints, EndToEndOnePose],
    exported_model=ExportedDetector,
    review=KeypointReview,
    data_class="paddlekit.tasks.keypoints.data:KeypointData",
    recipe_class="paddlekit.tasks.keypoints.recipe:KeypointRecipe",
)
