"""PaddleX 2's dataset classes, which read the same files as those of 1.3."""

from paddlekit.data.loading.dataset import Dataset
from paddlekit.io.atomic import PathLike
from paddlekit.paddlex.api import datasets
from paddlekit.paddlex.v2.compose import BOXES, CLASSES, LABEL_MAPS, Transforms
from paddlekit.paddlex.v2.samples import Record, as_record
from paddlekit.runtime import checks, logging
from paddlekit.tasks.det.anchors import cluster_anchors
from paddlekit.tasks.det.datasets import DetectionDataset


class _GivesRecords(Dataset):
    def __getitem__(self, index: int) -> Record:  # type: ignore[override]
        """One image with its labels, after the transforms, as PaddleX 2's dictionary."""
        return as_record(super().__getitem__(index))


class ImageNet(_GivesRecords, datasets.ImageNet):
    """Each line of `file_list` is an image path, relative to `data_dir`, and a class id from 0."""

    def __init__(
        self,
        data_dir: PathLike,
        file_list: PathLike,
        label_list: PathLike,
        transforms: Transforms | None = None,
        num_workers: int | str = "auto",
        shuffle: bool = False,
        *,
        encoding: str | None = None,
    ) -> None:
        files, chain = (data_dir, file_list, label_list), CLASSES.chain(transforms)
        datasets.ImageNet.__init__(
            self, *files, chain, num_workers, shuffle=shuffle, encoding=encoding
        )


class SegDataset(_GivesRecords, datasets.SegDataset):
    """Each line of `file_list` is an image and its mask, relative to `data_dir`."""

    def __init__(
        self,
        data_dir: PathLike,
        file_list: PathLike,
        label_list: PathLike | None = None,
        transforms: Transforms | None = None,
        num_workers: int | str = "auto",
        shuffle: bool = False,
        *,
        encoding: str | None = None,
    ) -> None:
        files, chain = (data_dir, file_list, label_list), LABEL_MAPS.chain(transforms)
        datasets.SegDataset.__init__(
            self, *files, chain, num_workers, shuffle=shuffle, encoding=encoding
        )


class _Detection(_GivesRecords, DetectionDataset):
    """Without `allow_empty`, images that have no objects are left out.

    With it, an `empty_ratio` from 0 to 1 is their largest share, and any other keeps them all.
    """

    @property
    def pos_num(self) -> int:
        """The number of images that have objects."""
        return sum(bool(annotation.objects) for _, annotation in self.file_list)

    def _keep_empty(self, allow_empty: bool, empty_ratio: float) -> None:
        self.allow_empty, self.empty_ratio = allow_empty, empty_ratio
        share, before = checks.number("empty_ratio", empty_ratio, -float("inf")), len(self)
        self.limit_background(0 if not allow_empty else share if 0 <= share < 1 else 1)
        if count := before - len(self):
            reason = f"empty_ratio is {share}" if allow_empty else "allow_empty is off"
            logging.info(f"Left out {checks.counted(count, 'image')} without objects: {reason}.")

    def add_negative_samples(self, image_dir: PathLike, empty_ratio: float | None = 1) -> None:
        """Add the images below `image_dir` as background. None keeps the dataset's own ratio."""
        super().add_negative_samples(image_dir)
        self._keep_empty(True, self.empty_ratio if empty_ratio is None else empty_ratio)

    def cluster_yolo_anchor(
        self,
        num_anchors: int,
        image_size: int | list[int],
        cache: bool = True,
        cache_path: PathLike | None = None,
        iters: int = 300,
        gen_iters: int = 1000,
        thresh: float = 0.25,
    ) -> list[list[int]]:
        """Return what `YOLOAnchorCluster` finds for this dataset."""
        return YOLOAnchorCluster(num_anchors, self, image_size)()


class VOCDetection(_Detection, datasets.VOCDetection):
    """Each line of `file_list` is an image and its XML file. A box is xmax - xmin wide."""

    _names_last_pixel = False

    def __init__(
        self,
        data_dir: PathLike,
        file_list: PathLike,
        label_list: PathLike,
        transforms: Transforms | None = None,
        num_workers: int | str = "auto",
        shuffle: bool = False,
        allow_empty: bool = False,
        empty_ratio: float = 1.0,
        *,
        encoding: str | None = None,
    ) -> None:
        files, chain = (data_dir, file_list, label_list), BOXES.chain(transforms)
        datasets.VOCDetection.__init__(
            self, *files, chain, num_workers, shuffle=shuffle, encoding=encoding
        )
        self._keep_empty(allow_empty, empty_ratio)


class CocoDetection(_Detection, datasets.CocoDetection):
    """A COCO file, whose `file_name`s are relative to `data_dir`."""

    def __init__(
        self,
        data_dir: PathLike,
        ann_file: PathLike,
        transforms: Transforms | None = None,
        num_workers: int | str = "auto",
        shuffle: bool = False,
        allow_empty: bool = False,
        empty_ratio: float = 1.0,
        *,
        encoding: str | None = None,
    ) -> None:
        chain = BOXES.chain(transforms)
        datasets.CocoDetection.__init__(
            self, data_dir, ann_file, chain, num_workers, shuffle=shuffle, encoding=encoding
        )
        self._keep_empty(allow_empty, empty_ratio)


class YOLOAnchorCluster:
    """Called, it returns anchors for a dataset's boxes: [width, height] pairs, smallest first.

    `image_size` is the long side, or [height, width]. The clustering is that of
    `paddlekit.det.cluster_anchors`, which is quick and needs none of the later arguments.
    """

    def __init__(
        self,
        num_anchors: int,
        dataset: Dataset,
        image_size: int | list[int],
        cache: bool = True,
        cache_path: PathLike | None = None,
        iters: int = 300,
        gen_iters: int = 1000,
        thresh: float = 0.25,
    ) -> None:
        self.num_anchors, self.dataset, self.image_size = num_anchors, dataset, image_size

    def __call__(self) -> list[list[int]]:
        size = self.image_size
        size = size[::-1] if isinstance(size, list | tuple) else size
        return cluster_anchors(self.dataset, self.num_anchors, size)
