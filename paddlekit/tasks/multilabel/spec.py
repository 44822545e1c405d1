"""The parts of multi-label classification."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.models import ExportedThresholdModel
from paddlekit.tasks.multilabel.decoder import EndToEndTags, Tagging
from paddlekit.tasks.multilabel.review import TagReview
from paddlekit.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from paddlekit.tasks.data import TaskData
    from paddlekit.tasks.recipe import Recipe


def _data() -> "TaskData":
    from paddlekit.tasks.multilabel.data import MultiLabelData

    return MultiLabelData()


def _recipe() -> "type[Recipe]":
    from paddlekit.tasks.multilabel.recipe import MultiLabelRecipe

    return MultiLabelRecipe


SPEC = TaskSpec(
    name="multilabel",
    decoders=[Tagging, EndToEndTags],
    exported_model=ExportedThresholdModel,
    review=TagReview,
    load_data=_data,
    load_recipe=_recipe,
)
