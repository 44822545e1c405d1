"""The parts of semantic segmentation."""

from paddlekit.paddlex.models import ExportedSegmenter
from paddlekit.tasks.seg.decoder import EndToEndMap, Segmentation
from paddlekit.tasks.seg.foreign import MapIds, MapIdsAndScores, MapLogits
from paddlekit.tasks.seg.review import MapReview
from paddlekit.tasks.spec import TaskSpec

SPEC = TaskSpec(
    name="seg",
    decoders=[Segmentation, EndToEndMap, MapLogits, MapIds, MapIdsAndScores],
    exported_model=ExportedSegmenter,
    review=MapReview,
    data_class="paddlekit.tasks.seg.data:SegmentationData",
    recipe_class="paddlekit.tasks.seg.recipe:SegmentationRecipe",
)
