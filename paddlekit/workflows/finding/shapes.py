"""The shapes that OWL-ViT's boxes are drafted as."""

from paddlekit import tasks
from paddlekit.data.labels.annotations import Annotation
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.errors import UsageError
from paddlekit.loading import FINDER
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.spec import TaskSpec
from paddlekit.workflows.labelling.drafts import kind_for


class Shapes:
    """What `task` learns from, in the format `to`."""

    def __init__(self, task: TaskSpec | None, to: str) -> None:
        of_boxes = tasks.of_model_type(Detection.model_type)
        self.task, self.to = task or of_boxes, to
        self.need_sam, self.drafted_by = False, FINDER
        if self.task is not of_boxes:
            raise UsageError(f"--find gives boxes, which are not for the task {self.task.name!r}.")
        self._kind = kind_for(to, self.task.data)

    def are_in(self, labels: Annotation) -> bool:
        return True

    def as_written(self, found: FolderData) -> FolderData:
        return self.task.data.as_drafts(found, self._kind)

    def as_learned(self, found: FolderData) -> FolderData:
        return found
