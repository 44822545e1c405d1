"""Splits a dataset folder into train, val and test."""

import functools
from pathlib import Path

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.archives import is_archive
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.dataset_tools.resplitting import (
    REQUEST_FILE,
    read_with_added,
    request_record,
    was_drawn_so,
)
from paddlekit.dataset_tools.split_files import draw_split, whole_coco, write_split, written_sides
from paddlekit.errors import UsageError
from paddlekit.io.atomic import PathLike
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import FormatName
from paddlekit.tasks import TaskName

_SHARE_TOLERANCE = 0.05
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
    encoding: str | None = None,
    per_class: bool = False,
) -> dict[str, int]:
    """Write list files, or COCO files, and return the count of each split. No image moves.

    Each class gets its share in each split, and copies and look-alikes stay together. Unconfirmed
    drafts go to train.

    Args:
        data: A folder of labelled images, in any format that docs/formats.md lists.
        val: The share of the images for val, from 0 to 1.
        test: Likewise for test.
        seed: Decides which images go where.
        save_dir: Where to write. By default `data` itself.
        overwrite: Share out the images added since an earlier split. The others keep their sides.
            With no new images, another seed or share draws the whole split anew.
        task: Such as 'cls', 'det' or 'seg'. By default, what the labels are for.
        format: Such as 'voc' or 'yolo', for a folder that can be read in two ways.
        encoding: Of its text files, such as 'gbk'. By default it is guessed.
        per_class: Round the counts down class by class, as PaddleX does.

    Example:
        >>> counts = pdx.tools.split_folder("my_photos", val=0.2, save_dir="split_lists")
    """
    if is_archive(Path(data)):
        raise UsageError(
            f"{data} is an archive, and lists must lie beside the images. Unpack it, and split "
            "the folder."
        )
    seed, read = checks.whole_number("seed", seed, 0), functools.partial(_read, data, task, format)
    context = ReadContext(encoding)
    if overwrite:
        found, sides = read_with_added(read, context)
    else:
        found, sides = read(context), {}
        found = whole_coco(found) if found.format == "coco" else found
        if len(found.splits) > 1 and not save_dir:
            raise UsageError(
                f"{found.root} is split already. Pass --overwrite to take in new images, or to "
                "draw another split."
            )
    target = found.root if save_dir is None else Path(save_dir)
    if overwrite and target.is_dir() and not target.samefile(found.root):
        sides = written_sides(found, target) or sides
    record = request_record(checks.number("val", val), checks.number("test", test), seed, per_class)
    added = sum(image not in sides for image, _ in found.entries)
    keeps_sides = added or was_drawn_so(target, record)
    splits = draw_split(found, val, test, seed, per_class, sides if keeps_sides else None)
    # A first split needs no record, as the same request draws it again.
    needs_record = (sides and added) or (target / REQUEST_FILE).exists()
    write_split(found, splits, target, overwrite, {REQUEST_FILE: record} if needs_record else {})
    counts = {name: len(part) for name, part in splits.items()}
    if sides and added:
        logging.info(f"Took in {added} new images. The others keep their sides.")
        _warn_of_missed_shares(counts, {"val": val, "test": test})
    if moved := sum(sides.get(i, name) != name for name, part in splits.items() for i, _ in part):
        logging.warning(
            f"{moved} images have changed sides, so earlier models were trained on some of val."
        )
    return counts


def _warn_of_missed_shares(counts: dict[str, int], shares: dict[str, float]) -> None:
    total = sum(counts.values())
    for name, share in shares.items():
        if abs(counts[name] - share * total) > max(2, _SHARE_TOLERANCE * total):
            logging.warning(
                f"{name} has {counts[name] / total:.0%} of the images, not {share:.0%}, as the "
                "earlier ones keep their sides. To draw all anew, split again with another --seed."
            )


def _read(
    data: PathLike, task: TaskName | None, format: FormatName | None, context: ReadContext
) -> FolderData:
    """With the labels that the files hold, where a task would derive others from them."""
    # Classes like DontCare stay in the files that are written, and are ignored when those are read.
    found = read_folder(data, tasks.named(task).data.kind if task else None, format, context)
    is_painted = found.kind is LabelKind.LABEL_MAP and found.format != "masks"
    if is_painted or (found.kind is LabelKind.TAGS and found.format in _NO_TAGS):
        return read_folder(data, None, found.format, context)
    return found
