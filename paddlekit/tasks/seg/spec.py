"""The parts of semantic segmentation."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.models import ExportedSegmenter
from paddlekit.tasks.seg.decoder import EndToEndMap, Segmentation
from paddlekit.tasks.seg.review import MapReview
from paddlekit.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from paddlekit.tasks.data import TaskData
    from paddlekit.tasks.recipe import Recipe


def _data() -> "TaskData":
    from paddlekit.tasks.seg.data import SegmentationData

    return SegmentationData()


def _recipe() -> "type[Recipe]":
    from paddlekit.tasks.seg.recipe import SegmentationRecipe

    return SegmentationRecipe


SPEC = TaskSpec(
    name="seg",
    decoders=[Segmentation, EndToEndMap],
    exported_model=ExportedSegmenter,
    review=MapReview,
    load_data=_data,
    load_recipe=_recipe,
)
