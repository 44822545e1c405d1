"""Finds the copies of one photo: by their bytes, and by the names that tools give to copies."""

import collections
import contextlib
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path

from paddlekit.data.splits.memory import ImageFiles, digest_of
from paddlekit.io.imaging.images import first_path

_PROBE_BYTES = 4096

# Only tools write these, so they show a copy even where its original is gone.
_EXPORTS = (
    re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp|tiff?))?\.rf\.\w+"),  # Roboflow
    re.compile(
        r".+?_original_(.+)\.\w{3,4}_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    ),  # Augmentor
)
_COPY = "copy|kopie|copie|copia|cópia|副本|拷贝|コピー|복사본|копия"
_CHANGE = (
    "aug(?:mented)?|[hv]?flip(?:ped)?(?:_?(?:h|v|lr|ud))?|mirror(?:ed)?|rot(?:ated?)?|"
    "blur(?:red)?|nois[ey]|bright(?:er|ness)?|dark(?:er)?|gr[ae]y|resized|edited"
)
# These could be any photo's name, so they count only beside an original. 'a (2)' never counts:
# Windows numbers unrelated photos so.
_MARKS = (
    re.compile(rf"(?:[-_ ]\(?|\b)(?:{_COPY}|{_CHANGE})(?:[-_ ]?\d+| \(\d+\))?\)?$"),
    re.compile(rf"^(?:copy of |(?:{_COPY}|{_CHANGE})(?:[-_]?\d+)?[-_ ])"),
    re.compile(rf"^(?:{_COPY}|{_CHANGE})[-_ ]"),
)
_MOST_MARKS = 4


def _without_export_mark(stem: str) -> str:
    for _ in range(_MOST_MARKS):  # an export can be uploaded and exported again
        if not (found := next(filter(None, (form.fullmatch(stem) for form in _EXPORTS)), None)):
            break
        stem = found[1]
    return stem


def _unmarked(stem: str, depth: int = _MOST_MARKS) -> Iterator[str]:
    for mark in _MARKS if depth else ():
        if (shorter := mark.sub("", stem).strip(" -_")) and shorter != stem and mark.search(stem):
            yield shorter
            yield from _unmarked(shorter, depth - 1)


def photo_names(names: Sequence[str]) -> list[str]:
    """For each 'folder/stem', that of the photo which it is a copy of, or else its own."""
    parts = [name.lower().rpartition("/") for name in names]
    bare = [(folder + slash, _without_export_mark(stem)) for folder, slash, stem in parts]
    known = set(bare)
    return [
        folder + min([stem, *(s for s in _unmarked(stem) if (folder, s) in known)], key=len)
        for folder, stem in bare
    ]


def _alike(keys: Iterable[tuple[Hashable, int]]) -> list[list[int]]:
    by_key = collections.defaultdict(list)
    for key, number in keys:
        by_key[key].append(number)
    return [numbers for numbers in by_key.values() if len(numbers) > 1]


def _probe(path: Path, size: int) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(size // 2)
        return file.read(_PROBE_BYTES)
    return b""


def identical(images: Sequence[ImageFiles]) -> list[list[int]]:
    """Positions of the images with the same bytes. Only files that begin to match are read."""
    paths, sizes = list(map(first_path, images)), {}
    for number, path in enumerate(paths):
        with contextlib.suppress(OSError):
            sizes[number] = path.stat().st_size
    return [
        same
        for as_long in _alike((size, number) for number, size in sizes.items())
        for similar in _alike((hash(_probe(paths[n], sizes[n])), n) for n in as_long)
        for same in _alike((digest_of(images[n]), n) for n in similar)
    ]


def photos(names: Sequence[str], groups: Iterable[list[int]]) -> list[str]:
    """As `photo_names`, where the positions of each group also share a name: their shortest."""
    own = photo_names(names)
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        trail = []
        while name in leaders:
            trail.append(name)
            name = leaders[name]
        leaders.update(dict.fromkeys(trail, name))
        return name

    for same in groups:
        # A copy's name is mostly the longer, so one that is added later changes nothing.
        first, *others = sorted({leader(own[n]) for n in same}, key=lambda name: (len(name), name))
        leaders.update(dict.fromkeys(others, first))
    return list(map(leader, own))
