"""Classification data: a list of images with class ids."""

import copy
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import as_text
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks, logging

Entry = tuple[Path, int]


class ClassificationDataset(Dataset):
    """Images with one class each, given as (path, class id) pairs."""

    model_type = "classifier"

    def __init__(
        self,
        entries: Sequence[Entry],
        labels: Sequence[str],
        transforms: Chain | None,
        num_workers: int | str = "auto",
        buffer_size: int = 8,
        parallel_method: str = "process",
        shuffle: bool = False,
    ) -> None:
        file_list = [[as_text(path), class_id] for path, class_id in entries]
        super().__init__(
            file_list, list(labels), transforms, num_workers, buffer_size, parallel_method, shuffle
        )

    def targets(self, index: int) -> dict[str, Any]:
        return {"label": self.file_list[index][1]}

    def check_trainable(self) -> None:
        present = {class_id for _, class_id in self.file_list}
        if absent := [name for index, name in enumerate(self.labels) if index not in present]:
            logging.warning(f"These classes have no training images: {checks.first_few(absent)}.")

    def without_classes(self, names: Collection[str]) -> Dataset:
        rest = copy.copy(self)
        rest.file_list = [entry for entry in self.file_list if self.labels[entry[1]] not in names]
        return rest

    def with_labels(self, labels: Sequence[str]) -> Dataset:
        if list(labels) == self.labels:
            return self
        ids = {name: index for index, name in enumerate(labels)}
        unknown = {
            self.labels[old]: path for path, old in self.file_list if self.labels[old] not in ids
        }
        if unknown:
            raise DataError(
                f"The model has no class {checks.first_few(map(repr, unknown))} (as in "
                f"{next(iter(unknown.values()))}). Its classes are {checks.first_few(labels, 20)}."
            )
        renumbered = copy.copy(self)
        renumbered.labels = list(labels)
        renumbered.file_list = [[path, ids[self.labels[old]]] for path, old in self.file_list]
        return renumbered
