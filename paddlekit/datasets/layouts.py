"""Works out how a classification folder is laid out, and splits it in memory if it isn't split."""

import collections
import hashlib
from dataclasses import dataclass
from pathlib import Path

from paddlekit.core.images import SUFFIXES, find_images, is_junk
from paddlekit.datasets.imagenet import Entry, read_list
from paddlekit.datasets.lists import clean_label, read_labels
from paddlekit.errors import DataError
from paddlekit.utils import checks, logging
from paddlekit.utils.atomic import PathLike

VAL_SHARE = 0.2
SPLITS = ("train", "val", "test")

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Taking these for class names would train a classifier on detection or segmentation data.
_OTHER_TASKS_FOLDERS = {
    "jpegimages",
    "annotations",
    "images",
    "masks",
    "labels",
    "segmentationclass",
}


@dataclass(frozen=True)
class ClassificationData:
    """What a folder holds. `split_digest` is set if the val split was drawn from train."""

    root: Path
    layout: str
    labels: list[str]
    splits: dict[str, list[Entry]]
    split_digest: str | None = None

    def with_val_split(self, seed: int) -> "ClassificationData":
        """Where there is no val split, hold out a share of each class, chosen by `seed`."""
        if "val" in self.splits or "train" not in self.splits:
            return self

        def lot(path: Path) -> bytes:
            # By name within the folder, so that the split survives a move to another machine.
            name = path.relative_to(self.root) if path.is_relative_to(self.root) else path
            text = f"{seed}/{clean_label(name.as_posix())}"
            return hashlib.sha256(text.encode(errors="surrogateescape")).digest()

        lots = {path: lot(path) for path, _ in self.splits["train"]}
        by_class = collections.defaultdict(set)
        for path, class_id in self.splits["train"]:
            by_class[class_id].add(path)
        held_out = set()
        for paths in by_class.values():
            count = min(len(paths) - 1, max(1, round(VAL_SHARE * len(paths))))
            held_out.update(sorted(paths, key=lots.__getitem__)[:count])
        splits = dict(self.splits)
        splits["train"] = [entry for entry in self.splits["train"] if entry[0] not in held_out]
        if held_out:
            splits["val"] = [entry for entry in self.splits["train"] if entry[0] in held_out]
        digest = hashlib.sha256(b"".join(sorted(lots.values()))).hexdigest()[:16]
        return ClassificationData(self.root, self.layout, self.labels, splits, digest)


def read_folder(data_dir: PathLike) -> ClassificationData:
    """Read PaddleX list files, split folders of class folders, or plain class folders."""
    root = Path(data_dir)
    if not root.is_dir():
        problem = "is a file" if root.exists() else "does not exist"
        raise DataError(f"{root} {problem}. Give the folder that holds the dataset.")
    entries = sorted(entry for entry in root.iterdir() if not is_junk(entry))
    files = [entry for entry in entries if entry.is_file() and entry.suffix.lower() == ".txt"]
    lists = _by_split({path: path.stem.lower().removesuffix("_list") for path in files})
    if lists:
        return _from_lists(root, lists, files)
    folders = [entry for entry in entries if entry.is_dir()]
    split_folders = _by_split({folder: folder.name.lower() for folder in folders})
    if "train" in split_folders or (split_folders and len(split_folders) == len(folders)):
        others = [f.name for f in folders if f not in split_folders.values() and find_images(f)]
        if others and not _subfolders(split_folders["train"]):
            return _from_folders(root, "class folders", {"train": root})  # a class named "train"
        if others:
            logging.warning(f"Not using {checks.first_few(others)} in {root}: not a split's name.")
        return _from_folders(root, "split folders of class folders", split_folders)
    if len(folders) == 1 and _subfolders(folders[0]):
        return read_folder(folders[0])  # as an archive unpacks
    return _from_folders(root, "class folders", {"train": root})


def _subfolders(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if entry.is_dir() and not is_junk(entry))


def _by_split(names: dict[Path, str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path, name in names.items():
        if name in _SPLIT_NAMES and found.setdefault(_SPLIT_NAMES[name], path) != path:
            raise DataError(
                f"{found[_SPLIT_NAMES[name]]} and {path} could both be the {_SPLIT_NAMES[name]} "
                "split. Rename one of them."
            )
    return found


def _from_lists(root: Path, lists: dict[str, Path], files: list[Path]) -> ClassificationData:
    names = ("labels.txt", "label_list.txt", "classes.txt")
    label_list = next((f for name in names for f in files if f.name.lower() == name), None)
    if label_list is None:
        raise DataError(f"{root} has list files but no labels.txt. Add it, one class name a line.")
    labels = read_labels(label_list)
    splits = {
        split: read_list(root, path, len(labels))
        for split, path in lists.items()
        if split == "train" or path.stat().st_size  # splitting tools write empty lists
    }
    return ClassificationData(root, "PaddleX list files", labels, splits)


def _from_folders(root: Path, layout: str, folders: dict[str, Path]) -> ClassificationData:
    images = {split: _images_by_class(folder) for split, folder in folders.items()}
    for split, by_class in images.items():
        if not by_class and (
            split != "test" or len(images) == 1
        ):  # test images are often unlabelled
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
    return ClassificationData(root, layout, labels, splits)


def _images_by_class(folder: Path) -> dict[str, list[Path]]:
    subfolders = _subfolders(folder)
    names = {subfolder.name.lower() for subfolder in subfolders}
    if len(names & _OTHER_TASKS_FOLDERS) >= min(2, len(names)) > 0 or "jpegimages" in names:
        raise DataError(
            f"{folder} looks like detection or segmentation data, and this version trains "
            "classifiers only. For those, put each class's images in a folder named after it."
        )
    loose = [p.name for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and not is_junk(p)]
    if loose and subfolders:
        logging.warning(
            f"Not using images in {folder} that are in no class: {checks.first_few(loose)}"
        )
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
