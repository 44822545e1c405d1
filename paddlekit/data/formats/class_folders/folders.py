"""Finds, reads and writes a folder for each class."""

import collections
import dataclasses
import re
from pathlib import Path

from paddlekit.data.evidence.class_names import listed_spelling, means_unlabelled
from paddlekit.data.evidence.nesting import inner_classes
from paddlekit.data.files import roles
from paddlekit.data.files.pairing import folder_split, split_and_affix
from paddlekit.data.files.survey import Survey, name_unlisted
from paddlekit.data.formats.writing import NOT_IN_A_LINE, Item, put
from paddlekit.data.labels.annotations import Repairs
from paddlekit.data.labels.folder_data import (
    SPLIT_NAMES,
    Entry,
    FolderData,
    LabelKind,
    by_split,
)
from paddlekit.data.masks.mask_pairs import masks_within
from paddlekit.data.tabular.lists import clean_label, find_listed_file, folded
from paddlekit.errors import DataError
from paddlekit.io.files import by_folder, is_junk, leads_up
from paddlekit.io.imaging.images import find_images
from paddlekit.runtime import checks, logging
from paddlekit.stored.outputs import holds_only_outputs, is_output

_NOT_A_FOLDER = re.compile(r'[\\/:*?"<>|\t]|^[.~]|[. ]$')
_WITH_IDS = re.compile(r"(.+\.\w+)((?:, ?\d+){1,3})")
_OTHER_SPLIT_NAMES = {
    **dict.fromkeys(("tr", "trn", "训练"), "train"),
    **dict.fromkeys(("dev", "eval", "验证"), "val"),
    **dict.fromkeys(("te", "tst", "测试"), "test"),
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


@dataclasses.dataclass
class ClassFolders:
    """A folder as a classifier would take it. Finding it warns of nothing, since it may not be."""

    root: Path
    homes: dict[str, Path]  # for each split, the folder that holds the classes' folders
    images: dict[Path, list[Path]] = dataclasses.field(default_factory=dict)  # by class folder
    masks: list[Path] = dataclasses.field(default_factory=list)  # left out of those
    empty: list[Path] = dataclasses.field(default_factory=list)  # folders
    beside_splits: list[Path] = dataclasses.field(default_factory=list)  # folders

    @property
    def names(self) -> list[str]:
        return sorted({clean_label(folder.name) for folder in self.images})

    def class_of_each(self) -> dict[Path, str]:
        return {path: folder.name for folder, paths in self.images.items() for path in paths}

    def innermost(self, is_asked: bool = False) -> "ClassFolders | None":
        """Reads the innermost folders as the classes, as `inner_classes` describes."""
        inner = inner_classes(self.images, is_asked)
        return dataclasses.replace(self, images=inner) if inner else None


def find_class_folders(root: Path) -> ClassFolders:
    """Finds the class folders in `root`, or in its split folders."""
    folders = _subfolders(root)
    if homes := _split_homes(folders):
        others = [f for f in folders if not any(h.is_relative_to(f) for h in homes.values())]
        found = ClassFolders(root, homes, beside_splits=[f for f in others if _images_in(f)])
    elif len(folders) == 1 and _subfolders(folders[0]):
        return find_class_folders(folders[0])  # as an archive unpacks
    else:
        found = ClassFolders(root, {"train": _images_folder(root, folders)})
    for split, home in found.homes.items():
        # Test images are often unlabelled.
        if not _add_classes(found, home) and (split != "test" or len(found.homes) == 1):
            raise DataError(
                f"{home} has no class folders with images. Put each class's images in "
                "a folder named after it, or add train_list.txt and labels.txt. For photos with no "
                'labels, `paddlekit train` and `label` take what to find, as in --find "raccoon".'
            )
    return found


def _subfolders(folder: Path) -> list[Path]:
    try:
        entries = sorted(entry for entry in folder.iterdir() if not is_junk(entry))
    except OSError as error:
        raise DataError(f"Can't read {folder}: {error.strerror}. Check its permissions.") from error
    return [e for e in entries if e.is_dir() and not leads_up(e) and not holds_only_outputs(e)]


def _images_in(folder: Path) -> list[Path]:
    return [path for path in find_images(folder) if not is_output(path)]


def _split_homes(folders: list[Path]) -> dict[str, Path]:
    """Finds each split's folder, if there are any. A plain `val` goes before `val_old`."""
    plain = by_split({folder: folder.name.lower() for folder in folders})
    others = collections.defaultdict(list)
    for folder in folders:
        if (split := folder_split(folder)) and split not in plain and _subfolders(folder):
            others[split].append(folder)
    splits = {**plain, **{split: same[0] for split, same in others.items() if len(same) == 1}}
    if "train" not in splits:
        splits = _splits_by_content(folders) or splits
    if "train" not in splits and len(splits) < len(folders):
        return {}
    has_others = any(_images_in(folder) for folder in folders if folder not in splits.values())
    if has_others and not _subfolders(splits["train"]):
        return {}  # a class named "train"
    return {split: _unwrapped(f) for split, f in sorted(splits.items(), key=lambda pair: pair[1])}


def _splits_by_content(folders: list[Path]) -> dict[str, Path]:
    """Names that only hint at splits, like `tr` or `clean_val`, count if they hold like classes."""
    hints = (
        (_OTHER_SPLIT_NAMES.get(f.name.lower().removesuffix("集")) or split_and_affix(f.name)[0], f)
        for f in folders
    )
    named = [(split, folder) for split, folder in hints if split]
    splits = dict(named)
    if "train" not in splits or not 1 < len(splits) == len(named):
        return {}
    inside = [{path.name for path in _subfolders(_unwrapped(f))} for f in splits.values()]
    return splits if len(set.intersection(*inside)) > 1 else {}


def _unwrapped(folder: Path) -> Path:
    """Steps into the inner folder of `seg_train/seg_train/cat` or `train/images/cat`."""
    while len(inside := _subfolders(folder)) == 1 and _subfolders(inside[0]):
        name = inside[0].name
        if not (name == folder.name or split_and_affix(name)[0] or roles.names_images(name)):
            break
        folder = inside[0]
    return folder


def _images_folder(root: Path, folders: list[Path]) -> Path:
    """In `images/cat` beside `meta/`, the classes are one level down."""
    named = [folder for folder in folders if roles.names_images(folder.name)]
    if len(named) == 1 and len(_subfolders(named[0])) > 1:
        return root if any(_images_in(f) for f in folders if f not in named) else named[0]
    return root


def _add_classes(found: ClassFolders, home: Path) -> bool:
    """Returns whether there are any."""
    subfolders, count = _subfolders(home), len(found.images)
    names = {subfolder.name.lower() for subfolder in subfolders}
    is_other_task = len(names & _OTHER_TASKS_FOLDERS) >= min(2, len(names)) > 0
    if is_other_task and len(names) == 1 and home == found.homes.get("test") != found.root:
        return False  # `test/images`, without labels
    if is_other_task or "jpegimages" in names:
        raise DataError(
            f"{home} looks like detection or segmentation data, but has no annotations that we "
            "know, nor masks under the images' names. For a classifier, give each class a folder "
            "of its images."
        )
    for subfolder in subfolders:
        if paths := _images_in(subfolder):
            masks = masks_within(subfolder, paths)
            found.images[subfolder] = [path for path in paths if path not in masks]
            found.masks += sorted(masks)
        else:
            found.empty.append(subfolder)
    return len(found.images) > count


def from_class_folders(found: ClassFolders, survey: Survey, use_lists: bool = True) -> FolderData:
    images: dict[str, dict[str, list[Path]]] = {split: {} for split in found.homes}
    splits_by_home = {home: split for split, home in found.homes.items()}
    for folder, paths in found.images.items():
        split = next(filter(None, map(splits_by_home.get, folder.parents)))
        images[split].setdefault(_class_name(folder), []).extend(paths)
    labels = sorted(images.get("train") or {name for part in images.values() for name in part})
    # Other spellings of a class are merged later, and what marks no class is then left out.
    others = sorted({name for part in images.values() for name in part} - set(labels))
    if not survey.context.is_open_set:
        others = [n for n in others if listed_spelling(n, labels) or means_unlabelled(n)]
    labels += others
    if unseen := sorted(set(images.get("val", ())) - set(labels)):
        raise DataError(
            f"{found.homes['val']} has classes that {found.homes['train']} lacks: "
            f"{checks.first_few(unseen)}. Make the folders' names agree, or if those should be "
            "unknown to the model, pass --task recognition."
        )
    _name_left_out(found, survey)
    if not set(images.get("test", ())) <= set(labels):
        unused = [path for paths in images.pop("test").values() for path in paths]
        survey.context.notice(
            "Not using test images, as their folders are not the classes'", unused
        )
    splits = {
        split: [(path, i) for i, name in enumerate(labels) for path in by_class.get(name, ())]
        for split, by_class in images.items()
        if by_class
    }
    home = next(iter(found.homes.values()))
    is_plain = list(found.homes) == ["train"] and not folder_split(home)
    if use_lists and (lists := _name_lists(survey, found)):
        splits = _by_name_lists(survey, lists, [e for part in splits.values() for e in part])
    elif is_plain:
        splits = _by_inner_folders(home, splits["train"])
    layout = "class folders" if is_plain or home == found.root else "split folders of class folders"
    return FolderData(
        survey.context, found.root, layout, LabelKind.CLASS, labels, splits, format="folders"
    )


def _name_left_out(found: ClassFolders, survey: Survey) -> None:
    for folder in found.empty:
        logging.warning(f"Not using {folder}: it holds no images.")
    survey.context.note(
        "Not using masks that lie among a class's images", found.masks, "--task seg learns them."
    )
    homes = {*found.homes.values(), found.root}
    held = by_folder(survey.images)
    loose = sorted((image for home in homes for image in held.get(home, ())), key=Path.as_posix)
    survey.context.notice("Not using images that are in no class", loose)
    beside = [image for folder in found.beside_splits for image in _images_in(folder)]
    survey.context.notice("Not using images whose folder has not a split's name", beside)


def _name_lists(survey: Survey, found: ClassFolders) -> dict[str, Path]:
    """Finds lists that only name images: at the top, or beside `images` as in Food-101."""
    if survey.lists or found.homes.keys() != {"train"} or found.homes["train"] == found.root:
        return survey.lists
    beside = [p for p in survey.files(".txt") if p.parent.parent == found.root]
    lists = by_split({path: path.stem.lower() for path in beside})
    is_known = all(
        survey.find_image(path, line)
        for path in lists.values()
        for _, line in survey.context.lines(path)[:1]
    )
    return lists if is_known and "train" in lists else {}


def _by_name_lists(
    survey: Survey, lists: dict[str, Path], entries: list[Entry]
) -> dict[str, list[Entry]]:
    class_ids, splits = dict(entries), collections.defaultdict(list)
    class_of_ids: dict[str, int] = {}
    for split, path in lists.items():
        for number, line in survey.context.lines(path):
            match = _WITH_IDS.fullmatch(line)
            name, ids = match.groups() if match else (line, None)
            image = find_listed_file(survey.root, name)
            image = image if image in class_ids else survey.find_image(path, name)
            # Ids after the name are passed over only while they agree with the folders.
            if image in class_ids and (
                not ids or class_of_ids.setdefault(ids, class_ids[image]) == class_ids[image]
            ):
                splits[split].append((image, class_ids[image]))
            else:
                message = (
                    f"{path}, line {number}: {line!r:.200} is no image in a class's folder. "
                    "Correct it, with a space before any class id, or pass --format folders to "
                    "read the folders without the lists."
                )
                survey.context.refuse(path, message)
    if len(set(class_of_ids.values())) < len(class_of_ids):
        raise DataError(
            f"The ids in {checks.first_few(lists.values())} part the images otherwise than their "
            "folders do. Write `path id` lines and labels.txt, or pass --format folders or "
            "--format subfolders to read the folders without the lists."
        )
    if not splits:
        raise DataError(f"{checks.first_few(lists.values())} names no image. Fill or remove it.")
    used = {image for part in splits.values() for image, _ in part}
    name_unlisted(survey.context, [image for image in class_ids if image not in used], lists)
    return dict(splits)


def _by_inner_folders(home: Path, entries: list[Entry]) -> dict[str, list[Entry]]:
    """Splits entries by folders like `cat/train` and `cat/val`, if all images lie so."""
    splits = collections.defaultdict(list)
    for entry in entries:
        inside = entry[0].parts[len(home.parts) + 1 : -1]
        named = (SPLIT_NAMES.get(name.lower()) for name in inside)
        splits[next(filter(None, named), "")].append(entry)
    return dict(splits) if "train" in splits and "" not in splits else {"train": entries}


def _class_name(folder: Path) -> str:
    try:
        folder.name.encode()
    except UnicodeEncodeError as error:
        raise DataError(f"The name of {str(folder)!r} is not UTF-8. Rename the folder.") from error
    return clean_label(folder.name)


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
