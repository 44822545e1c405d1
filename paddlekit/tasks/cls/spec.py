"""The parts of classification."""

from paddlekit.paddlex.models import ExportedClassifier
from paddlekit.tasks.cls.decoder import Classification, ClassLogits, EndToEndClasses
from paddlekit.tasks.cls.review import ClassReview
from paddlekit.tasks.spec import TaskSpec

SPEC = TaskSpec(
    name="cls",
    decoders=[Classification, EndToEndClasses, ClassLogits],
    exported_model=ExportedClassifier,
    review=ClassReview,
    data_class="paddlekit.tasks.cls.data:ClassificationData",
    recipe_class="paddlekit.tasks.cls.recipe:ClassificationRecipe",
)
