"""Matches the points of one image with the shapes that hold them."""

import collections
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.data.labels.annotations import Object
from paddlekit.data.labels.keypoints import Keypoint
from paddlekit.data.labels.rasterize import BACKGROUNDS, IGNORED

_MARGIN = 0.15  # of a box's longer side, by which a keypoint may lie outside it


class Mark(NamedTuple):
    """A point, with what its file says of the object that it belongs to."""

    point: Keypoint
    group: Hashable
    figure: Hashable
    owner: str | None
    after: int


class Holders:
    """An image's shapes, known by their places in its list, and the `points` that each has got.

    The parts of one object count as the first of them.
    """

    def __init__(self, shapes: Sequence[tuple[Object, Hashable]]) -> None:
        self.points: dict[int, list[Keypoint]] = collections.defaultdict(list)
        self._shapes, firsts = shapes, dict[Hashable, int]()
        self._firsts = {
            number: number if group is None else firsts.setdefault((item.name, group), number)
            for number, (item, group) in enumerate(shapes)
            if item.name not in (IGNORED, BACKGROUNDS[0])
        }
        self._numbers = np.array(list(self._firsts.values()), int)
        self._boxes = np.reshape([shapes[number][0].box for number in self._firsts], (-1, 4))
        self._sides = np.maximum((self._boxes[:, 2:] - self._boxes[:, :2]).max(axis=1), 1)
        self._by_group = collections.defaultdict(list)
        for number in firsts.values():
            self._by_group[shapes[number][1]].append(number)

    def __len__(self) -> int:
        return len(self._firsts)

    def name(self, number: int) -> str:
        return self._shapes[number][0].name

    def in_group(self, group: Hashable) -> set[int]:
        return set(self._by_group.get(group, ()))

    def around(self, point: Keypoint, margin: float = _MARGIN) -> set[int]:
        place = np.array([point.x, point.y])
        gaps = np.maximum(self._boxes[:, :2] - place, place - self._boxes[:, 2:]).max(axis=1)
        return set(self._numbers[gaps <= margin * self._sides].tolist())

    def _lacks(self, number: int, name: str) -> bool:
        return all(point.name != name for point in self.points.get(number, ()))

    def take_by_group(self, group: Hashable, points: Sequence[Keypoint]) -> bool:
        """Of a group's shapes, such as a person's and a head's, the one with most points wins."""
        if not (members := self._by_group.get(group)):
            return False
        held = collections.Counter(n for p in points if members[1:] for n in self.around(p))
        self.points[max(members, key=held.__getitem__)] += points
        return True

    def take_whole(self, points: Sequence[Keypoint], owner: str | None) -> bool:
        """Gives an object's points to the smallest shape that holds them all, if there is one."""
        for margin in (0, _MARGIN):
            around = set.intersection(*(self.around(point, margin) for point in points))
            free = [n for n in around if all(self._lacks(n, point.name) for point in points)]
            if free := [n for n in free if owner in (None, self.name(n))]:
                self.points[min(free, key=self._area)] += points
                return True
        return False

    def _area(self, number: int) -> float:
        x1, y1, x2, y2 = self._shapes[number][0].box
        return (x2 - x1) * (y2 - y1)

    def take_each(
        self, marks: Sequence[Mark], held_by: Mapping[tuple[str, str], int]
    ) -> tuple[int, int]:
        """Places single points. Returns how many lie in no shape, and how many in too many.

        Where shapes overlap, a point goes to the one that still lacks its name, then to the one
        that it was drawn with, and then to the class that most often holds such points.
        """
        options = [(m, self.around(m.point, 0) or self.around(m.point)) for m in marks]
        waiting = [(mark, around) for mark, around in options if around]
        outside = len(marks) - len(waiting)
        afters = {mark.after for mark in marks}
        # People draw a box and then its points, or the reverse, unless all boxes came first.
        step = (0 if 0 in afters else -1) if len(afters) > 1 else None
        totals = collections.Counter[str]()
        for (name, _), count in held_by.items():
            totals[name] += count

        def choices(mark: Mark, around: set[int], stage: int) -> set[int]:
            free = {n for n in around if self._lacks(n, mark.point.name)} or around
            if stage and step is not None and self._firsts.get(mark.after + step) in free:
                return {self._firsts[mark.after + step]}
            ranks = {
                n: (held_by[self.name(n), mark.point.name], totals[self.name(n)]) for n in free
            }
            return {n for n in free if stage < 2 or ranks[n] == max(ranks.values())}

        stage = 0
        while waiting and stage < 3:
            rest = []
            for mark, around in sorted(waiting, key=lambda option: len(option[1])):
                if len(free := choices(mark, around, stage)) == 1:
                    self.points[free.pop()].append(mark.point)
                else:
                    rest.append((mark, around))
            stage, waiting = 0 if len(rest) < len(waiting) else stage + 1, rest
        return outside, len(waiting)
