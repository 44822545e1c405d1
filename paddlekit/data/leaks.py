"""Finds the same picture in two splits, where it would flatter the scores."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import cv2
import numpy as np

from paddlekit.core.images import first_path
from paddlekit.data import problems
from paddlekit.data.folder_data import FolderData, LabelKind
from paddlekit.data.splits import copies

_SIDE, _LEAST_SPREAD, _MOST_CHANGE, _MOST_COMPARED = 32, 8.0, 0.06, 64

Place = tuple[str, Path]  # a split and an image


def _places(found: FolderData) -> list[Place]:
    return [(split, first_path(image)) for split, part in found.splits.items() for image, _ in part]


def _parted(places: list[Place], groups: Iterable[list[int]]) -> dict[Place, Place]:
    """For each image that is in another split than the first of its group, that first one."""
    return {
        places[number]: places[first]
        for first, *others in groups
        for number in others
        if places[number][0] != places[first][0]
    }


def _named_alike(found: FolderData) -> Iterator[list[int]]:
    """A name alone says nothing, as each split may count from 0. A copy's mark beside it does."""
    stems, groups = found.stems(found.entries), collections.defaultdict(list)
    for number, photo in enumerate(copies.photo_names(stems)):
        groups[photo].append(number)
    for photo, numbers in groups.items():
        originals = [number for number in numbers if stems[number].lower() == photo]
        if len(originals) < 2:
            yield numbers


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    grey = pixels.reshape(*pixels.shape[:2], -1)[..., :3].mean(axis=2, dtype=np.float32)
    return cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)


def _look_alikes(
    places: list[Place], small: Mapping[Path, np.ndarray]
) -> Iterator[tuple[Place, Place]]:
    """Resized or saved again. A quarter of a gradient hash finds the few worth comparing."""
    buckets: dict[tuple[int, bytes], list[Place]] = collections.defaultdict(list)
    for place in places:
        own = small.get(place[1])
        if own is None or own.std() < _LEAST_SPREAD:
            continue
        coarse = cv2.resize(own, (9, 8), interpolation=cv2.INTER_AREA)
        bits = np.packbits(np.diff(coarse, axis=1) > 1).reshape(4, 2)
        keys = [(number, part.tobytes()) for number, part in enumerate(bits)]
        near = (p for key in keys for p in buckets[key][:_MOST_COMPARED] if p[0] != place[0])
        limit = _MOST_CHANGE * own.std()
        if twin := next((p for p in near if (small[p[1]] - own).std() < limit), None):
            yield twin, place
        for key in keys:
            buckets[key].append(place)


def report_leaks(found: FolderData, thumbnails: Mapping[Path, np.ndarray] | None = None) -> None:
    """Without `thumbnails`, copies are found only by their bytes and their names."""
    if found.kind is LabelKind.CONDITION:  # good parts are meant to look alike
        thumbnails = None
    if thumbnails:
        found = found.with_val_split(0)  # the draw can't see which images look alike
    if len(found.splits) < 2:
        return
    places = _places(found)
    same = _parted(places, copies.identical([image for image, _ in found.entries]))
    named = {b: a for b, a in _parted(places, _named_alike(found)).items() if b not in same}
    alike = {
        b: a for a, b in _look_alikes(places, thumbnails or {}) if b not in same and b not in named
    }
    for kind, pairs, advice in (
        ("Duplicates", same, "remove one"),
        ("Copies of one photo", named, "`paddlekit split --overwrite` keeps them together"),
        ("Near duplicates", alike, "remove one"),
    ):
        problems.notice(
            f"{kind} leak across splits, and flatter the scores",
            (f"{b[1]} in {b[0]} is {a[1]} in {a[0]}" for b, a in pairs.items()),
            f"Both are used; {advice}.",
        )
