"""Finds the masks among photos by their pixels, where no name says that they are masks.

Files that are named alike form a series, such as all that end in `_m.png` in one folder. A few
of each series are decoded, so the cost follows the number of series and not that of the files.
"""

import collections
import functools
import itertools
import os
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from paddlekit.data.evidence.sizes import have_one_shape
from paddlekit.data.files import roles
from paddlekit.errors import DataError
from paddlekit.io.imaging.label_maps import read_mask_file

_TOKEN = re.compile(r"\d+|[^\W\d_]+|[\W_]+")
_NUMBER = re.compile(r"\d{1,18}")
_MOST_TOKENS_ADDED = 4
_MOST_PARTNERS = 3
_FILES_OF_A_CASE = 4
_WHITE = 0xFFFFFF
_EVEN, _GRAINY, _LESS_EVEN = 0.9, 0.5, 0.15  # shares of the pixels that equal their neighbour


class _Look(NamedTuple):
    size: tuple[int, int]
    is_mask: bool
    evenness: float

    def may_be_photo_of(self, mask: "_Look") -> bool:
        """A dull grey photo may have few values too, and is still far less even than its mask."""
        is_photo = not self.is_mask or self.evenness < mask.evenness - _LESS_EVEN
        return is_photo and have_one_shape(self.size, mask.size)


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
    return _Look((codes.shape[1], codes.shape[0]), bool(is_mask and not is_product), evenness)


class _Name(NamedTuple):
    """A file's path in the parts that are compared, as text, which is quicker than a Path."""

    path: Path
    folder: str
    stem: str
    shape: str  # the stem without its numbers
    home: tuple[str, str]  # the folder without its numbers, and the ending

    @classmethod
    def of(cls, path: Path) -> "_Name":
        folder, _, name = str(path).lower().rpartition(os.sep)
        stem, _, ending = name.rpartition(".")
        return cls(path, folder, stem, _NUMBER.sub("#", stem), (_uncounted(folder), ending))

    @property
    def places(self) -> tuple[str, str, None]:
        """The folders in which to look for related files, the nearest first. None is anywhere."""
        return self.folder, self.folder.rpartition(os.sep)[0], None

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(map(int, _NUMBER.findall(self.stem)))


@functools.lru_cache(4096)
def _uncounted(folder: str) -> str:
    return _NUMBER.sub("#", folder)


class _Index:
    """Files by a key. Of each kind it keeps one, so that a thousand `0.jpg` are passed at once."""

    def __init__(self) -> None:
        self._files: dict[Hashable, dict[Hashable, Path]] = collections.defaultdict(dict)

    def add(self, name: _Name, key: Hashable, kind: Hashable) -> None:
        for place in name.places:
            self._files[place, key].setdefault(kind, name.path)

    def partners(self, name: _Name, key: Hashable, own_kind: Hashable = None) -> list[Path]:
        """Returns the nearest few files that have this key and are of another kind."""
        for place in name.places:
            kinds = itertools.islice(self._files.get((place, key), {}).items(), _MOST_PARTNERS + 1)
            if others := [path for kind, path in kinds if kind != own_kind]:
                return others
        return []


Link = tuple[str, _Name, list[Path]]  # what a series' names share, a file, and its likely photos


def _shorter_stems(stem: str) -> Iterator[tuple[str, str]]:
    """Yields each name that this one may have been made from, with what was added to it."""
    cuts = [match.start() for match in _TOKEN.finditer(stem)][1:]
    yield from ((stem[:cut], f"*{stem[cut:]}") for cut in cuts[-_MOST_TOKENS_ADDED:])
    yield from ((stem[cut:], f"{stem[:cut]}*") for cut in cuts[:_MOST_TOKENS_ADDED])


def _linked_by_stem(names: Sequence[_Name]) -> Iterator[Link]:
    """Links files whose names extend another's, as `a_m.png` and `bw_a.png` do `a.jpg`."""
    stems = collections.Counter(name.stem for name in names)
    cores = [(name, name.stem, "*") for name in names if stems[name.stem] > 1]
    shortest = min(map(len, stems))
    for name in (name for name in names if len(name.stem) > shortest):
        cores += [(name, core, added) for core, added in _shorter_stems(name.stem) if core in stems]
    wanted, index = {core for _, core, _ in cores}, _Index()
    for name in (name for name in names if name.stem in wanted):
        index.add(name, name.stem, name.home)
    for name, core, added in cores:
        yield added, name, index.partners(name, core, name.home if core == name.stem else None)


def _linked_by_number(names: Sequence[_Name]) -> Iterator[Link]:
    """Links files that have the same numbers, as `out_007.png` and `in_7.jpg` do."""
    shapes, index = collections.Counter(name.shape for name in names), _Index()
    counted = [name for name in names if shapes[name.shape] > 1 and "#" in name.shape]
    for name in counted:
        index.add(name, name.numbers, (name.home, name.shape))
    for name in counted:
        yield name.shape, name, index.partners(name, name.numbers, (name.home, name.shape))


def _linked_by_folder(names: Sequence[_Name]) -> Iterator[Link]:
    """Links the few files of one folder, such as `case_7/liver.png` and `scan.png`."""
    folders = collections.defaultdict(list)
    for name in names:
        folders[name.folder].append(name)
    for own in (own for own in folders.values() if len(own) <= _FILES_OF_A_CASE):
        for name in (name for name in own if "#" not in name.shape):
            yield name.stem, name, [other.path for other in own if other is not name]


def _series(files: Sequence[Path]) -> dict[Hashable, dict[Path, list[Path]]]:
    """Groups files into series, and gives each file the few that it could be the mask of."""
    names = list(map(_Name.of, files))
    found: dict[Hashable, dict[Path, list[Path]]] = collections.defaultdict(dict)
    if len({(name.home, name.shape) for name in names}) < 2:
        return found  # as in most folders, all are named in one way
    for linked in (_linked_by_stem, _linked_by_number, _linked_by_folder):
        for shared, name, partners in linked(names):
            if partners:
                found[name.home, shared][name.path] = partners
    return found


def _photo_of(
    mask: Path, partners: Sequence[Path], look: Callable[[Path], _Look | None]
) -> Path | None:
    if (own := look(mask)) is None or not own.is_mask:
        return None
    photos = ((path, look(path)) for path in partners)
    fits = (p for p, it in photos if it and it.may_be_photo_of(own))
    return next(fits, None)


def unnamed_masks(files: Sequence[Path]) -> dict[Path, Path]:
    """Maps each mask among `files`, blank or not, to the photo that it is named after."""
    found: dict[Path, Path] = {}
    look = functools.cache(_look)
    for members in _series(files).values():
        some = roles.sample([path for path in members if path not in found])
        # One flat image may be a photo of a wall. Most series end here, after two images each.
        if len(members) < 2 or not some or not any(i and i.is_mask for i in map(look, some[:2])):
            continue
        photos = {mask: _photo_of(mask, members[mask], look) for mask in some}
        if 2 * sum(map(bool, photos.values())) > len(some):
            suffixes = {photo.suffix for photo in photos.values() if photo}
            for mask, partners in members.items():
                photo = photos.get(mask) or min(partners, key=lambda p: p.suffix not in suffixes)
                found.setdefault(mask, photo)
    return found
