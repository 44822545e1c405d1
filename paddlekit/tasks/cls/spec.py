"""The parts of classification."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.models import ExportedClassifier
from paddlekit.tasks.cls.decoder import Classification, EndToEndClasses
from paddlekit.tasks.cls.review import ClassReview
from paddlekit.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from paddlekit.tasks.data import TaskData
    from paddlekit.tasks.recipe import Recipe


def _data() -> "TaskData":
    from paddlekit.tasks.cls.data import ClassificationData

    return ClassificationData()


def _recipe() -> "type[Recipe]":
    from paddlekit.tasks.cls.recipe import ClassificationRecipe

    return ClassificationRecipe


SPEC = TaskSpec(
    name="cls",
    decoders=[Classification, EndToEndClasses],
    exported_model=ExportedClassifier,
    review=ClassReview,
    load_data=_data,
    load_recipe=_recipe,
)
