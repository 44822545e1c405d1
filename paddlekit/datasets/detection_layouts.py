"""Finds the VOC or COCO annotations in a folder, with their images and splits."""

import collections
import dataclasses
import functools
import itertools
import operator
import re
from collections.abc import Iterable
from pathlib import Path

from paddlekit.core.images import SUFFIXES, find_files
from paddlekit.datasets.annotations import check_classes
from paddlekit.datasets.coco import is_coco, read_coco
from paddlekit.datasets.folder_data import (
    SPLIT_NAMES,
    Entry,
    FolderData,
    by_split,
    list_files,
    listed_labels,
)
from paddlekit.datasets.lists import clean_label, find_listed_file, read_pairs
from paddlekit.datasets.voc import read_annotations
from paddlekit.errors import DataError
from paddlekit.utils import checks, logging
from paddlekit.utils.text import numbered_lines, read_json

Pairs = list[tuple[Path, Path]]

_COCO_DEPTH = 3
_OTHER_COCO_FILES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


def read_detection(root: Path) -> FolderData | None:
    """None if `root` has no annotations of boxes."""
    lists = list_files(root)
    lines = [line for path in lists.values() for _, line in numbered_lines(path)[:1]]
    if any(line.lower().rstrip("\"'").endswith(".xml") for line in lines):
        pairs = {split: read_pairs(root, path) for split, path in lists.items()}
        return _from_voc(root, "VOC with PaddleX list files", pairs, by_stem=False)
    if any(re.search(r"\.\w+[\"']?\s+\d+$", line) for line in lines):
        return None  # the lists give class ids
    files = find_files(root, {*SUFFIXES, ".xml", ".json"})
    images = collections.defaultdict(list)
    for path in files:
        if path.suffix.lower() in SUFFIXES:
            images[clean_label(path.stem)].append(path)
    xml_files = [path for path in files if path.suffix.lower() == ".xml"]
    if any(clean_label(path.stem) in images for path in xml_files):
        pairs = _voc_splits(root, lists, _pair_by_stem(root, xml_files, images))
        return _from_voc(root, "VOC", pairs, by_stem=True)
    json_files = [
        path
        for path in files
        if path.suffix.lower() == ".json"
        and len(path.relative_to(root).parts) <= _COCO_DEPTH
        and clean_label(path.stem) not in images
        and not path.name.startswith(_OTHER_COCO_FILES)
    ]
    return _from_coco(root, json_files, images)


def _split_in(words: Iterable[str]) -> str | None:
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def _split_of(root: Path, path: Path, with_name: bool = False) -> str | None:
    """From folders such as `valid` or `train2017`, or names such as `instances_val.json`."""
    *folders, name = (part.lower() for part in path.relative_to(root).parts)
    words = re.findall(r"[a-z]+", name) if with_name else []
    return _split_in([*words, *(folder.rstrip("0123456789_") for folder in reversed(folders))])


