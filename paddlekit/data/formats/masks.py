"""A mask file for each image, with the splits and class names that lie beside them."""

import collections
import re
from pathlib import Path

import numpy as np

from paddlekit.core.images import SUFFIXES, find_images
from paddlekit.core.label_maps import palette_png
from paddlekit.core.sample import IGNORE_LABEL
from paddlekit.data import problems
from paddlekit.data.annotations import Repairs
from paddlekit.data.colour_tables import find_colour_table
from paddlekit.data.folder_data import SPLIT_NAMES, FolderData, LabelKind, list_files, listed_labels
from paddlekit.data.formats.writing import Item, write_pairs
from paddlekit.data.lists import clean_label, read_rows, splits_into_files
from paddlekit.data.mask_coding import Coding, decode_masks, entries_of
from paddlekit.data.pairing import Namesakes, Pairs, split_of, split_pairs
from paddlekit.data.survey import Survey
from paddlekit.errors import DataError
from paddlekit.utils import checks, logging
from paddlekit.utils.text import numbered_lines

_MASK_WORDS = (
    "masks?|labels?|annotations?|anns?|annot|gts?|ground_?truths?|targets?|seg(mentations?)?"
)
_MASK_FOLDER = re.compile(
    rf"({'|'.join(SPLIT_NAMES)})?[-_ ]?({_MASK_WORDS}|segmentationclass|segmentationclasspng)"
    rf"([-_ ](dir|{'|'.join(SPLIT_NAMES)}))?"
)
_IMAGE_FOLDER = re.compile(r".*(image|img|photo|input|rgb|tile|raster|frame|data|orig).*|[ab]")
_MASK_ENDING = re.compile(rf"[-_. ]({_MASK_WORDS}|l)$", re.IGNORECASE)
_IMAGE_ENDING = re.compile(r"[-_. ](image|img|sat|rgb)$", re.IGNORECASE)
_PAIR_FOLDERS = {"a": "B", "before": "after", "t1": "t2", "time1": "time2"}
_SPARSE = 8  # unnamed grey levels this far apart on average are a palette, not ids


def read_segmentation(root: Path, is_asked: bool = False) -> FolderData | None:
    """None if `root` has no masks."""
    lists = list_files(root)
    lines = [line for path in lists.values() for _, line in numbered_lines(path)[:1]]
    if lines and (columns := _columns(root, lines[0])):
        rows = {split: read_rows(root, path, columns) for split, path in lists.items()}
        return _from_rows(root, "masks with PaddleX list files", rows)
    pairs = _pair_by_stem(root, is_asked)
    if not pairs:
        return None
    splits = split_pairs(root, "Segmentation", lists, pairs)
    rows = {
        split: [[image, *_later_image(image), mask] for image, mask in part]
        for split, part in splits.items()
    }
    return _from_rows(root, "images with masks", rows)


def has_masks(survey: Survey) -> bool:
    """Whether images in a folder for masks have the names of others."""
    homes = {name for image in survey.images for name in image.parts[-2:-1]}
    homes = {name for name in homes if _MASK_FOLDER.fullmatch(name.lower())} - {survey.root.name}
    masks = (image for image in survey.images if homes.intersection(image.parts[-2:-1]))
    return any(len(survey.images_named(mask.stem)) > 1 for mask in masks)


def _columns(root: Path, line: str) -> int | None:
    """How many images a list's line names, if more than one."""
    endings = re.findall(r"(\.\w+)[\"']?(?=\s|$)", line.lower())
    if not line.lower().rstrip("\"'").endswith((*SUFFIXES, ".npy")):
        return None
    found = next((count for count in (2, 3) if splits_into_files(root, line, count)), None)
    return found or (len(endings) if len(endings) in (2, 3) else None)


def _later_image(image: Path) -> list[Path]:
    """In change detection, its partner in the folder for the second date."""
    if (name := _PAIR_FOLDERS.get(image.parent.name.lower())) is None:
        return []
    for folder in image.parent.parent.iterdir():
        if folder.name.lower() == name.lower():
            if not (folder / image.name).is_file():
                raise DataError(f"{image} has no partner in {folder}. Add it, or remove the image.")
            return [folder / image.name]
    return []


