"""Finds the copies of one photo: by their bytes, and by the names that tools give to copies."""

import collections
import contextlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from paddlekit.data.splits.file_facts import FactTable, ImageFiles
from paddlekit.data.splits.memory import digests_of
from paddlekit.io.files import open_quickly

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
_ANY_MARK = re.compile(rf"{_COPY}|{_CHANGE}|\.rf\.|_original_")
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
    """Returns for each 'folder/stem' the name of the photo that it is a copy of, or its own."""
    photos = [name.lower() for name in names]
    marked = {}  # few names are, and only those are worth taking apart
    for number, name in enumerate(photos):
        folder, slash, stem = name.rpartition("/")
        if _ANY_MARK.search(stem):
            marked[number] = folder + slash, _without_export_mark(stem)
            photos[number] = "".join(marked[number])
    known = set(photos) if marked else set()
    for number, (folder, stem) in marked.items():
        originals = (shorter for shorter in _unmarked(stem) if folder + shorter in known)
        photos[number] = folder + min([stem, *originals], key=len)
    return photos


def _probe(image: ImageFiles) -> tuple[int] | None:
    """Sums up a file's size and a part from its middle, which few different files share."""
    path = image[-1] if isinstance(image, tuple) else image
    with contextlib.suppress(OSError), open_quickly(path) as file:
        file.seek((size := file.seek(0, os.SEEK_END)) // 2)
        return (hash((size, zlib.crc32(file.read(_PROBE_BYTES)))),)
    return None


_PROBES = FactTable("Looking for copies", _probe, [("probe", "i8")])


def identical(images: Sequence[ImageFiles]) -> list[list[int]]:
    """Groups the positions of images with the same bytes. Only likely copies are read whole."""
    facts = _PROBES.find(images)
    _, places, counts = np.unique(facts.of("probe"), return_inverse=True, return_counts=True)
    likely = np.flatnonzero((counts[places] > 1) & facts.of("is_read")).tolist()
    groups = collections.defaultdict(list)
    for number, digest in zip(likely, digests_of([images[n] for n in likely]), strict=True):
        groups[digest].append(number)
    return [numbers for numbers in groups.values() if len(numbers) > 1]


def photos(names: Sequence[str], groups: Iterable[list[int]]) -> list[str]:
    """Does as `photo_names`, and gives all the positions of a group their shortest name."""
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
