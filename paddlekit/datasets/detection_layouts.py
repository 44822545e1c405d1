"""Reads the VOC or COCO annotations in a folder, with their images and splits."""

import dataclasses
import functools
from pathlib import Path

from paddlekit.datasets import problems
from paddlekit.datasets.annotations import check_classes
from paddlekit.datasets.coco import CocoContent, read_coco
from paddlekit.datasets.folder_data import Entry, FolderData, by_split, listed_labels
from paddlekit.datasets.lists import read_pairs
from paddlekit.datasets.pairing import split_of, split_pairs
from paddlekit.datasets.survey import Survey
from paddlekit.datasets.voc import read_annotations
from paddlekit.errors import DataError


def from_voc(survey: Survey, files: list[Path]) -> FolderData:
    root, is_listed = survey.root, survey.lists_end_in(".xml")
    if is_listed:
        pairs = {split: read_pairs(root, path) for split, path in survey.lists.items()}
    else:
        paired = survey.pair(files, "XML")
        problems.notice(
            "Not using images without an XML file",
            survey.others_beside(image for image, _ in paired),
            "To train on one as background, give it an XML file with no objects.",
        )
        pairs = split_pairs(root, "Main", survey.lists, paired)
    labels = listed_labels(root)
    splits = {split: read_annotations(part, labels, not is_listed) for split, part in pairs.items()}
    if labels is None:
        entries = splits.get("train") or [entry for part in splits.values() for entry in part]
        labels = sorted({item.name for _, annotation in entries for item in annotation.objects})
    return with_boxes(root, "VOC with PaddleX list files" if is_listed else "VOC", labels, splits)


def with_boxes(
    root: Path, layout: str, labels: list[str], splits: dict[str, list[Entry]]
) -> FolderData:
    if not labels:
        raise DataError(f"The annotations in {root} have no boxes. Label some objects.")
    for image, annotation in splits.get("val", ()):
        with problems.reading(image):
            check_classes(annotation.objects, labels, f"The annotation of {image}")
    return FolderData(root, layout, "detector", labels, splits)


def from_coco(survey: Survey, contents: dict[Path, CocoContent]) -> FolderData:
    names = {path: split_of(survey.root, path, with_name=True) for path in contents}
    if "train" in names.values():  # splitting tools leave the whole set's file beside their own
        unused = [path for path, name in names.items() if name is None]
        problems.notice("Not using files that are not named after a split", unused)
        names = {path: name for path, name in names.items() if name}
    splits, labels, category_ids = {}, list[str](), {}
    for split, path in by_split({path: name or "train" for path, name in names.items()}).items():
        if split == "train" or contents[path].images:
            locate = functools.partial(survey.locate, path)
            splits[split], ids, _ = read_coco(path, locate, contents.pop(path))
            category_ids[split] = ids
            labels = list(ids) if split == "train" or not labels else labels
    found = with_boxes(survey.root, "COCO", labels, splits)
    return dataclasses.replace(found, category_ids=category_ids)
