"""Folders that say which classes each image holds. Any other labels say that too."""

from pathlib import Path

import numpy as np

from paddlekit.data.generated import SHAPES, draw_scene, start_folder
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.result import Result
from paddlekit.io import atomic
from paddlekit.io.imaging.images import write_image
from paddlekit.runtime import logging
from paddlekit.tasks.data import TaskData
from paddlekit.tasks.multilabel.auditing import TagAuditor
from paddlekit.tasks.multilabel.datasets import MultiLabelDataset

_GENERATED = {"train": 240, "valid": 48}
_SIDE = 64


class MultiLabelData(TaskData):
    kind = LabelKind.TAGS
    auditor, dataset_class = TagAuditor, MultiLabelDataset

    def explain_claim(self, found: FolderData) -> None:
        logging.info("Images have several classes or none, so the task is multilabel.")

    def labels_from(self, result: Result, image: Path) -> tuple[int, ...]:
        return tuple(sorted(result.class_ids.tolist()))

    def generate(self, folder: Path) -> Path:
        """Write scenes of up to two shapes, laid out as Roboflow exports them."""
        root, rng = start_folder(folder), np.random.default_rng(0)
        for split, count in _GENERATED.items():
            rows = [",".join(["filename", *SHAPES])]
            for number in range(count):
                image, objects = draw_scene(_SIDE, (1, 2, 2, 0, 2, 1)[number % 6], rng)
                write_image(root / split / (name := f"{split}_{number:03}.png"), image)
                present = {item.name for item in objects}
                rows.append(",".join([name, *(str(int(shape in present)) for shape in SHAPES)]))
            atomic.write_file(root / split / "_classes.csv", "\n".join([*rows, ""]).encode())
        return root

    def caption(self, dataset: Dataset, index: int) -> str:
        return ", ".join(dataset.labels[tag] for tag in dataset.file_list[index][1]) or "no class"