def _shared_start(first: Iterable[str], second: Iterable[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


def _closest(root: Path, source: Path, split: str | None, candidates: list[Path]) -> Path:
    """Of images with one name, that in the same split and nearest to `source`."""

    def closeness(image: Path) -> tuple[bool, int, bool]:
        shared = _shared_start(source.parent.parts, image.parent.parts)
        return _split_of(root, image) == split, shared, source.parent.name == image.parent.name

    best, *others = sorted(candidates, key=closeness, reverse=True)
    if others and closeness(others[0]) == closeness(best):
        raise DataError(f"{source} could mean {best} or {others[0]}. Move one of them away.")
    return best


def _pair_by_stem(root: Path, xml_files: list[Path], images: dict[str, list[Path]]) -> Pairs:
    pairs, lone = [], []
    for xml in xml_files:
        # VOC keeps masks under the photos' names.
        candidates = [
            image
            for image in images.get(clean_label(xml.stem), ())
            if not image.parent.name.lower().startswith("segmentation")
        ]
        if candidates:
            pairs.append((_closest(root, xml, _split_of(root, xml), candidates), xml))
        else:
            lone.append(xml)
    if lone:
        logging.warning(
            f"Not using XML files with no image of their name: {checks.first_few(lone)}."
        )
    paired = {image for image, _ in pairs}
    folders = {image.parent for image in paired}
    if bare := [
        p for same in images.values() for p in same if p.parent in folders and p not in paired
    ]:
        logging.warning(
            f"Not using images without an XML file: {checks.first_few(bare)}. To train on one as "
            "background, give it an XML file with no objects."
        )
    return pairs


def _voc_splits(root: Path, lists: dict[str, Path], pairs: Pairs) -> dict[str, Pairs]:
    """By the names in ImageSets/Main or in lists; else by folder; else all for training."""
    if image_sets := sorted(root.glob("ImageSets/Main/*.txt")):
        lists = by_split({path: path.stem.lower() for path in image_sets})
        if "train" not in lists and (root / "ImageSets/Main/trainval.txt").is_file():
            lists = {**lists, "train": root / "ImageSets/Main/trainval.txt"}
            lists.pop("val", None)
    splits = collections.defaultdict(list)
    if not lists:
        for image, xml in pairs:
            splits[_split_of(root, xml) or _split_of(root, image) or "train"].append((image, xml))
    by_name = {key: pair for pair in pairs for key in (pair[0].stem, pair[0].name)}
    by_name.update({pair[0].relative_to(root).as_posix(): pair for pair in pairs})
    for split, path in lists.items():
        for number, line in numbered_lines(path):
            name = line.replace("\\", "/")
            if not (pair := by_name.get(name) or by_name.get(name.rpartition("/")[2])):
                raise DataError(f"{path}, line {number}: {line!r:.200} has no image with XML.")
            splits[split].append(pair)
    return dict(splits)


def _from_voc(root: Path, layout: str, pairs: dict[str, Pairs], by_stem: bool) -> FolderData:
    labels = listed_labels(root)
    splits = {split: read_annotations(part, labels, by_stem) for split, part in pairs.items()}
    if labels is None:
        entries = splits.get("train") or [entry for part in splits.values() for entry in part]
        labels = sorted({item.name for _, annotation in entries for item in annotation.objects})
    return _checked(root, layout, labels, splits)


def _checked(
    root: Path, layout: str, labels: list[str], splits: dict[str, list[Entry]]
) -> FolderData:
    if not labels:
        raise DataError(f"The annotations in {root} have no boxes. Label some objects.")
    for image, annotation in splits.get("val", ()):
        check_classes(annotation.objects, labels, f"The annotation of {image}")
    return FolderData(root, layout, "detector", labels, splits)


def _locate(root: Path, source: Path, images: dict[str, list[Path]], written: str) -> Path | None:
    parts = clean_label(written).replace("\\", "/").split("/")

    def shared_tail(image: Path) -> int:
        theirs = clean_label(image.as_posix()).split("/")
        return _shared_start(parts[::-1], theirs[::-1])

    named = images.get(Path(parts[-1]).stem, [])
    if longest := max(map(shared_tail, named), default=0):
        candidates = [image for image in named if shared_tail(image) == longest]
        return _closest(root, source, _split_of(root, source, with_name=True), candidates)
    return find_listed_file(source.parent, written)


def _from_coco(root: Path, files: list[Path], images: dict[str, list[Path]]) -> FolderData | None:
    contents = {}
    for path in files:
        try:
            content = read_json(path)
        except DataError:
            is_annotation = "annotation" in path.relative_to(root).as_posix().lower()
            if is_annotation or _split_of(root, path, with_name=True):
                raise
            continue  # some other program's file
        if is_coco(content):
            contents[path] = content
    if not contents:
        return None
    names = {path: _split_of(root, path, with_name=True) for path in contents}
    if "train" in names.values():  # splitting tools leave the whole set's file beside their own
        if unused := [path for path, name in names.items() if name is None]:
            logging.warning(f"Not using {checks.first_few(unused)}: not named after a split.")
        names = {path: name for path, name in names.items() if name}
    splits, labels, category_ids = {}, list[str](), {}
    for split, path in by_split({path: name or "train" for path, name in names.items()}).items():
        if split == "train" or contents[path]["images"]:
            locate = functools.partial(_locate, root, path, images)
            splits[split], ids, _ = read_coco(path, locate, contents.pop(path))
            category_ids[split] = ids
            labels = list(ids) if split == "train" or not labels else labels
    return dataclasses.replace(_checked(root, "COCO", labels, splits), category_ids=category_ids)
