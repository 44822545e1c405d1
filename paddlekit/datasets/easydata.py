"""PaddleX's datasets of EasyData's files. Each line of a list is an image and its JSON file."""

from pathlib import Path

from paddlekit.datasets.detection import DetectionDataset
from paddlekit.datasets.drawn.reading import assemble, read_own_files
from paddlekit.datasets.folder_data import Entry
from paddlekit.datasets.imagenet import ClassificationDataset
from paddlekit.datasets.lists import read_labels, read_pairs
from paddlekit.datasets.segmentation import SegmentationDataset
from paddlekit.transforms.base import Chain
from paddlekit.utils.atomic import PathLike


def _read(
    model_type: str, data_dir: PathLike, file_list: PathLike, label_list: PathLike
) -> tuple[list[Entry], list[str]]:
    drawings = read_own_files("easydata", read_pairs(Path(data_dir), Path(file_list)))
    labels = read_labels(Path(label_list))
    found = assemble(Path(data_dir), "easydata", drawings, labels, model_type)
    return found.entries, found.labels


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
        found = _read(self.model_type, data_dir, file_list, label_list)
        super().__init__(*found, transforms, num_workers, buffer_size, parallel_method, shuffle)


class EasyDataDet(DetectionDataset):
    """Boxes, with or without masks."""

    def __init__(
        self,
        data_dir: PathLike,
        file_list: PathLike,
        label_list: PathLike,
        transforms: Chain | None = None,
        num_workers: int | str = "auto",
        buffer_size: int = 100,
        parallel_method: str = "process",
        shuffle: bool = False,
    ) -> None:
        found = _read(self.model_type, data_dir, file_list, label_list)
        super().__init__(*found, transforms, num_workers, buffer_size, parallel_method, shuffle)


class EasyDataSeg(SegmentationDataset):
    """Masks. A class `background` is put first, if the labels have none."""

    def __init__(
        self,
        data_dir: PathLike,
        file_list: PathLike,
        label_list: PathLike,
        transforms: Chain | None = None,
        num_workers: int | str = "auto",
        buffer_size: int = 100,
        parallel_method: str = "process",
        shuffle: bool = False,
    ) -> None:
        found = _read(self.model_type, data_dir, file_list, label_list)
        super().__init__(*found, transforms, num_workers, buffer_size, parallel_method, shuffle)
