"""Matches annotation files with their images, and both with a split."""

import collections
import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.labels.folder_data import SPLIT_NAMES, by_split
from paddlekit.data.tabular.lists import folded, listed_path
from paddlekit.errors import DataError
from paddlekit.io.files import is_below

Pairs = list[tuple[Path, Path]]

_DEEPEST = 64
# Words that say what a folder holds, and so make no other word of a split's name.
_FILLER = re.compile(
    r"(sets?|data(sets?)?|split|dir|folder|files|im(age|g)s?|photos?|pictures?|frames|inputs?"
    r"|masks?|labels?|ann(ot|otations?)?|gt|xmls?|jpe?g|png|v)?"
)
_GLUED = re.compile(rf"({'|'.join(SPLIT_NAMES)})({_FILLER.pattern})")


def name_words(name: str) -> list[str]:
    """`TrainSet_2` and `trainset` both have the words train and set."""
    words = map(str.lower, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+", name))
    glued = ((word, _GLUED.fullmatch(word)) for word in words)
    return [part for word, m in glued for part in (filter(None, m.group(1, 2)) if m else [word])]


def _split_in(words: Iterable[str]) -> str | None:
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


@functools.lru_cache(4096)
def split_and_affix(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Returns the one split that a name mentions, and its other words. `train_val` is none."""
    words = name_words(name)
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    affix = tuple(word for word in words if word not in SPLIT_NAMES)
    return splits.pop() if len(splits) == 1 else None, affix


def folder_split(folder: Path) -> str | None:
    """`seg_test` is a split beside `seg_train`, and `test_set` beside any. `test tube` is none."""
    if split := SPLIT_NAMES.get(folder.name.lower().rstrip("0123456789_")):
        return split
    if not split_and_affix(folder.name)[0]:
        return None
    parent = folder.parent.absolute()
    return _affixed_splits(parent, parent.stat().st_mtime_ns).get(folder.name)


@functools.lru_cache(256)
def _affixed_splits(parent: Path, changed: int) -> dict[str, str | None]:
    names = {entry.name: split_and_affix(entry.name) for entry in parent.iterdir()}
    names = {name: parts for name, parts in names.items() if (parent / name).is_dir()}
    by_affix = collections.defaultdict(set)
    for split, affix in names.values():
        by_affix[affix].add(split)
    has_several = len({split for split, _ in names.values() if split}) > 1

    def is_split(affix: tuple[str, ...]) -> bool:
        if all(map(_FILLER.fullmatch, affix)):  # also `val_images` beside `images`
            return has_several or len(by_affix[affix]) > 1
        return len(by_affix[affix] - {None}) > 1

    return {name: split for name, (split, affix) in names.items() if is_split(affix)}


def split_of(root: Path, path: Path, with_name: bool = False) -> str | None:
    """Reads a file's split from folders like `train2017`, or from a name like `a_val.json`."""
    if not is_below(path, root):
        return None
    if with_name and (split := _split_in(re.findall(r"[a-z]+", path.name.lower()))):
        return split
    folders = path.parts[len(root.parts) : -1]
    for depth in reversed(range(len(folders))):
        name = folders[depth]
        is_likely = split_and_affix(name)[0] or name.lower() in SPLIT_NAMES
        if is_likely and (split := folder_split(root.joinpath(*folders[: depth + 1]))):
            return split
    return None


class Namesakes:
    """Images of one name. Choosing among them takes the same time however many there are."""

    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self.root, self.images = root, images

    @functools.cached_property
    def suffixes(self) -> list[str]:
        return list(dict.fromkeys(image.suffix for image in self.images))

    @functools.cached_property
    def _by_start(self) -> dict[tuple[str | None, ...], "Namesakes"]:
        """The images, keyed by their split, or "" for any, and then their first folders."""
        found = collections.defaultdict(list)
        for image in self.images:
            for split in (split_of(self.root, image), ""):
                for depth in range(len(image.parts)):
                    found[(split, *image.parts[:depth])].append(image)
        return {key: Namesakes(self.root, images) for key, images in found.items()}

    @functools.cached_property
    def _by_end(self) -> dict[tuple[str, ...], "Namesakes"]:
        """The images, keyed by their file's name, or "" for any, and then their last folders."""
        found = collections.defaultdict(list)
        for image in self.images:
            name, *folders = map(folded, reversed(image.parts))
            for depth in range(len(folders) + 1):
                found[(name, *folders[:depth])].append(image)
                found[("", *folders[:depth])].append(image)
        return {key: Namesakes(self.root, images) for key, images in found.items()}

    def ending_like(self, parts: Sequence[str]) -> "Namesakes | None":
        """Finds the images whose paths end most like `parts`. A last part of "" fits any."""
        end = tuple(map(folded, reversed(parts[-_DEEPEST:])))
        shorter = (self._by_end.get(end[:length]) for length in range(len(end), 0, -1))
        return next(filter(None, shorter), None)

    def nearest(self, source: Path, split: str | None) -> Sequence[Path]:
        """Narrows the images by split, by nearness to `source`, and then by folder names."""
        if len(self.images) < 2:
            return self.images
        folders = source.parts[:-1]
        keys = ((s, *folders[:n]) for s in (split, "") for n in range(len(folders), -1, -1))
        near = next(filter(None, map(self._by_start.get, keys)))
        alike = near.ending_like([*folders, ""]) if len(near.images) > 1 else None
        return (alike or near).images

    def closest(self, source: Path, split: str | None) -> Path:
        best, *others = self.nearest(source, split)[:2]
        if others:
            raise DataError(f"{source} could mean {best} or {others[0]}. Move one of them away.")
        return best


def split_pairs(
    context: ReadContext, root: Path, image_set: str, lists: dict[str, Path], pairs: Pairs
) -> dict[str, Pairs]:
    """Splits pairs by VOC's ImageSets or lists, or else by folder. The default is train."""
    in_folder = [] if lists else root.glob("list/*.txt")  # as data for change detection has them
    if image_sets := sorted(root.glob(f"ImageSets/{image_set}/*.txt")) or sorted(in_folder):
        lists = by_split({path: path.stem.lower() for path in image_sets})
        if "train" not in lists and (both := image_sets[0].with_name("trainval.txt")).is_file():
            lists = {**lists, "train": both}
            lists.pop("val", None)
    splits = collections.defaultdict(list)
    if not lists:
        for pair in pairs:
            splits[split_of(root, pair[1]) or split_of(root, pair[0]) or "train"].append(pair)
        return dict(splits)
    by_name = {key: pair for pair in pairs for key in (pair[0].stem, pair[0].name)}
    by_name.update({listed_path(pair[0], root): pair for pair in pairs})
    for split, path in lists.items():
        for number, line in context.lines(path):
            parts = line.replace("\\", "/").split("/")[-_DEEPEST:]
            tails = ("/".join(parts[start:]) for start in range(len(parts)))
            if named := next(filter(None, map(by_name.get, tails)), None):
                splits[split].append(named)
            else:
                message = f"{path}, line {number}: {line!r:.200} is no labelled image."
                context.refuse(path, message)
    return dict(splits)
