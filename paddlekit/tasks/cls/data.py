"""Folders with one class for each image."""

from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.generated import generate_shapes
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError
from paddlekit.inference.decoder import Decoder, Threshold
from paddlekit.inference.result import Result
from paddlekit.runtime import logging
from paddlekit.runtime.names import Folders
from paddlekit.tasks.cls.auditing import ClassAuditor
from paddlekit.tasks.cls.datasets import ClassificationDataset
from paddlekit.tasks.data import TaskData


class ClassificationData(TaskData):
    kind = LabelKind.CLASS
    auditor, dataset_class = ClassAuditor, ClassificationDataset

    def read_for_model(self, root: Folders, format: str | None, context: ReadContext) -> FolderData:
        """A labelling tool's shapes may lie beside images that are in class folders."""
        found = read_folder(root, None, format, context)
        has_shapes = found.kind is LabelKind.OBJECTS and found.format not in ("voc", "coco")
        return self.read(root, None, context) if has_shapes and not format else found

    def labels_from(self, result: Result, image: Path) -> int:
        return int(result.class_ids[0])

    def draft_of(self, result: Result, decoder: Decoder, threshold: Threshold) -> Result:
        """Every image needs a class, however low its score."""
        if threshold != "model":
            logging.warning_once("A classifier drafts every image, whatever score_threshold is.")
        return result[:1]

    def generate(self, folder: Path) -> Path:
        return generate_shapes(folder)

    def check_classes(self, found: FolderData) -> None:
        if len({label for _, label in found.splits["train"]}) < 2:
            raise DataError(f"{found.root} has images of only one class. A classifier needs two.")

    def caption(self, dataset: Dataset, index: int) -> str:
        return dataset.labels[dataset.file_list[index][1]]
