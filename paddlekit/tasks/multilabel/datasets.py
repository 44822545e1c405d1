"""Images with any number of classes each."""

import collections
import copy
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from paddlekit.data.labels.folder_data import Entry
from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import as_text
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks, logging


class MultiLabelDataset(Dataset):
    """Each entry of `file_list` is an image and its class ids. A sample's label is multi-hot."""

    model_type = "multilabel_classifier"

    def __init__(
        self, entries: Sequence[Entry], labels: Sequence[str], transforms: Chain, shuffle: bool
    ) -> None:
        file_list = [[as_text(image), tuple(tags)] for image, tags in entries]
        super().__init__(file_list, list(labels), transforms, "auto", 8, "process", shuffle)

    def targets(self, index: int) -> dict[str, Any]:
        marks = np.zeros(len(self.labels), np.float32)
        marks[list(self.file_list[index][1])] = 1
        return {"label": marks, "unannotated": self.unannotated_ids(index)}

    def check_trainable(self) -> None:
        counts = collections.Counter(tag for _, tags in self.file_list for tag in tags)
        never = [name for number, name in enumerate(self.labels) if not counts[number]]
        always = [self.labels[n] for n, count in counts.items() if count == len(self.file_list)]
        if len(never) + len(always) == len(self.labels):
            raise DataError(
                "Every training image has the same classes, so there is nothing to learn. Add "
                "images that lack some of them."
            )
        if never:
            logging.warning(f"These classes have no training images: {checks.first_few(never)}.")
        if always:
            logging.warning(
                f"These classes are in every training image, so the model will always give them: "
                f"{checks.first_few(always)}."
            )

    def without_classes(self, names: Collection[str]) -> Dataset:
        rest = copy.copy(self)
        rest.file_list = [
            [image, tuple(tag for tag in tags if self.labels[tag] not in names)]
            for image, tags in self.file_list
        ]
        return rest

    def with_labels(self, labels: Sequence[str]) -> Dataset:
        if list(labels) == self.labels:
            return self
        ids = {name: number for number, name in enumerate(labels)}
        present = {self.labels[tag] for _, tags in self.file_list for tag in tags}
        if unknown := sorted(present - ids.keys()):
            raise DataError(
                f"The model has no class {checks.first_few(map(repr, unknown))}. Its classes are "
                f"{checks.first_few(labels, 20)}."
            )
        renumbered = copy.copy(self)
        renumbered.labels = list(labels)
        renumbered.file_list = [
            [image, tuple(sorted(ids[self.labels[tag]] for tag in tags))]
            for image, tags in self.file_list
        ]
        return renumbered