def _pair_by_stem(root: Path, is_asked: bool) -> Pairs:
    files = find_images(root)
    folders = {path: [p.lower() for p in path.relative_to(root).parts[:-1]] for path in files}
    masks, images = [], collections.defaultdict(list)
    for path in files:
        if any(map(_MASK_FOLDER.fullmatch, folders[path])) or _MASK_ENDING.search(path.stem):
            masks.append(path)
        elif not {"segmentationobject", *map(str.lower, _PAIR_FOLDERS.values())} & set(
            folders[path]
        ):
            for stem in {path.stem, path.name, _IMAGE_ENDING.sub("", path.stem)}:
                images[clean_label(stem)].append(path)
    pairs, lone = [], []
    named = {stem: Namesakes(root, paths) for stem, paths in images.items()}
    for mask in masks:
        stem = clean_label(mask.stem)
        if candidates := named.get(stem) or named.get(_MASK_ENDING.sub("", stem)):
            pairs.append((candidates.closest(mask, split_of(root, mask)), mask))
        else:
            lone.append(mask)
    if not pairs or not (is_asked or _is_convincing(pairs, len(lone), folders)):
        return []
    problems.notice("Not using masks with no image of their name", lone)
    paired = {image for image, _ in pairs}
    homes = {image.parent for image in paired}
    unpaired = {p for same in images.values() for p in same if p.parent in homes} - paired
    problems.notice("Not using images without a mask", sorted(unpaired))
    return pairs


def _is_convincing(pairs: Pairs, lone: int, folders: dict[Path, list[str]]) -> bool:
    """A classifier's data may have a class called 'mask', with files numbered like the others'."""
    image, mask = pairs[0]
    is_named = not folders[image] or any(map(_IMAGE_FOLDER.fullmatch, folders[image]))
    return len(pairs) > lone and (is_named or mask.suffix.lower() not in (".jpg", ".jpeg"))


def _roboflow_labels(root: Path) -> list[str] | None:
    """Its `_classes.csv` has lines like `1, road`."""
    for path in sorted([*root.glob("_classes.csv"), *root.glob("*/_classes.csv")]):
        rows = [line.partition(",") for _, line in numbered_lines(path)[1:]]
        if rows and [value.strip() for value, _, _ in rows] == list(map(str, range(len(rows)))):
            return [clean_label(name.strip()) for _, _, name in rows]
    return None


def _named_by_value(coding: Coding) -> Coding:
    levels = np.unique(np.concatenate([mask.ids for mask in coding.masks]))
    ids = levels[(levels >= 0) & (levels != IGNORE_LABEL)]
    if coding.white_is_class:
        return coding._replace(labels=["background", "foreground"])
    if ids.max(initial=0) < _SPARSE * len(ids) or len(ids) < 2:
        return coding._replace(labels=[str(n) for n in range(ids.max(initial=1) + 1)])
    logging.warning(
        f"Without labels.txt, the masks' levels {checks.first_few(levels, 12)} are taken as "
        "classes."
    )
    masks = [mask.with_ids(np.searchsorted(levels, mask.ids)) for mask in coding.masks]
    return Coding(masks, list(map(str, levels)))


def _from_rows(root: Path, layout: str, rows: dict[str, list[list[Path]]]) -> FolderData:
    labels, table = find_colour_table(root, listed_labels(root) or _roboflow_labels(root))
    coding = decode_masks([row[-1] for part in rows.values() for row in part], labels, table)
    coding = coding if coding.labels else _named_by_value(coding)
    masks = iter(coding.masks)
    splits = {split: entries_of(part, [next(masks) for _ in part]) for split, part in rows.items()}
    return FolderData(
        root, layout, LabelKind.LABEL_MAP, coding.labels or [], splits, format="masks"
    )


def write_masks(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    """Each item's target is a function that gives its label map."""
    write_pairs(items, folder, found.labels, ".png", lambda item: palette_png(item.target()))
