"""PaddleX's functions that split a dataset."""

from paddlekit.dataset_tools.splitting import split_folder
from paddlekit.paddlex.docstrings import documented_like
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import FormatName, PathLike

Counts = tuple[int, int, int]

_RENAMED = {"val_percent": "val_value", "test_percent": "test_value"}
_FORMATS: dict[str, FormatName] = {
    "imagenet": "folders",
    "voc": "voc",
    "coco": "coco",
    "seg": "masks",
}


def dataset_split(
    dataset_dir: PathLike,
    dataset_format: str,
    val_value: float,
    test_value: float,
    save_dir: PathLike,
    *,
    seed: int = 0,
    overwrite: bool = False,
) -> Counts:
    """Split as PaddleX does, and return the counts of train, val and test.

    Args:
        dataset_dir: The dataset's folder.
        dataset_format: 'imagenet', 'voc', 'coco' or 'seg'.
        val_value: The share of the images for val, from 0 to 1.
        test_value: The share of the images for test.
        save_dir: Where to write the lists.
        seed: Decides which images go where.
        overwrite: Replace the lists of an earlier split.

    Example:
        >>> train, val, test = pdx.tools.dataset_split("my_boxes", "voc", 0.2, 0.1, "lists")
    """
    format = _FORMATS[checks.one_of("dataset_format", str(dataset_format).lower(), _FORMATS)]
    counts = split_folder(
        dataset_dir,
        val_value,
        test_value,
        seed=seed,
        save_dir=save_dir,
        overwrite=overwrite,
        format=format,
        per_class=format == "folders",
    )
    logging.info("Split into {train} train, {val} val and {test} test images.".format(**counts))
    return counts["train"], counts["val"], counts["test"]


@documented_like(dataset_split, **_RENAMED)
def split_imagenet_dataset(
    dataset_dir: PathLike, val_percent: float, test_percent: float, save_dir: PathLike
) -> Counts:
    """Call `dataset_split` on a dataset that has a folder for each class.

    Example:
        >>> counts = pdx.tools.split_imagenet_dataset("my_photos", 0.2, 0.1, "imagenet_lists")
    """
    return dataset_split(dataset_dir, "imagenet", val_percent, test_percent, save_dir)


@documented_like(dataset_split, **_RENAMED)
def split_voc_dataset(
    dataset_dir: PathLike, val_percent: float, test_percent: float, save_dir: PathLike
) -> Counts:
    """Call `dataset_split` on a VOC folder.

    Example:
        >>> counts = pdx.tools.split_voc_dataset("my_boxes", 0.2, 0.1, "voc_lists")
    """
    return dataset_split(dataset_dir, "voc", val_percent, test_percent, save_dir)


@documented_like(dataset_split, **_RENAMED)
def split_coco_dataset(
    dataset_dir: PathLike, val_percent: float, test_percent: float, save_dir: PathLike
) -> Counts:
    """Call `dataset_split` on a COCO folder.

    Example:
        >>> counts = pdx.tools.split_coco_dataset("my_coco", 0.2, 0.1, "coco_lists")
    """
    return dataset_split(dataset_dir, "coco", val_percent, test_percent, save_dir)


@documented_like(dataset_split, **_RENAMED)
def split_seg_dataset(
    dataset_dir: PathLike, val_percent: float, test_percent: float, save_dir: PathLike
) -> Counts:
    """Call `dataset_split` on images with masks.

    Example:
        >>> counts = pdx.tools.split_seg_dataset("my_masks", 0.2, 0.1, "seg_lists")
    """
    return dataset_split(dataset_dir, "seg", val_percent, test_percent, save_dir)
