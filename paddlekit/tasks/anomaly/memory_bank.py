"""Builds the memory bank, a coreset of the good images' patches, and scores them as if unseen.

Patches are rows of unit length, so the distance of two is 1 minus their product.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.io import workspaces

TOP_SHARE = 0.01
"""An image's distance is the mean over this share of its patches, the farthest (AnomalyDINO)."""

LEAST_LIMIT = 1e-3
"""A smaller distance is only rounding."""

_SKETCH_WIDTH = 128  # a random projection keeps distances well enough to choose by (PatchCore)
_POOL = 8  # memory banks' worth of patches that are held before they are thinned
_SHORTLIST, _PICKS = 1024, 64
_LEFT_OUT = 0.2  # of the images, as in five-fold cross-validation
_SAME_LOOK = 1e-6
_ROWS_AT_ONCE = 1024


ImagePatches = Sequence[np.ndarray]
"""An array of patches for each image."""


def patches_on_disk(features: Iterable[tuple[int, np.ndarray]]) -> tuple[list[int], ImagePatches]:
    """The images' indices and patches. Those may not all fit in memory, so they lie in a file."""
    indices, ends = list[int](), list[int]()
    with workspaces.scratch_file() as file:
        for index, maps in features:
            file.write(maps.astype(np.float16).tobytes())
            indices.append(index)
            ends.append(file.tell())
        file.flush()
        parts = np.split(np.asarray(np.memmap(file, mode="r")), ends[:-1])
    return indices, [part.view(np.float16).reshape(len(maps), -1).T for part in parts]


class MemoryBank(NamedTuple):
    patches: np.ndarray
    owners: np.ndarray
    """The position of the image that each patch comes from."""


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-12)


def greedy_coreset(rows: np.ndarray, count: int) -> np.ndarray:
    """The positions of `count` rows that leave no other far away, by greedy k-centre selection.

    Each round picks among the farthest rows alone, so that the update is one matrix product.
    """
    if len(rows) <= count:
        return np.arange(len(rows))
    chosen, gaps = [0], 1 - rows @ rows[0]
    gaps[0] = -np.inf
    while len(chosen) < count:
        listed = np.argpartition(-gaps, min(_SHORTLIST, len(rows)) - 1)[:_SHORTLIST]
        own, near, picks = gaps[listed], rows[listed], []
        for _ in range(min(_PICKS, count - len(chosen))):
            picks.append(listed[best := own.argmax()])
            np.minimum(own, 1 - near @ near[best], out=own)
            own[best] = -np.inf
        np.minimum(gaps, 1 - (rows[picks] @ rows.T).max(axis=0), out=gaps)
        gaps[picks] = -np.inf
        chosen += picks
    return np.sort(chosen)


def build_bank(images: ImagePatches, size: int, rng: np.random.Generator) -> MemoryBank:
    """A coreset of at most `size` patches. Memory does not grow with the number of images."""
    projection = rng.normal(size=(images[0].shape[1], _SKETCH_WIDTH)).astype(np.float32)
    sketches, places = list[np.ndarray](), list[np.ndarray]()
    for number, patches in enumerate(images):
        sketches.append(_unit(patches @ projection))
        places.append(np.stack(np.broadcast_arrays(number, np.arange(len(patches))), axis=1))
        if sum(map(len, places)) >= _POOL * size or number == len(images) - 1:
            kept = greedy_coreset(pool := np.concatenate(sketches), size)
            sketches, places = [pool[kept]], [np.concatenate(places)[kept]]
    owners, rows = places[0].T
    parts = [images[number][rows[owners == number]] for number in np.unique(owners)]
    return MemoryBank(_unit(np.concatenate(parts).astype(np.float32)), owners)


def top_count(cells: int) -> int:
    return max(1, int(cells * TOP_SHARE))


def image_distance(distances: np.ndarray, window_cells: int | None = None) -> float:
    """A large photo counts as many patches as one window does, or a small defect would be lost."""
    count = min(distances.size, top_count(window_cells or distances.size))
    return float(np.partition(distances.ravel(), -count)[-count:].mean())


def _likely_copies(looks: np.ndarray, number: int) -> np.ndarray:
    """Which images are nearest to that one, itself included. They may show the very same part."""
    gaps = 1 - looks @ looks[number]
    is_copy = gaps < max(np.quantile(gaps, _LEFT_OUT), _SAME_LOOK)
    is_copy[number] = True
    return is_copy


def patch_distances(patches: np.ndarray, bank: MemoryBank, is_used: np.ndarray) -> np.ndarray:
    """Each patch's distance to the nearest of the stored patches that `is_used` marks."""
    if not is_used.any():  # all the images are the same
        return np.zeros(len(patches))
    stored = bank.patches[is_used].T
    parts = np.array_split(patches, math.ceil(len(patches) / _ROWS_AT_ONCE))
    return 1 - np.concatenate([(_unit(p.astype(np.float32)) @ stored).max(axis=1) for p in parts])


def unseen_patch_distances(images: ImagePatches, bank: MemoryBank) -> Iterator[np.ndarray]:
    """Each training image's distances from the bank, without the images that are most like it.

    A part is often photographed several times. A new part will find no such twin in the bank, so
    with the twins left in, a threshold from these distances would give far more false alarms.
    """
    looks = _unit(np.stack([patches.mean(axis=0, dtype=np.float32) for patches in images]))
    for number, patches in enumerate(images):
        is_other = ~_likely_copies(looks, number)[bank.owners]
        yield patch_distances(patches, bank, is_other if is_other.any() else bank.owners != number)


def limit_for(distances: np.ndarray, false_alarms: float) -> float:
    """The distance that a new good image exceeds with at most that chance, or else the largest.

    A new image is as likely to take any rank among these as any of them (split conformal).
    """
    rank = math.ceil((len(distances) + 1) * (1 - false_alarms) - 1e-9)
    return max(float(np.sort(distances)[np.clip(rank, 1, len(distances)) - 1]), LEAST_LIMIT)
