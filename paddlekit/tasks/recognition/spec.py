"""The parts of recognition."""

from paddlekit.tasks.recognition.decoder import EndToEndRecognition, Recognition
from paddlekit.tasks.recognition.exported import ExportedRecognizer
from paddlekit.tasks.recognition.review import RecognitionReview
from paddlekit.tasks.spec import TaskSpec

SPEC = TaskSpec(
    name="recognition",
    decoders=[Recognition, EndToEndRecognition],
    exported_model=ExportedRecognizer,
    review=RecognitionReview,
    data_class="paddlekit.tasks.recognition.data:RecognitionData",
    recipe_class="paddlekit.tasks.recognition.recipe:RecognitionRecipe",
    learns_by_steps=False,
)
