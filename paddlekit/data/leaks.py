"""Finds the same picture in two splits, where it would flatter the scores."""

import collections
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import cv2
import numpy as np

from paddlekit.core.images import first_path
from paddlekit.data import problems
from paddlekit.data.folder_data import FolderData

_SIDE, _LEAST_SPREAD, _MOST_CHANGE, _MOST_COMPARED = 32, 8.0, 0.06, 64

Place = tuple[str, Path]  # a split and an image


def _places(found: FolderData) -> list[Place]:
    return [(split, first_path(image)) for split, part in found.splits.items() for image, _ in part]


def _copies(places: list[Place]) -> Iterator[tuple[Place, Place]]:
    """Only files of one length in two splits are read."""
    by_length = collections.defaultdict(list)
    for place in places:
        if place[1].is_file():
            by_length[place[1].stat().st_size].append(place)
    for alike in by_length.values():
        seen: dict[bytes, Place] = {}
        for place in alike if len({split for split, _ in alike}) > 1 else ():
            first = seen.setdefault(hashlib.blake2b(place[1].read_bytes()).digest(), place)
            if first[0] != place[0]:
                yield first, place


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
    """Without `thumbnails`, only exact copies are found."""
    places = _places(found)
    copies = {second: first for first, second in _copies(places)}
    alike = {b: a for a, b in _look_alikes(places, thumbnails or {}) if b not in copies}
    for kind, pairs in (("Duplicates", copies), ("Near duplicates", alike)):
        problems.notice(
            f"{kind} leak across splits, and flatter the scores",
            (f"{b[1]} in {b[0]} is {a[1]} in {a[0]}" for b, a in pairs.items()),
            "Both are used; remove one.",
        )
