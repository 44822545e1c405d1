"""PaddleX's dataset classes, which read its list files."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.formats.class_lists import read_list
from paddlekit.data.formats.coco import read_coco
from paddlekit.data.formats.easydata import read_easydata_list
from paddlekit.data.formats.voc import read_annotations
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.data.masks.colour_tables import colour_table, find_colour_table
from paddlekit.data.masks.mask_coding import decode_masks, entries_of
from paddlekit.data.tabular.lists import find_listed_file, read_labels, read_pairs, read_rows
from paddlekit.errors import UsageError
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.label_maps import packed
from paddlekit.preprocessing.base import Chain
from paddlekit.tasks.cls.datasets import ClassificationDataset
from paddlekit.tasks.det.datasets import DetectionDataset
from paddlekit.tasks.seg.datasets import SegmentationDataset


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
    """Reads EasyData's JSON files that give one class for each image."""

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


class VOCDetection(DetectionDataset):
    """PaddleX's VOC dataset.

    Each line of `file_list` is an image and its XML file, relative to `data_dir`. `label_list`
    has one class name a line.
    """

    default_metric = "VOC"
    _names_last_pixel = True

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
        *,
        encoding: str | None = None,
    ) -> None:
        self.root = Path(data_dir)
        context = ReadContext(encoding, resized_if_unclear="no")  # PaddleX never stops for a size
        labels = read_labels(context, Path(label_list))
        pairs = read_pairs(context, self.root, Path(file_list))
        entries = read_annotations(context, pairs, labels, last_pixel=self._names_last_pixel)
        super().__init__(
            entries, labels, transforms, num_workers, buffer_size, parallel_method, shuffle
        )


class CocoDetection(DetectionDataset):
    """PaddleX's COCO dataset. `file_name`s are relative to `data_dir`; crowds aren't trained on."""

    def __init__(
        self,
        data_dir: PathLike,
        ann_file: PathLike,
        transforms: Chain | None = None,
        num_workers: int | str = "auto",
        buffer_size: int = 100,
        parallel_method: str = "process",
        shuffle: bool = False,
        *,
        encoding: str | None = None,
    ) -> None:
        self.root = Path(data_dir)
        locate = functools.partial(find_listed_file, self.root)
        context = ReadContext(encoding, resized_if_unclear="no", wants_keypoints=False)
        entries, ids, families, _ = read_coco(context, Path(ann_file), locate)
        loading = num_workers, buffer_size, parallel_method, shuffle
        super().__init__(entries, list(ids), transforms, *loading, category_ids=ids)
        self._supercategories = {name: str(family) for name, family in families.items() if family}


class EasyDataDet(DetectionDataset):
    """Reads EasyData's JSON files of boxes, with or without masks."""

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
        self.root = Path(data_dir)
        found = read_easydata_list(LabelKind.OBJECTS, data_dir, file_list, label_list)
        super().__init__(*found, transforms, num_workers, buffer_size, parallel_method, shuffle)


class SegDataset(SegmentationDataset):
    """PaddleX's segmentation dataset. Each line of `file_list` is an image and its mask.

    Masks hold class ids, or colours. `colors` has an RGB triple for each class, as a list or by
    name; Pascal VOC's need none.
    """

    _columns = 2

    def __init__(
        self,
        data_dir: PathLike,
        file_list: PathLike,
        label_list: PathLike | None = None,
        transforms: Chain | None = None,
        num_workers: int | str = "auto",
        buffer_size: int = 100,
        parallel_method: str = "process",
        shuffle: bool = False,
        *,
        colors: Sequence[Sequence[int]] | Mapping[str, Sequence[int]] | None = None,
        encoding: str | None = None,
    ) -> None:
        self.root = Path(data_dir)
        context = ReadContext(encoding)
        rows = read_rows(context, Path(data_dir), Path(file_list), self._columns)
        labels = None if label_list is None else read_labels(context, Path(label_list))
        table = None
        if isinstance(colors, Mapping):
            labels, table = colour_table(colors.items(), labels, "colors")
        elif colors is not None:
            if np.shape(colors)[1:] != (3,):
                raise UsageError("colors must have an RGB triple for each class.")
            table = {int(colour): number for number, colour in enumerate(packed(colors))}
        else:
            labels, table = find_colour_table(context, Path(data_dir), labels)
        coding = decode_masks([row[-1] for row in rows], labels, table)
        loading = num_workers, buffer_size, parallel_method, shuffle
        super().__init__(entries_of(rows, coding.masks), coding.labels, transforms, *loading)
        self.white_is_class = coding.white_is_class


class ChangeDetDataset(SegDataset):
    """Each line is two images of one place and a mask. Their channels are stacked.

    To predict, give the pair as a tuple.
    """

    _columns = 3


class EasyDataSeg(SegmentationDataset):
    """Reads EasyData's JSON files of masks. `background` is put first if the labels lack it."""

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
        self.root = Path(data_dir)
        found = read_easydata_list(LabelKind.LABEL_MAP, data_dir, file_list, label_list)
        super().__init__(*found, transforms, num_workers, buffer_size, parallel_method, shuffle)
