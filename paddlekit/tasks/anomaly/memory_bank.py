"""Builds the memory bank, a coreset of the good images' patches, and scores them as if unseen.

A patch is a row of one or more levels, each of unit length. At a level, the distance of two patches
is 1 minus their product, times the stored one's weight. Each level finds its own nearest patch, and
their distances add up.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.io import workspaces

TOP_SHARE = 0.01
"""An image's distance is the mean over this share of its patches, the farthest (AnomalyDINO)."""

LEAST_TOP = "least_top"
"""A key of the card's `postprocess`: the fewest of those patches, if that is more than one."""

LEAST_LIMIT = 1e-3
"""A smaller distance is only rounding."""

_SKETCH_WIDTH = 128  # a random projection keeps distances well enough to choose by (PatchCore)
_POOL = 8  # memory banks' worth of patches that are held before they are thinned
_SHORTLIST, _PICKS = 1024, 64
_LEFT_OUT = 0.2  # of the images, as in five-fold cross-validation
_SAME_LOOK = 1e-6
_ROWS_AT_ONCE = 1024
_NEIGHBOURS = 5  # whose distances say how much good parts vary around a stored patch
_LEAST_WEIGHT = 0.5  # A stored patch with far less would be the nearest one to every defect.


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
    weights: np.ndarray
    """[patches, levels]"""

    def weighted_rows(self) -> np.ndarray:
        """[levels, patches, width + 1]. Times a level with a 1 appended, it is minus a distance."""
        levels = self.patches.reshape(*self.weights.shape, -1).transpose(1, 0, 2)
        rows = np.concatenate([levels, -np.ones_like(levels[..., :1])], axis=2)
        return np.multiply(rows, self.weights.T[..., None], order="C")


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


def _unit_levels(patches: np.ndarray, levels: int) -> np.ndarray:
    return _unit(patches.astype(np.float32, order="C").reshape(len(patches), levels, -1))


def _weights(patches: np.ndarray, owners: np.ndarray, looks: np.ndarray) -> np.ndarray:
    """The weights of [patches, levels, width], which make a usual distance count alike everywhere.

    Good parts vary more at some levels than at others, and more in oil or grain than on a plain
    face. A stored patch's distance from those of other images shows how much.
    """
    gaps = np.zeros(patches.shape[:2], np.float32)
    for rows in np.array_split(np.arange(len(patches)), math.ceil(len(patches) / _ROWS_AT_ONCE)):
        numbers, places = np.unique(owners[rows], return_inverse=True)
        is_other = np.stack([_of_other_parts(looks, own, owners) for own in numbers])[places]
        count = int(np.clip(is_other.sum(axis=1).min(), 1, _NEIGHBOURS))
        for level, own in enumerate(patches.transpose(1, 0, 2)):
            distances = np.where(is_other, 1 - own[rows] @ own.T, 2)
            gaps[rows, level] = np.partition(distances, count - 1)[:, :count].mean(axis=1)
    usual = (gaps := gaps.clip(LEAST_LIMIT)).mean(axis=0)
    # A few neighbours say little, so each patch's gap is averaged with its level's.
    return (2 * usual / (gaps + usual)).clip(_LEAST_WEIGHT) / usual / (1 / usual).sum()


def build_bank(
    images: ImagePatches, size: int, rng: np.random.Generator, levels: int = 1
) -> MemoryBank:
    """A coreset of at most `size` patches. Memory does not grow with the number of images.

    A network with one level has no place for weights, so they are then all 1.
    """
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
    stored, weights = _unit_levels(np.concatenate(parts), levels), np.ones((len(owners), 1), "f")
    if levels > 1:
        weights = _weights(stored, owners, _looks(images))
    return MemoryBank(stored.reshape(len(stored), -1), owners, weights)


def image_distance(
    distances: np.ndarray, window_cells: int | None = None, least_top: int = 1
) -> float:
    """A large photo counts as many patches as one window does, or a small defect would be lost."""
    count = min(distances.size, max(least_top, int((window_cells or distances.size) * TOP_SHARE)))
    return float(np.partition(distances.ravel(), -count)[-count:].mean())


def _looks(images: ImagePatches) -> np.ndarray:
    return _unit(np.stack([patches.mean(axis=0, dtype=np.float32) for patches in images]))


def _of_other_parts(looks: np.ndarray, number: int, owners: np.ndarray) -> np.ndarray:
    """Which stored patches are from images that are unlikely to show the very part of that one."""
    gaps = 1 - looks @ looks[number]
    is_copy = gaps < max(np.quantile(gaps, _LEFT_OUT), _SAME_LOOK)
    is_copy[number] = True
    is_other = ~is_copy[owners]
    return is_other if is_other.any() else owners != number


def _nearest(patches: np.ndarray, rows: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """`rows` are a bank's `weighted_rows`, which take too long to make anew for each image."""
    if not is_used.any():  # all the images are the same
        return np.zeros(len(patches))
    found = np.zeros(len(patches), np.float32)
    for start in range(0, len(patches), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        own = np.pad(
            _unit_levels(patches[part], len(rows)), [(0, 0), (0, 0), (0, 1)], constant_values=1
        )
        for level, stored in enumerate(rows):
            likeness = stored @ own[:, level].T
            likeness[~is_used] = -np.inf
            found[part] -= likeness.max(axis=0)
    return found


def patch_distances(patches: np.ndarray, bank: MemoryBank, is_used: np.ndarray) -> np.ndarray:
    """Each patch's distance from those stored patches that `is_used` marks."""
    return _nearest(patches, bank.weighted_rows(), is_used)


def unseen_patch_distances(images: ImagePatches, bank: MemoryBank) -> Iterator[np.ndarray]:
    """Each training image's distances from the bank, without the images that are most like it.

    A part is often photographed several times. A new part will find no such twin in the bank, so
    with the twins left in, a threshold from these distances would give far more false alarms.
    """
    looks, rows = _looks(images), bank.weighted_rows()
    for number, patches in enumerate(images):
        yield _nearest(patches, rows, _of_other_parts(looks, number, bank.owners))


def limit_for(distances: np.ndarray, false_alarms: float) -> float:
    """The distance that a new good image exceeds with at most that chance, or else the largest.

    A new image is as likely to take any rank among these as any of them (split conformal).
    """
    rank = math.ceil((len(distances) + 1) * (1 - false_alarms) - 1e-9)
    return max(float(np.sort(distances)[np.clip(rank, 1, len(distances)) - 1]), LEAST_LIMIT)
