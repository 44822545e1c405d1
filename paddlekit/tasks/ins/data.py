"""Folders with a mask for each object."""

from pathlib import Path

from paddlekit.data.dataset import Dataset
from paddlekit.data.folder_data import FolderData
from paddlekit.data.generated import generate_instances
from paddlekit.data.instance_masks import mask_counts
from paddlekit.tasks.det.data import DetectionData, labelled_objects
from paddlekit.tasks.det.datasets import DetectionDataset
from paddlekit.utils import logging


class InstanceData(DetectionData):
    checks_each_image = True

    def claims(self, found: FolderData) -> bool:
        if not super().claims(found):
            return False
        masked, bare = mask_counts(labelled_objects(found))
        return masked > 0 and not bare

    def explain_claim(self, found: FolderData) -> None:
        logging.info(
            "The objects have masks, so those are learned. --task det learns boxes alone, "
            "and --task seg label maps."
        )

    def prepared(self, dataset: DetectionDataset) -> Dataset:
        return dataset.with_masks()

    def generate(self, folder: Path) -> Path:
        return generate_instances(folder)
