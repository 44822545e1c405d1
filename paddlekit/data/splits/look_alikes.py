"""Groups the images that show one moment: resized copies, neighbouring video frames and bursts.

No fixed distance could tell those from distinct parts on one background. So two images look alike
only if they are much nearer to each other than each usually is to the others of its dataset.
"""

import collections
import re
from collections.abc import Hashable, Iterator, Sequence

import cv2
import numpy as np

from paddlekit.data.splits.file_facts import Facts, ImageFiles
from paddlekit.data.splits.neighbours import Vectors, distances_between, in_blocks, nearest
from paddlekit.data.splits.thumbnails import SIDE, glances_at
from paddlekit.io.imaging.images import own_path
from paddlekit.runtime import cpu

# Shares of an image's usual distance. Frames and bursts are numbered in order, so files that follow
# each other need less evidence than any two.
_NEAR, _NEAR_IF_SUCCESSIVE = 0.35, 0.6
_NEIGHBOURS, _SAMPLE = 8, 256
_BLUR = 2.5  # in a thumbnail's pixels. What survives it is lighting, which says little.

# These are in grey levels.
_LEAST_CONTRAST, _MOST_TINT_CHANGE, _MOST_NOISE = 1.0, 12, 6

_LONGEST_BURST = 16
_PIECES, _SMALLEST_PIECE = 10, 3
_MOST_PATTERNS_HELD = 1 << 18  # each takes 3 KB
_BLURRED_AT_ONCE = 32
_DIGITS = re.compile(r"(\d+)")

_Link = tuple[float, int, int]  # a distance, and the positions of two images


@cpu.reusing_freed_memory()
def look_alikes(
    images: Sequence[ImageFiles], strata: Sequence[Hashable], glances: Facts | None = None
) -> list[list[int]]:
    """Groups positions. Each of the `strata`, such as a class, must reach both sides of a split.

    A group that would prevent that, as one long video does, is cut into runs of similar images.
    """
    glances = glances or glances_at(images)
    order = sorted(range(len(images)), key=lambda number: _natural_order(images[number]))
    glances = glances._replace(places=glances.places[order])
    search = _Search(glances, [strata[n] for n in order])
    lengths = in_blocks(lambda rows: _details(glances, rows)[1], np.arange(len(images)))
    with_contrast = np.flatnonzero(lengths / np.sqrt(SIDE * SIDE * 3) >= _LEAST_CONTRAST)
    return [[order[n] for n in group] for group in search.groups(with_contrast)]


def group_numbers(images: Sequence[ImageFiles]) -> np.ndarray:
    """Returns a number from 0 for each image, which it shares only with its look-alikes."""
    firsts = np.arange(len(images))
    for group in look_alikes(images, [None] * len(images)):
        firsts[group] = min(group)
    return np.unique(firsts, return_inverse=True)[1]


def _natural_order(image: ImageFiles) -> str:
    """Sorts frame9 before frame10."""
    pieces = _DIGITS.split(own_path(image).as_posix())
    pieces[1::2] = [number.zfill(20) for number in pieces[1::2]]
    return "".join(pieces)


def _components(links: Sequence[_Link], most: float = np.inf) -> list[list[int]]:
    """Joins images along the shortest links first, into groups of at most `most`."""
    group_of: dict[int, list[int]] = {}
    for _, *pair in sorted(links):
        small, large = sorted((group_of.setdefault(n, [n]) for n in pair), key=len)
        if small is not large and len(small) + len(large) <= most:
            large += small
            group_of.update(dict.fromkeys(small, large))
    return [sorted(group) for n, group in group_of.items() if n == group[0] and len(group) > 1]


