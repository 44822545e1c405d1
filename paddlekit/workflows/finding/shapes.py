"""The shapes that OWL-ViT's boxes are drafted as: themselves, or the outlines that SAM draws."""

import dataclasses

from paddlekit import tasks
from paddlekit.data.formats.registry import WRITERS
from paddlekit.data.labels.annotations import Annotation
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.rasterize import as_label_maps
from paddlekit.errors import UsageError
from paddlekit.loading import FINDER
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.spec import TaskSpec
from paddlekit.workflows.labelling.drafts import kind_for
from paddlekit.workflows.labelling.outline_forms import OutlineForm, with_regions_beneath
from paddlekit.workflows.labelling.outlining import with_masks


class Shapes:
    """What `task` learns from, in the format `to`. It raises unless the two suit each other."""

    def __init__(self, task: TaskSpec | None, to: str) -> None:
        of_boxes = tasks.of_model_type(Detection.model_type)
        if task is None and of_boxes.data.draft_kind(WRITERS[to]) is None:
            raise UsageError(f"{to} can't hold boxes. Choose another format, or give a --task.")
        self.task, self.to = task or of_boxes, to
        self.need_sam = bool(self.task.data.outlines)
        self.drafted_by = f"{FINDER}+SAM" if self.need_sam else FINDER
        if self.need_sam:
            OutlineForm.of(self.task.name, to)
        elif self.task is of_boxes:
            kind_for(to, self.task.data)
        else:
            able = [spec.name for spec in tasks.every() if spec is of_boxes or spec.data.outlines]
            raise UsageError(
                f"--find finds objects, which the task {self.task.name!r} does not learn. Choose "
                f"from {', '.join(able)}."
            )

    def are_in(self, labels: Annotation) -> bool:
        """Whether a person's labels have these shapes, so that they need no drafting."""
        return not self.need_sam or all(item.segmentation for item in labels.objects)

    def as_written(self, found: FolderData) -> FolderData:
        if self.need_sam:
            return OutlineForm.of(self.task.name, self.to).written(with_masks(found).found)
        return self.task.data.as_drafts(found, kind_for(self.to, self.task.data))

    def as_learned(self, found: FolderData) -> FolderData:
        """Paint the objects, if the task learns label maps."""
        if self.task.data.kind is not LabelKind.LABEL_MAP:
            return found
        layered = found.with_targets(lambda _, own: with_regions_beneath(own))
        return as_label_maps(dataclasses.replace(layered, unannotated={}), with_outlines=True)
