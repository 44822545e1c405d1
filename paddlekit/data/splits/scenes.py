"""Finds photos of one scene from other viewpoints, such as several shots of one shelf.

Those share their palette, and not their layout. Among independent images, the distances to an
image's nearest neighbours grow by a law that depends only on the data's dimension (Levina and
Bickel, 2004), which the farther neighbours show. A neighbour that is much nearer than that law
allows is likely to be another shot of the same scene.
"""

import collections
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.data.splits.file_facts import Facts
from paddlekit.data.splits.neighbours import distances_between, nearest

_NEAR, _FAR = 8, 32  # neighbours. A scene may have as many shots as the first.
_RARE_CHANCE = 0.05
# Sets whose sides share no scenes had up to 15% of such images, and those that did 35% or more.
_TELLING_SHARE, _USUAL_SHARE, _STANDARD_ERRORS = 0.25, 0.15, 2
_MOST_EXPECTED = 0.5  # independent images that would lie as near as one that is joined
_MOST_ASKED, _COMPARED_AT_ONCE = 300, 8192


class Resemblance(NamedTuple):
    """Of so many images, those `near` have a neighbour far nearer than chance would put one."""

    near: int
    images: int

    @property
    def is_telling(self) -> bool:
        """Whether that is so many more than usual that the images must share their scenes."""
        usual = _USUAL_SHARE * self.images
        beyond_chance = usual + _STANDARD_ERRORS * (usual * (1 - _USUAL_SHARE)) ** 0.5
        return self.near > max(_TELLING_SHARE * self.images, beyond_chance)


class _Palettes:
    """The palettes of some images as vectors, which are made on demand."""

    def __init__(self, glances: Facts, members: np.ndarray) -> None:
        self._glances, self._members = glances, members

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._glances.of("palette", self._members[rows]).astype(np.float32)


def _shares_within(distances: np.ndarray) -> np.ndarray:
    """How much of the space within the `_NEAR`-th neighbour lies within each nearer one.

    Each row of `distances` has an image's `_FAR` nearest neighbours in order.
    """
    logs = np.log(distances + 1)  # A palette is rounded, so nearer ones can't be told apart.
    growth = float(np.median(logs[:, _FAR - 1] - logs[:, _NEAR - 1]))
    dimension = (1 / np.arange(_NEAR, _FAR)).sum() / growth if growth > 0 else 0
    return np.exp(dimension * (logs[:, : _NEAR - 1] - logs[:, _NEAR - 1, None]))


def resemblance(glances: Facts, asked: np.ndarray, others: np.ndarray) -> Resemblance:
    """Compares some of the `asked` images with all `others`. An image may be among both."""
    if len(others) <= _FAR or not len(asked):
        return Resemblance(0, 0)
    asked = np.random.default_rng(0).permutation(asked)[:_MOST_ASKED]
    own, distances = _Palettes(glances, asked)[np.arange(len(asked))], np.empty((len(asked), 0))
    for start in range(0, len(others), _COMPARED_AT_ONCE):
        part = others[start : start + _COMPARED_AT_ONCE]
        table = distances_between(own, _Palettes(glances, part)[np.arange(len(part))])
        table[asked[:, None] == part] = np.inf
        distances = np.partition(np.hstack([distances, table]), _FAR - 1, axis=1)[:, :_FAR]
    chances = 1 - (1 - _shares_within(np.sort(distances, axis=1))[:, 0]) ** (_NEAR - 1)
    return Resemblance(int((chances < _RARE_CHANCE).sum()), len(asked))


def first_of_each(photos: Sequence[Hashable]) -> np.ndarray:
    """The position of one image of each photo, since its copies would pass for other shots."""
    return np.array(sorted({photo: n for n, photo in reversed(list(enumerate(photos)))}.values()))


def shots_of_one_scene(
    glances: Facts, photos: Sequence[Hashable], strata: Sequence[Hashable]
) -> list[list[int]]:
    """Groups positions of distinct `photos`, if the dataset as a whole shows repeated scenes.

    A group stays within one of the `strata`, and holds at most half of it, so that the rest can
    lie on the other side of a split.
    """
    members = first_of_each(photos)
    if not resemblance(glances, members, members).is_telling:
        return []
    found = nearest(_Palettes(glances, members), None, _FAR)
    expected = _NEAR * _shares_within(found.distances)
    rows, ranks = np.nonzero(expected < _MOST_EXPECTED)
    pairs = np.c_[members[rows], members[found.positions[rows, ranks]]]
    sizes = collections.Counter(strata[number] for number in members.tolist())
    group_of = {number: [number] for number in members.tolist()}
    for first, second in pairs[np.argsort(expected[rows, ranks], kind="stable")].tolist():
        one, other = group_of[first], group_of[second]
        most = min(_NEAR, sizes[strata[first]] // 2) if strata[first] == strata[second] else 0
        if one is not other and len(one) + len(other) <= most:
            one += other
            group_of.update(dict.fromkeys(other, one))
    return [group for number, group in group_of.items() if number == group[0] and len(group) > 1]
