"""Splits datasets: any folder, or by PaddleX's functions."""

from pathlib import Path

from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.folder_data import LabelKind
from paddlekit.errors import UsageError
from paddlekit.tasks import TaskName
from paddlekit.tasks.reading import read_for_task
from paddlekit.tools.splitting import draw_split, whole_coco, write_split
from paddlekit.utils import checks, logging
from paddlekit.utils.atomic import PathLike
from paddlekit.utils.names import FormatName

Counts = tuple[int, int, int]

_FORMATS: dict[str, FormatName] = {
    "imagenet": "folders",
    "voc": "voc",
    "coco": "coco",
    "seg": "masks",
}
_NO_TAGS = ("voc", "coco", "yolo", "masks")


def split_folder(
    data: PathLike,
    val: float = 0.2,
    test: float = 0.0,
    *,
    seed: int = 0,
    save_dir: PathLike | None = None,
    overwrite: bool = False,
    task: TaskName | None = None,
    format: FormatName | None = None,
    per_class: bool = False,
) -> dict[str, int]:
    """Write list files, or COCO files, into `save_dir` or beside the data. No image moves.

    Each class gets its share in each split. `per_class` floors the counts class by class.
    """
    found = read_for_task(data, task, format)[1]
    is_painted = found.kind is LabelKind.LABEL_MAP and found.format != "masks"
    if is_painted or (
        found.kind is LabelKind.TAGS and found.format in _NO_TAGS
    ):  # split the source
        found = read_folder(data, None, found.format)
    found = whole_coco(found) if found.format == "coco" else found
    if len(found.splits) > 1 and not (overwrite or save_dir):
        raise UsageError(f"{found.root} is split already. Pass --overwrite to draw another split.")
    splits = draw_split(found, val, test, checks.whole_number("seed", seed, 0), per_class)
    write_split(found, splits, found.root if save_dir is None else Path(save_dir), overwrite)
    return {name: len(part) for name, part in splits.items()}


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
    """The counts of train, val and test. The format is 'imagenet', 'voc', 'coco' or 'seg'."""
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


def split_imagenet_dataset(
    dataset_dir: PathLike, val_percent: float, test_percent: float, save_dir: PathLike
) -> Counts:
    return dataset_split(dataset_dir, "imagenet", val_percent, test_percent, save_dir)


def split_voc_dataset(
    dataset_dir: PathLike, val_percent: float, test_percent: float, save_dir: PathLike
) -> Counts:
    return dataset_split(dataset_dir, "voc", val_percent, test_percent, save_dir)


def split_coco_dataset(
    dataset_dir: PathLike, val_percent: float, test_percent: float, save_dir: PathLike
) -> Counts:
    return dataset_split(dataset_dir, "coco", val_percent, test_percent, save_dir)


def split_seg_dataset(
    dataset_dir: PathLike, val_percent: float, test_percent: float, save_dir: PathLike
) -> Counts:
    return dataset_split(dataset_dir, "seg", val_percent, test_percent, save_dir)
