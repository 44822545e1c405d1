"""Classification data: a list of images with class ids."""

import copy
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from paddlekit.data.context import ReadContext
from paddlekit.data.formats.class_lists import read_list
from paddlekit.data.formats.easydata import read_easydata_list
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.tabular.lists import read_labels
from paddlekit.errors import DataError
from paddlekit.io.atomic import PathLike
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
        file_list = [[str(path), class_id] for path, class_id in entries]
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


class ImageNet(ClassificationDataset):
    """PaddleX's classification dataset.

    Each line of `file_list` is an image path, relative to `data_dir`, and a class id from 0.
    `label_list` has one class name a line.
    """

    def __init__(
        self,
        data_dir: PathLike,
        file_list: PathLike,
        label_list: PathLike,
        transforms: Chain | None = None,
        num_workers: int | str = "auto",
        buffer_size: int = 8,
        parallel_method: str = "process",
        shuffle: bool = False,
        *,
        encoding: str | None = None,
    ) -> None:
        self.root = Path(data_dir)
        context = ReadContext(encoding)
        labels = read_labels(context, Path(label_list))
        entries = read_list(context, Path(data_dir), Path(file_list), len(labels))
        super().__init__(
            entries, labels, transforms, num_workers, buffer_size, parallel_method, shuffle
        )


class EasyDataCls(ClassificationDataset):
    """One tag for each image."""

    def __init__(
        self,
        data_dir: PathLike,
        file_list: PathLike,
        label_list: PathLike,
        transforms: Chain | None = None,
        num_workers: int | str = "auto",
        buffer_size: int = 8,
        parallel_method: str = "process",
        shuffle: bool = False,
    ) -> None:
        self.root = Path(data_dir)
        found = read_easydata_list(LabelKind.CLASS, data_dir, file_list, label_list)
        super().__init__(*found, transforms, num_workers, buffer_size, parallel_method, shuffle)
