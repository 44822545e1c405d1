"""One class for each image: a folder for each class, or PaddleX's lists of class ids."""

import collections
import re
from pathlib import Path

from paddlekit.core.files import is_junk
from paddlekit.core.images import SUFFIXES, find_images
from paddlekit.data import problems
from paddlekit.data.annotations import Repairs
from paddlekit.data.folder_data import (
    Entry,
    FolderData,
    LabelKind,
    by_split,
    list_files,
    listed_labels,
)
from paddlekit.data.formats.writing import NOT_IN_A_LINE, Item, put
from paddlekit.data.lists import clean_label, find_listed_file, folded
from paddlekit.errors import DataError
from paddlekit.utils import checks, logging
from paddlekit.utils.text import numbered_lines

_NOT_A_FOLDER = re.compile(r'[\\/:*?"<>|\t]|^[.~]|[. ]$')

# Taking these for class names would train a classifier on detection or segmentation data.
_OTHER_TASKS_FOLDERS = {
    "jpegimages",
    "annotations",
    "images",
    "masks",
    "labels",
    "segmentationclass",
}


def read_classification(root: Path, use_lists: bool = True) -> FolderData:
    """Read PaddleX list files, split folders of class folders, or plain class folders."""
    if use_lists and (lists := list_files(root)):
        return _from_lists(root, lists)
    folders = _subfolders(root)
    split_folders = by_split({folder: folder.name.lower() for folder in folders})
    if "train" in split_folders or (split_folders and len(split_folders) == len(folders)):
        others = [f.name for f in folders if f not in split_folders.values() and find_images(f)]
        if others and not _subfolders(split_folders["train"]):
            return _from_folders(root, "class folders", {"train": root})  # a class named "train"
        if others:
            logging.warning(f"Not using {checks.first_few(others)} in {root}: not a split's name.")
        return _from_folders(root, "split folders of class folders", split_folders)
    if len(folders) == 1 and _subfolders(folders[0]):
        return read_classification(folders[0], use_lists)  # as an archive unpacks
    return _from_folders(root, "class folders", {"train": root})


def _subfolders(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if entry.is_dir() and not is_junk(entry))


def _from_lists(root: Path, lists: dict[str, Path]) -> FolderData:
    labels = listed_labels(root)
    if labels is None:
        raise DataError(f"{root} has list files but no labels.txt. Add it, one class name a line.")
    splits = {split: read_list(root, path, len(labels)) for split, path in lists.items()}
    return FolderData(root, "PaddleX list files", LabelKind.CLASS, labels, splits, format="lists")


def _from_folders(root: Path, layout: str, folders: dict[str, Path]) -> FolderData:
    images = {split: _images_by_class(folder) for split, folder in folders.items()}
    for split, by_class in images.items():
        # Test images are often unlabelled.
        if not by_class and (split != "test" or len(images) == 1):
            raise DataError(
                f"{folders[split]} has no class folders with images. Put each class's images in "
                "a folder named after it, or add train_list.txt and labels.txt."
            )
    trained = images.get("train") or {name for by_class in images.values() for name in by_class}
    unseen = sorted(set(images.get("val", ())) - set(trained))
    if unseen:
        raise DataError(
            f"{folders['val']} has classes that {folders['train']} lacks: "
            f"{checks.first_few(unseen)}. Make the folders' names agree."
        )
    labels = sorted(trained)
    if not set(images.get("test", ())) <= set(labels):
        logging.warning(f"Not using {folders['test']}: its folders are not the classes' names.")
        del images["test"]
    splits = {
        split: [(path, i) for i, name in enumerate(labels) for path in by_class.get(name, ())]
        for split, by_class in images.items()
        if by_class
    }
    return FolderData(root, layout, LabelKind.CLASS, labels, splits, format="folders")


def _images_by_class(folder: Path) -> dict[str, list[Path]]:
    subfolders = _subfolders(folder)
    names = {subfolder.name.lower() for subfolder in subfolders}
    if len(names & _OTHER_TASKS_FOLDERS) >= min(2, len(names)) > 0 or "jpegimages" in names:
        raise DataError(
            f"{folder} looks like detection or segmentation data, but has no annotations "
            "that we know, nor masks under the images' names. For a classifier, give each class a "
            "folder of "
            "its images."
        )
    loose = [p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and not is_junk(p)]
    if subfolders:
        problems.notice("Not using images that are in no class", sorted(loose))
    by_class: dict[str, list[Path]] = {}
    for subfolder in subfolders:
        if paths := find_images(subfolder):
            by_class.setdefault(_class_name(subfolder), []).extend(paths)
        else:
            logging.warning(f"Not using {subfolder}: it holds no images.")
    return by_class


def _class_name(folder: Path) -> str:
    try:
        folder.name.encode()
    except UnicodeEncodeError as error:
        raise DataError(f"The name of {str(folder)!r} is not UTF-8. Rename the folder.") from error
    return clean_label(folder.name)


def read_list(data_dir: Path, file_list: Path, class_count: int | None) -> list[Entry]:
    """Lines of `path class_id`. The id is the last word, so paths may hold spaces."""
    entries, missing = [], []
    for number, line in numbered_lines(file_list):
        *written, class_id = line.rsplit(maxsplit=1)
        if not written or not class_id.isdecimal() or len(class_id) > 9:
            raise DataError(
                f"{file_list}, line {number}: expected an image path, a space and a class id "
                f"from 0, but found {line[:200]!r}."
            )
        if class_count is not None and int(class_id) >= class_count:
            raise DataError(
                f"{file_list}, line {number}: class id {class_id} is not in the label list, whose "
                f"{class_count} names have the ids 0 to {class_count - 1}."
            )
        if path := find_listed_file(data_dir, written[0]):
            entries.append((path, int(class_id)))
        else:
            missing.append(f"{written[0]} (line {number})")
    if missing:
        problems.refuse_missing(
            f"{file_list} names images that are not in {data_dir}: {checks.first_few(missing)}. "
            "Restore them or remove their lines.",
            file_list,
            missing,
        )
    elif not entries:
        raise DataError(f"{file_list} is empty. Write `path class_id` on a line for each image.")
    return entries


def write_class_folders(
    found: FolderData, items: list[Item], folder: Path, losses: Repairs
) -> None:
    used = sorted({found.labels[item.target] for item in items})
    spellings = collections.Counter(map(folded, used))
    wrong = [n for n in used if _NOT_A_FOLDER.search(n) or NOT_IN_A_LINE.search(n)]
    if wrong := wrong + [name for name in used if spellings[folded(name)] > 1]:
        raise DataError(
            f"The classes {checks.first_few(map(repr, wrong))} of {found.root} can't be the names "
            "of folders on every system. Rename them."
        )
    for item in items:
        put(folder / (item.split or "") / found.labels[item.target] / item.name, item.image)
