"""The parts of multi-label classification."""

from paddlekit.paddlex.models import ExportedThresholdModel
from paddlekit.tasks.multilabel.decoder import EndToEndTags, Tagging
from paddlekit.tasks.multilabel.review import TagReview
from paddlekit.tasks.spec import TaskSpec

SPEC = TaskSpec(
    name="multilabel",
    decoders=[Tagging, EndToEndTags],
    exported_model=ExportedThresholdModel,
    review=TagReview,
    data_class="paddlekit.tasks.multilabel.data:MultiLabelData",
    recipe_class="paddlekit.tasks.multilabel.recipe:MultiLabelRecipe",
)
