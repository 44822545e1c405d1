"""The parts of instance segmentation. Those that concern boxes are detection's."""

from paddlekit.paddlex.models import ExportedDetector
from paddlekit.tasks.det.review import ObjectReview
from paddlekit.tasks.ins.decoder import EndToEndMaskedRegions, EndToEndMasks, MaskedRegions
from paddlekit.tasks.ins.dynamic_masks import DynamicMasks
from paddlekit.tasks.ins.foreign import ForeignMasks, ForeignMasksAlone
from paddlekit.tasks.ins.paddlex_exports import PaddlexMasks
from paddlekit.tasks.spec import TaskSpec

SPEC = TaskSpec(
    name="ins",
    decoders=[
        MaskedRegions,
        DynamicMasks,
        PaddlexMasks,
        ForeignMasks,
        ForeignMasksAlone,
        EndToEndMaskedRegions,
        EndToEndMasks,
    ],
    exported_model=ExportedDetector,
    review=ObjectReview,
    data_class="paddlekit.tasks.ins.data:InstanceData",
    recipe_class="paddlekit.tasks.ins.recipe:InstanceRecipe",
)
