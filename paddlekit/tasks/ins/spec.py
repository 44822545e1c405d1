"""The parts of instance segmentation. Those that concern boxes are detection's."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.models import ExportedDetector
from paddlekit.tasks.det.review import ObjectReview
from paddlekit.tasks.ins.decoder import EndToEndMaskedRegions, EndToEndMasks, MaskedRegions
from paddlekit.tasks.ins.dynamic_masks import DynamicMasks
from paddlekit.tasks.ins.paddlex_exports import PaddlexMasks
from paddlekit.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from paddlekit.tasks.data import TaskData
    from paddlekit.tasks.recipe import Recipe


def _data() -> "TaskData":
    from paddlekit.tasks.ins.data import InstanceData

    return InstanceData()


def _recipe() -> "type[Recipe]":
    from paddlekit.tasks.ins.recipe import InstanceRecipe

    return InstanceRecipe


SPEC = TaskSpec(
    name="ins",
    decoders=[
        MaskedRegions,
        DynamicMasks,
        PaddlexMasks,
        EndToEndMaskedRegions,
        EndToEndMasks,
    ],
    exported_model=ExportedDetector,
    review=ObjectReview,
    load_data=_data,
    load_recipe=_recipe,
)
