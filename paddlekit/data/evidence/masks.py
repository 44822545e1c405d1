"""Finds the masks among photos by their pixels, where no name says that they are masks.

Files that are named alike form a series, such as all that end in `_m.png` in one folder. A few
of each series are decoded, so the cost follows the number of series and not that of the files.
"""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from paddlekit.core.label_maps import read_mask_file
from paddlekit.data import roles
from paddlekit.data.evidence.sizes import have_one_shape
from paddlekit.errors import DataError

_TOKEN = re.compile(r"\d+|[^\W\d_]+|[\W_]+")
_MOST_TOKENS_ADDED = 4
_MOST_PARTNERS = 3
_FILES_OF_A_CASE = 4  # as in case_7/scan.png beside case_7/liver.png
_SIDE_COMPARED = 256
_WHITE = 0xFFFFFF
_EVEN, _GRAINY = 0.9, 0.5  # shares of the pixels that equal their neighbour


class _Look(NamedTuple):
    size: tuple[int, int]
    is_mask: bool


def _look(path: Path) -> _Look | None:
    """A soft or lossy mask is still even almost everywhere. A dark photo is still grainy."""
    try:
        codes, is_coloured, *_ = read_mask_file(path)
    except DataError:
        return None
    rows = codes[:: max(1, len(codes) // 256)]
    evenness = (rows[:, 1:] == rows[:, :-1]).mean() if rows.shape[1] > 1 else 0.0
    is_mask = evenness > _EVEN or (evenness > _GRAINY and roles.has_few_values(codes))
    # A small product on a white ground is even too, but its colours are many.
    is_product = is_coloured and (rows == _WHITE).mean() > 0.5 and not roles.has_few_values(codes)
    return _Look((codes.shape[1], codes.shape[0]), bool(is_mask and not is_product))


@functools.lru_cache(4096)
def _uncounted(text: str) -> str:
    return re.sub(r"\d+", "#", text)


def _shorter_stems(stem: str) -> Iterator[tuple[str, str]]:
    """Each name that this one may have been made from, with what was then added to it."""
    tokens = _TOKEN.findall(stem)
    for count in range(1, min(_MOST_TOKENS_ADDED + 1, len(tokens))):
        yield "".join(tokens[:-count]), "*" + "".join(tokens[-count:])
        yield "".join(tokens[count:]), "".join(tokens[:count]) + "*"


def _numbers(stem: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,18}", stem)))


def _series(files: Sequence[Path]) -> dict[Hashable, dict[Path, list[Path]]]:
    """For each series, its files with the few others that each could be the mask of."""
    homes = {path: (_uncounted(str(path.parent)), path.suffix.lower()) for path in files}
    stems = {path: path.stem.lower() for path in files}
    # Namesakes are kept by their kind of home, so that a thousand `0.jpg` are passed at once.
    index: dict[Hashable, dict[Hashable, Path]] = collections.defaultdict(dict)
    beside: dict[Path, list[Path]] = collections.defaultdict(list)
    for path, stem in stems.items():
        beside[path.parent].append(path)
        for place in (path.parent, path.parent.parent, None):
            index[place, stem].setdefault(homes[path], path)
            if numbers := _numbers(stem):
                index[place, numbers].setdefault((homes[path], _uncounted(stem)), path)

    def namesakes(path: Path, key: Hashable, own_kind: Hashable) -> list[Path]:
        for place in (path.parent, path.parent.parent, None):
            kinds = itertools.islice(index.get((place, key), {}).items(), _MOST_PARTNERS + 1)
            if others := [other for kind, other in kinds if kind != own_kind]:
                return others
        return []

    found: dict[Hashable, dict[Path, list[Path]]] = collections.defaultdict(dict)
    for path, stem in stems.items():
        home, shape = homes[path], _uncounted(stem)
        links = [("*", namesakes(path, stem, home))]
        links += [(added, namesakes(path, core, None)) for core, added in _shorter_stems(stem)]
        links.append((shape, namesakes(path, _numbers(stem), (home, shape))))
        if len(beside[path.parent]) <= _FILES_OF_A_CASE and not _numbers(stem):
            links.append((stem, [other for other in beside[path.parent] if other != path]))
        for kind, partners in links:
            if partners:
                found[home, kind][path] = partners
    return found


def _photo_of(
    mask: Path, partners: Sequence[Path], look: Callable[[Path], _Look | None]
) -> Path | None:
    if (own := look(mask)) is None or not own.is_mask:
        return None
    photos = ((path, look(path)) for path in partners)
    fits = (p for p, it in photos if it and not it.is_mask and have_one_shape(it.size, own.size))
    return next(fits, None)


def unnamed_masks(files: Sequence[Path]) -> dict[Path, Path]:
    """Each mask among `files`, blank or not, with the photo that it is named after."""
    found: dict[Path, Path] = {}
    look = functools.cache(_look)
    for members in _series(files).values():
        some = roles.sample([path for path in members if path not in found])
        # One flat image may be a photo of a wall. Most series end here, after two images each.
        if len(members) < 2 or not some or not any(_is_mask(look(path)) for path in some[:2]):
            continue
        photos = {mask: _photo_of(mask, members[mask], look) for mask in some}
        if 2 * sum(map(bool, photos.values())) > len(some):
            suffixes = {photo.suffix for photo in photos.values() if photo}
            for mask, partners in members.items():
                photo = photos.get(mask) or min(partners, key=lambda p: p.suffix not in suffixes)
                found.setdefault(mask, photo)
    return found


def edge_contrast(image: np.ndarray, label_map: np.ndarray) -> float:
    """How much the image changes across the label map's borders, as a multiple of its average."""
    size = _SIDE_COMPARED, _SIDE_COMPARED
    grey = cv2.resize(image.mean(axis=2, dtype=np.float32), size, interpolation=cv2.INTER_AREA)
    labels = cv2.resize(label_map, size, interpolation=cv2.INTER_NEAREST_EXACT)
    around = np.ones((3, 3), np.uint8)
    change, is_border = (cv2.morphologyEx(p, cv2.MORPH_GRADIENT, around) for p in (grey, labels))
    return float(change[is_border > 0].mean() / (change.mean() or 1)) if is_border.any() else 1.0


def _is_mask(look: _Look | None) -> bool:
    return bool(look and look.is_mask)
