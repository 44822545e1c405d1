"""Matches annotation files with their images, and both with a split."""

import collections
import itertools
import operator
import re
from collections.abc import Iterable
from pathlib import Path

from paddlekit.data import problems
from paddlekit.data.folder_data import SPLIT_NAMES, by_split
from paddlekit.data.lists import listed_path
from paddlekit.errors import DataError
from paddlekit.utils.text import numbered_lines

Pairs = list[tuple[Path, Path]]

_DEEPEST = 64


def _split_in(words: Iterable[str]) -> str | None:
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def split_of(root: Path, path: Path, with_name: bool = False) -> str | None:
    """From folders such as `valid` or `train2017`, or names such as `instances_val.json`."""
    if not path.is_relative_to(root):
        return None
    *folders, name = (part.lower() for part in path.relative_to(root).parts)
    words = re.findall(r"[a-z]+", name) if with_name else []
    return _split_in([*words, *(folder.rstrip("0123456789_") for folder in reversed(folders))])


def shared_start(first: Iterable[str], second: Iterable[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


def closest(root: Path, source: Path, split: str | None, candidates: list[Path]) -> Path:
    """Of images with one name, that in the same split and nearest to `source`."""

    def closeness(image: Path) -> tuple[bool, int, bool]:
        shared = shared_start(source.parent.parts, image.parent.parts)
        return split_of(root, image) == split, shared, source.parent.name == image.parent.name

    best, *others = sorted(candidates, key=closeness, reverse=True)
    if others and closeness(others[0]) == closeness(best):
        raise DataError(f"{source} could mean {best} or {others[0]}. Move one of them away.")
    return best


def split_pairs(
    root: Path, image_set: str, lists: dict[str, Path], pairs: Pairs
) -> dict[str, Pairs]:
    """By the names in VOC's ImageSets or in lists; else by folder; else all for training."""
    if image_sets := sorted(root.glob(f"ImageSets/{image_set}/*.txt")):
        lists = by_split({path: path.stem.lower() for path in image_sets})
        if "train" not in lists and (both := image_sets[0].with_name("trainval.txt")).is_file():
            lists = {**lists, "train": both}
            lists.pop("val", None)
    splits = collections.defaultdict(list)
    if not lists:
        for image, annotation in pairs:
            splits[split_of(root, annotation) or split_of(root, image) or "train"].append(
                (image, annotation)
            )
    by_name = {key: pair for pair in pairs for key in (pair[0].stem, pair[0].name)}
    by_name.update({listed_path(pair[0], root): pair for pair in pairs})
    for split, path in lists.items():
        for number, line in numbered_lines(path):
            parts = line.replace("\\", "/").split("/")[-_DEEPEST:]
            tails = ("/".join(parts[start:]) for start in range(len(parts)))
            if pair := next(filter(None, map(by_name.get, tails)), None):
                splits[split].append(pair)
            else:
                message = f"{path}, line {number}: {line!r:.200} is no labelled image."
                problems.refuse(message, {path: message})
    return dict(splits)
