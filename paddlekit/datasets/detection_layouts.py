"""Finds the VOC or COCO annotations in a folder, with their images and splits."""

import collections
import dataclasses
import functools
import re
from pathlib import Path

from paddlekit.core.files import find_files
from paddlekit.core.images import SUFFIXES, only_images
from paddlekit.datasets.annotations import check_classes
from paddlekit.datasets.coco import is_coco, read_coco
from paddlekit.datasets.folder_data import (
    Entry,
    FolderData,
    by_split,
    list_files,
    listed_labels,
)
from paddlekit.datasets.lists import clean_label, find_listed_file, read_pairs
from paddlekit.datasets.pairing import Pairs, closest, shared_start, split_of, split_pairs
from paddlekit.datasets.voc import read_annotations
from paddlekit.errors import DataError
from paddlekit.utils import checks, logging
from paddlekit.utils.text import numbered_lines, read_json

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
    files = find_files(root, {*SUFFIXES, ".npy", ".xml", ".json"})
    images = collections.defaultdict(list)
    for path in only_images(files):
        images[clean_label(path.stem)].append(path)
    xml_files = [path for path in files if path.suffix.lower() == ".xml"]
    if any(clean_label(path.stem) in images for path in xml_files):
        pairs = split_pairs(root, "Main", lists, _pair_by_stem(root, xml_files, images))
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
            pairs.append((closest(root, xml, split_of(root, xml), candidates), xml))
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
        return shared_start(parts[::-1], theirs[::-1])

    named = images.get(Path(parts[-1]).stem, [])
    if longest := max(map(shared_tail, named), default=0):
        candidates = [image for image in named if shared_tail(image) == longest]
        return closest(root, source, split_of(root, source, with_name=True), candidates)
    return find_listed_file(source.parent, written)


def _from_coco(root: Path, files: list[Path], images: dict[str, list[Path]]) -> FolderData | None:
    contents = {}
    for path in files:
        try:
            content = read_json(path)
        except DataError:
            is_annotation = "annotation" in path.relative_to(root).as_posix().lower()
            if is_annotation or split_of(root, path, with_name=True):
                raise
            continue  # some other program's file
        if is_coco(content):
            contents[path] = content
    if not contents:
        return None
    names = {path: split_of(root, path, with_name=True) for path in contents}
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
