"""What a folder's or a file's name says that it is for, and whether its pixels are a mask's."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from paddlekit.data.files.pairing import name_words
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import DecodeOptions, reduced_jpeg
from paddlekit.io.imaging.label_maps import read_mask_file

Item = TypeVar("Item")

MASK_WORDS = "masks?|labels?|annotations?|anns?|annot|gts?|ground_?truths?|targets?"
MASK_WORDS += "|seg(mentations?)?"
_MASK_WORD = re.compile(
    rf"{MASK_WORDS}|truths?|trimaps?|manual|semantics?|segs|gt(fine|coarse)|(label|seg)(map|id)s?"
    r"|segmentationclass\w*|掩膜|掩码|标注|标签"
)
_IMAGE_WORD = re.compile(r"(jpe?g|png)?(images?|imgs?)|photos?|pics|pictures|inputs?|图片|图像")
_ENDING = re.compile(r"[-_. ][A-Za-z][A-Za-z0-9]*$")
_MOST_ENDINGS = 3
_SAMPLED, _GLANCE_SIDE = 5, 500
_MOST_VALUES, _FLAT_SHARE = 48, 0.85


@functools.lru_cache(4096)
def names_masks(name: str) -> bool:
    """Tells whether a name speaks of masks, as `gtFine` and `DUTS-TR-Mask` do."""
    return any(map(_MASK_WORD.fullmatch, name_words(name)))


@functools.lru_cache(4096)
def names_images(name: str) -> bool:
    return any(map(_IMAGE_WORD.fullmatch, name_words(name)))


def core_and_ending(stem: str) -> tuple[str, str]:
    """`ulm_07_gtFine_labelIds` and `ulm_07_leftImg8bit` have the same core, `ulm_07`."""
    core = stem
    for _ in range(_MOST_ENDINGS):
        shorter = _ENDING.sub("", core)
        if shorter == core or not re.search(r"\d", shorter):
            break
        core = shorter
    return core, stem[len(core) :]


def sample(items: Sequence[Item], count: int = _SAMPLED) -> Sequence[Item]:
    """Picks a few items, spread evenly."""
    return items[:: max(1, len(items) // count)][:count]


def _is_large_photo(path: Path) -> bool:
    """Spares `is_flat` a large JPEG whose reduced copy is mostly uneven middle tones."""
    if (reduced := reduced_jpeg(str(path), DecodeOptions(), _GLANCE_SIDE)) is None:
        return False
    green = reduced[0][..., 1]
    is_even, is_extreme = green[:, 1:] == green[:, :-1], (green < 16) | (green > 239)
    return bool(is_even.mean() < 0.5 and is_extreme.mean() < 0.5)


def is_flat(path: Path) -> bool:
    """Tells whether an image has areas of few values, as a mask does and a photo does not."""
    try:
        if _is_large_photo(path):
            return False
        return has_few_values(read_mask_file(path).codes)
    except DataError:
        return False


def has_few_values(codes: np.ndarray) -> bool:
    """Does the test of `is_flat` on pixels that are decoded already."""
    step = max(1, min(codes.shape) // 256)
    values = np.unique(codes[::step, ::step])
    if len(values) <= 2:
        return True
    is_even = codes[::step, 1:] == codes[::step, :-1]
    if len(values) <= _MOST_VALUES:
        return bool(is_even.size and is_even.mean() > 0.5)
    # JPEG blurs the edges of a black and white mask.
    is_extreme = (codes[::step] < 16) | ((codes[::step] > 239) & (codes[::step] < 256))
    return bool(is_extreme.mean() > _FLAT_SHARE and codes.max() < 256)


def are_masks(pairs: Sequence[tuple[Path, Path]]) -> bool:
    """Tells whether in most (image, mask) pairs the mask is flat and the image is not."""
    some = sample(pairs)
    return 2 * sum(is_flat(mask) and not is_flat(image) for image, mask in some) > len(some)
