"""Works out how a classification folder is laid out."""

from pathlib import Path

from paddlekit.core.files import is_junk
from paddlekit.core.images import SUFFIXES, find_images
from paddlekit.datasets import problems
from paddlekit.datasets.folder_data import FolderData, by_split, list_files, listed_labels
from paddlekit.datasets.imagenet import read_list
from paddlekit.datasets.lists import clean_label
from paddlekit.errors import DataError
from paddlekit.utils import checks, logging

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
    return FolderData(root, "PaddleX list files", "classifier", labels, splits, format="lists")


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
    return FolderData(root, layout, "classifier", labels, splits, format="folders")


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
