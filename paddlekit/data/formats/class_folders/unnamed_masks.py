"""Finds masks among would-be classes by their pixels, where no name gives them away."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paddlekit.data.files import roles
from paddlekit.data.files.pairing import Pairs
from paddlekit.data.formats.class_folders.folders import ClassFolders
from paddlekit.errors import DataError
from paddlekit.io.imaging.label_maps import read_mask_file

_MOST_CLASSES = 20  # an image of each is decoded
_MOST_TRIED = 100
_FIRST_FILES = 4  # a mask sorts next to its image
_MOST_BYTES, _MOST_JPEG_BYTES = 4 << 20, 256 << 10
_SIDE, _MOST_VALUES, _LEAST_AREA = 256, 32, 10  # a soft edge has many rare values
_WHITE = (0xFF, 0xFFFFFF)
_PAIRED_SHARE = 0.8


class Sign(NamedTuple):
    phrase: str
    is_strong: bool  # a class of drawings or silhouettes gives the weak signs too


def signs_of_masks(found: ClassFolders) -> Iterator[Sign]:
    if len(found.names) <= _MOST_CLASSES:
        yield from _folders_of_masks(found)
    yield from _masks_in_each_folder(found)


def _size(path: Path) -> tuple[int, ...] | None:
    try:
        return read_mask_file(path).codes.shape
    except DataError:
        return None


def _is_flat(path: Path) -> bool:
    """Masks make small files, so most photos need not be decoded."""
    limit = _MOST_JPEG_BYTES if path.suffix.lower() in (".jpg", ".jpeg") else _MOST_BYTES
    try:
        return path.stat().st_size < limit and roles.is_flat(path)
    except OSError:
        return False


def _areas(path: Path) -> collections.Counter[int]:
    """Counts the pixels of each value, in a copy of modest size."""
    codes = read_mask_file(path).codes
    step = max(1, min(codes.shape) // _SIDE)
    values, counts = np.unique(codes[::step, ::step], return_counts=True)
    return collections.Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def _is_mask(path: Path) -> bool:
    """Unlike a page or a drawing, it is not on white. Unlike a dark photo, it has sharp edges."""
    if not _is_flat(path):
        return False
    areas = _areas(path).most_common()
    is_sharp = 1 < len(areas) <= _MOST_VALUES and areas[-1][1] >= _LEAST_AREA
    return is_sharp and areas[0][0] not in _WHITE


def _drawn_masks(paths: Sequence[Path]) -> list[Path]:
    """Picks a few images that are not blank, if all seem flat. Blank ones are the smallest."""
    some = roles.sample(paths)
    if not all(map(_is_flat, some)):
        return []
    largest = max(paths, key=lambda path: path.stat().st_size if path.is_file() else 0)
    more = [largest, *roles.sample(paths, _MOST_TRIED)]  # a BMP's size says nothing
    drawn = (path for path in more if _is_flat(path) and len(_areas(path)) > 1)
    return list(itertools.islice(drawn, len(some)))


def _by_number(images: Sequence[Path], masks: Sequence[Path]) -> Pairs:
    """Pairs images with masks that have the same numbers, as scan_7 and outline_007 do."""

    def numbers(path: Path) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d{1,18}", path.stem)))

    image_of = {numbers(image): image for image in images}
    return [(image_of[key], mask) for mask in masks if (key := numbers(mask)) and key in image_of]


def _folders_of_masks(found: ClassFolders) -> Iterator[Sign]:
    home = next(iter(found.images)).parent
    folders = {folder: paths for folder, paths in found.images.items() if folder.parent == home}
    flat = {folder: own for folder, paths in folders.items() if (own := _drawn_masks(paths))}
    if not flat:
        return
    photos = [f for f, paths in folders.items() if not any(map(roles.is_flat, roles.sample(paths)))]
    for first, second in itertools.product(photos, flat):
        images, masks = folders[first], folders[second]
        pairs = _by_number(images, masks)
        is_paired = len(pairs) >= max(2, _PAIRED_SHARE * max(len(images), len(masks)))
        if is_paired and all(_size(image) == _size(mask) for image, mask in roles.sample(pairs)):
            is_strong = any(_areas(p).most_common(1)[0][0] not in _WHITE for p in flat[second])
            yield Sign(f"{pairs[0][1]} looks like the mask of {pairs[0][0]}", is_strong)
        else:
            yield Sign(f"{second} looks like masks, beside the photos in {first}", False)


def _mask_and_image(paths: Sequence[Path]) -> tuple[Path, Path] | None:
    first = paths[:_FIRST_FILES]
    for mask in filter(_is_mask, first):
        for image in first:
            if not roles.is_flat(image) and _size(image) == _size(mask):
                return mask, image
    return None


def _masks_in_each_folder(found: ClassFolders) -> Iterator[Sign]:
    """Looks for pairs like case_1/scan.png and case_1/liver.png in every folder."""
    some = roles.sample(list(found.images.values()))
    seen = list(itertools.takewhile(bool, map(_mask_and_image, some)))
    if len(seen) == len(some) and seen[0]:
        mask, image = seen[0]
        yield Sign(
            f"{mask} looks like the mask of {image}, and other folders hold such pairs", True
        )
