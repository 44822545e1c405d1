"""The parts of anomaly detection."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.models import ExportedThresholdModel
from paddlekit.tasks.anomaly.decoder import AnomalyScoring, EndToEndHeat
from paddlekit.tasks.anomaly.review import AnomalyReview
from paddlekit.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from paddlekit.tasks.data import TaskData
    from paddlekit.tasks.recipe import Recipe


def _data() -> "TaskData":
    from paddlekit.tasks.anomaly.data import AnomalyData

    return AnomalyData()


def _recipe() -> "type[Recipe]":
    from paddlekit.tasks.anomaly.recipe import AnomalyRecipe

    return AnomalyRecipe


SPEC = TaskSpec(
    name="anomaly",
    decoders=[AnomalyScoring, EndToEndHeat],
    exported_model=ExportedThresholdModel,
    review=AnomalyReview,
    load_data=_data,
    load_recipe=_recipe,
    learns_by_steps=False,
)
