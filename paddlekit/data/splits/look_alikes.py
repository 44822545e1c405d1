"""Groups the images that show one moment: resized copies, neighbouring video frames and bursts.

No fixed distance could tell those from distinct parts on one background. So two images look alike
only if they are much nearer to each other than each usually is to the others of its dataset.
"""

import collections
import re
from collections.abc import Hashable, Iterator, Sequence

import cv2
import numpy as np

from paddlekit.data.splits.memory import ImageFiles
from paddlekit.data.splits.neighbours import distances_between, nearest
from paddlekit.data.splits.thumbnails import SIDE, thumbnails_of
from paddlekit.io.imaging.images import first_path

# Shares of an image's usual distance. Frames and bursts are numbered in order, so files that follow
# each other need less evidence than any two.
_NEAR, _NEAR_IF_SUCCESSIVE = 0.35, 0.6
_NEIGHBOURS, _SAMPLE = 8, 256
_BLUR = 2.5  # in a thumbnail's pixels. What survives it is lighting, which says little.

# These are in grey levels.
_LEAST_CONTRAST, _MOST_TINT_CHANGE, _MOST_NOISE = 1.0, 12, 6

_LONGEST_BURST = 16
_PIECES, _SMALLEST_PIECE = 10, 3

_Link = tuple[float, int, int]  # a distance, and the positions of two images


def look_alikes(images: Sequence[ImageFiles], strata: Sequence[Hashable]) -> list[list[int]]:
    """Groups of positions. Each of the `strata`, such as a class, must reach both sides of a split.

    A group that would prevent that, as one long video does, is cut into runs of similar images.
    """
    order = sorted(range(len(images)), key=lambda number: _natural_order(images[number]))
    search = _Search(thumbnails_of([images[n] for n in order]), [strata[n] for n in order])
    return [[order[n] for n in group] for group in search.groups(search.with_contrast)]


def _natural_order(image: ImageFiles) -> str:
    """Sorts frame9 before frame10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), first_path(image).as_posix())


def _components(links: Sequence[_Link], most: float = np.inf) -> list[list[int]]:
    """Joins images along the shortest links first, into groups of at most `most`."""
    group_of: dict[int, list[int]] = {}
    for _, *pair in sorted(links):
        small, large = sorted((group_of.setdefault(n, [n]) for n in pair), key=len)
        if small is not large and len(small) + len(large) <= most:
            large += small
            group_of.update(dict.fromkeys(small, large))
    return [sorted(group) for n, group in group_of.items() if n == group[0] and len(group) > 1]


class _Search:
    def __init__(self, thumbnails: np.ndarray, strata: Sequence[Hashable]) -> None:
        self._thumbnails, self._strata = thumbnails, strata
        self._stratum_sizes = collections.Counter(strata)
        colours = thumbnails.mean(axis=(1, 2))
        self._tints = colours - colours.mean(axis=1, keepdims=True)
        self._patterns = np.empty((len(thumbnails), SIDE * SIDE * 3), np.float32)
        contrasts = np.empty(len(thumbnails))
        for number, thumbnail in enumerate(thumbnails):
            pixels = thumbnail.astype(np.float32)
            pattern = (pixels - cv2.GaussianBlur(pixels, (0, 0), _BLUR)).ravel()
            length = float(np.linalg.norm(pattern))
            self._patterns[number] = pattern / max(length, 1)
            contrasts[number] = length / np.sqrt(pattern.size)
        self.with_contrast = np.flatnonzero(contrasts >= _LEAST_CONTRAST)

    def groups(self, members: np.ndarray) -> Iterator[list[int]]:
        links, links_from = self._links(members), collections.defaultdict(list)
        for link in links:
            links_from[link[1]].append(link)
        for group in _components(links):
            own = [link for number in group for link in links_from[number]]
            is_crowding = self._crowds_a_stratum(group)
            if len(group) < len(members) and self._is_only_a_backdrop(group):
                yield from self.groups(np.array(group))
            elif is_crowding:
                yield from _components(own, max(_SMALLEST_PIECE, len(group) / _PIECES))
            else:
                yield group

    def _usual_distances(self, members: np.ndarray) -> np.ndarray:
        """For each, the median of its distances from the others."""
        sample = np.random.default_rng(0).permutation(members)[:_SAMPLE]
        table = distances_between(self._patterns[members], self._patterns[sample])
        # The upper of two middle values, so that its own distance of 0 does not count.
        return np.partition(table, len(sample) // 2, axis=1)[:, len(sample) // 2]

    def _links(self, members: np.ndarray) -> list[_Link]:
        if len(members) < 2:
            return []
        patterns, tints = self._patterns[members], self._tints[members]
        usual, found = self._usual_distances(members), nearest(patterns, None, _NEIGHBOURS)
        own, steps = np.arange(len(members)), np.linalg.norm(np.diff(patterns, axis=0), axis=1)
        first = np.r_[own.repeat(_NEIGHBOURS), own[:-1]]
        second = np.r_[found.positions.ravel(), own[1:]]
        distances = np.r_[found.distances.ravel(), steps]
        shares = np.repeat([_NEAR, _NEAR_IF_SUCCESSIVE], [found.positions.size, len(steps)])
        is_link = distances < shares * np.minimum(usual[first], usual[second])
        is_link &= np.abs(tints[first] - tints[second]).max(axis=1) <= _MOST_TINT_CHANGE
        columns = distances[is_link], members[first[is_link]], members[second[is_link]]
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def _crowds_a_stratum(self, group: list[int]) -> bool:
        counts = collections.Counter(self._strata[number] for number in group)
        sizes = self._stratum_sizes
        return any(
            count == sizes[stratum] > _SMALLEST_PIECE
            or count > max(sizes[stratum] / 2, _LONGEST_BURST)
            for stratum, count in counts.items()
        )

    def _is_only_a_backdrop(self, group: list[int]) -> bool:
        """Whether its images are distinct, and share only the view of one of several cameras.

        In a video, each frame is much nearer to the next than to most, or else nothing moves.
        """
        if len(group) <= _LONGEST_BURST:
            return False
        pixels = self._thumbnails[group].reshape(len(group), -1).astype(np.int16)
        changes = pixels - np.median(pixels, axis=0)
        changes -= changes.mean(axis=1, keepdims=True)  # as when the exposure flickers
        if np.median(np.abs(changes).max(axis=1)) <= _MOST_NOISE:
            return len({self._strata[number] for number in group}) > 1
        steps = nearest(self._patterns[group], None, 1).distances[:, 0]
        usual = self._usual_distances(np.array(group))
        return bool(np.median(steps) > _NEAR_IF_SUCCESSIVE * np.median(usual))
