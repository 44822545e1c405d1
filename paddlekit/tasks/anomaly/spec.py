"""The parts of anomaly detection."""

from paddlekit.paddlex.models import ExportedThresholdModel
from paddlekit.tasks.anomaly.decoder import AnomalyScoring, EndToEndHeat
from paddlekit.tasks.anomaly.review import AnomalyReview
from paddlekit.tasks.spec import TaskSpec

SPEC = TaskSpec(
    name="anomaly",
    decoders=[AnomalyScoring, EndToEndHeat],
    exported_model=ExportedThresholdModel,
    review=AnomalyReview,
    data_class="paddlekit.tasks.anomaly.data:AnomalyData",
    recipe_class="paddlekit.tasks.anomaly.recipe:AnomalyRecipe",
    learns_by_steps=False,
)