def _details(glances: Facts, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a row for each thumbnail without its lighting, and the length of each row."""
    rows = np.empty((len(images), SIDE, SIDE, 3), np.float32)
    for start in range(0, len(images), _BLURRED_AT_ONCE):  # as the channels of one image
        thumbnails = glances.of("thumbnail", images[start : start + _BLURRED_AT_ONCE])
        pixels = np.ascontiguousarray(thumbnails.transpose(1, 2, 0, 3), np.float32)
        pixels -= cv2.GaussianBlur(pixels.reshape(SIDE, SIDE, -1), (0, 0), _BLUR).reshape(
            pixels.shape
        )
        rows[start : start + _BLURRED_AT_ONCE] = pixels.transpose(2, 0, 1, 3)
    flat = rows.reshape(-1, SIDE * SIDE * 3)
    return flat, np.sqrt(np.vecdot(flat, flat))


class _Patterns:
    """The details of some images, each scaled to a length of 1. They are made on demand."""

    def __init__(self, glances: Facts, members: np.ndarray) -> None:
        self._glances, self._members = glances, members

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        details, lengths = _details(self._glances, self._members[rows])
        return details / lengths.clip(1)[:, None]


def _usual_distances(patterns: Vectors) -> np.ndarray:
    """Returns for each pattern the median of its distances from the others."""
    own = np.arange(len(patterns))
    sample = patterns[np.random.default_rng(0).permutation(own)[:_SAMPLE]]
    middle = len(sample) // 2  # the upper of two, so that its own distance of 0 does not count

    def medians(rows: np.ndarray) -> np.ndarray:
        return np.partition(distances_between(patterns[rows], sample), middle, axis=1)[:, middle]

    return in_blocks(medians, own)


class _Search:
    def __init__(self, glances: Facts, strata: Sequence[Hashable]) -> None:
        self._glances, self._strata = glances, strata
        self._stratum_sizes = collections.Counter(strata)

    def _patterns(self, members: np.ndarray) -> Vectors:
        patterns = _Patterns(self._glances, members)
        if len(members) > _MOST_PATTERNS_HELD:
            return patterns
        return in_blocks(patterns.__getitem__, np.arange(len(members)))

    def _tints(self, members: np.ndarray) -> np.ndarray:
        colours = self._glances.of("thumbnail", members).mean(axis=(1, 2))
        return colours - colours.mean(axis=1, keepdims=True)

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

    def _links(self, members: np.ndarray) -> list[_Link]:
        if len(members) < 2:
            return []
        patterns, own = self._patterns(members), np.arange(len(members))
        usual = _usual_distances(patterns)
        found = nearest(patterns, None, _NEIGHBOURS, _NEAR * usual.astype(float))
        steps = in_blocks(lambda n: np.linalg.norm(patterns[n + 1] - patterns[n], axis=1), own[:-1])
        rows, ranks = np.nonzero(np.isfinite(found.distances))
        first, second = np.r_[rows, own[:-1]], np.r_[found.positions[rows, ranks], own[1:]]
        distances = np.r_[found.distances[rows, ranks], steps]
        shares = np.repeat([_NEAR, _NEAR_IF_SUCCESSIVE], [len(rows), len(steps)])
        near = np.flatnonzero(distances < shares * np.minimum(usual[first], usual[second]))
        first, second, distances = members[first[near]], members[second[near]], distances[near]
        changes = in_blocks(self._tints, first) - in_blocks(self._tints, second)
        is_link = np.abs(changes).max(axis=1) <= _MOST_TINT_CHANGE
        columns = distances[is_link], first[is_link], second[is_link]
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
        """Tells whether a group's images are distinct, and share only a camera's view.

        In a video, each frame is much nearer to the next than to most, or else nothing moves.
        """
        if len(group) <= _LONGEST_BURST:
            return False
        pixels = self._glances.of("thumbnail", group).reshape(len(group), -1).astype(np.int16)
        changes = pixels - np.median(pixels, axis=0)
        changes -= changes.mean(axis=1, keepdims=True)  # as when the exposure flickers
        if np.median(np.abs(changes).max(axis=1)) <= _MOST_NOISE:
            return len({self._strata[number] for number in group}) > 1
        steps = nearest(self._patterns(np.array(group)), None, 1).distances[:, 0]
        usual = _usual_distances(self._patterns(np.array(group)))
        return bool(np.median(steps) > _NEAR_IF_SUCCESSIVE * np.median(usual))
