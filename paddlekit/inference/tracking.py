"""Follows objects from frame to frame, and counts them and their crossings of a line."""

import collections
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.errors import UsageError
from paddlekit.inference.postprocessor import Postprocessor
from paddlekit.inference.result import Result, Totals
from paddlekit.utils import checks

_REMEMBERED, _SIGHTINGS_TO_COUNT = 12, 3
_LEAST_PATIENCE, _PATIENCE_SECONDS = 30, 1.5  # for which a hidden object keeps its id
# How far from its expected place an object may be: in its own sizes, and in its expected travel.
_REACH, _FIRST_REACH, _DRIFT = 0.7, 1.5, 0.3
_OTHER_CLASS, _UNLIKE_SIZE, _FOR_A_STRANGER = 0.3, 0.1, 0.3  # what each adds to a distance
_BESIDE_THE_LINE = 0.1  # of its size. An object that trembles on the line has not crossed it.


class _Track:
    def __init__(self, number: int) -> None:
        self.number, self.sightings = number, 0
        self.frames = collections.deque[int](maxlen=_REMEMBERED)
        self.boxes = collections.deque[np.ndarray](maxlen=_REMEMBERED)
        self.votes = collections.Counter[str]()
        self.clear_of_line: np.ndarray | None = None  # where it last was so
        self.crossings = collections.Counter[str]()

    def see(self, frame: int, box: np.ndarray, name: str, score: float) -> None:
        self.frames.append(frame)
        self.boxes.append(box)
        self.sightings += 1
        self.votes[name] += score  # type: ignore[assignment]

    @property
    def name(self) -> str:
        return self.votes.most_common(1)[0][0]

    @property
    def size(self) -> np.ndarray:
        return np.maximum(box_ops.sizes(np.array(self.boxes)).max(axis=0), 1)

    def distances(self, frame: int, boxes: np.ndarray, names: np.ndarray) -> np.ndarray:
        """To each box, in its own sizes. Infinite where that can't be it."""
        first, last, size = self.boxes[0], self.boxes[-1], self.size
        edges = ((last - first) / max(1, self.frames[-1] - self.frames[0])).reshape(2, 2)
        # Behind an obstacle the front edge stands still, and only the other shows the speed.
        speed = np.take_along_axis(edges, np.abs(edges).argmax(axis=0)[None], 0)[0]
        travel = speed * (frame - self.frames[-1])
        expected = (
            box_ops.centres(last)
            + travel
            + np.sign(speed) * (size - box_ops.sizes(last)) / 2 * (frame - self.frames[-1] > 1)
        )
        gaps = np.abs(box_ops.centres(boxes) - expected)
        reach = size * (_REACH if self.sightings > 1 else _FIRST_REACH) + _DRIFT * np.abs(travel)
        unlike = np.abs(np.log(np.maximum(box_ops.sizes(boxes), 1) / size)).mean(axis=1)
        costs = (
            np.hypot(*(gaps / size).T) + _UNLIKE_SIZE * unlike + _OTHER_CLASS * (names != self.name)
        )
        costs += _FOR_A_STRANGER * (
            self.sightings == 1 or frame - self.frames[-1] > _LEAST_PATIENCE / 2
        )
        return np.where((gaps <= reach).all(axis=1), costs, np.inf)


def checked_line(line: Sequence[float]) -> np.ndarray:
    values = np.ravel(line).tolist()
    ends = np.array([checks.number("count_line", value, -np.inf) for value in values])
    if len(ends) != 4 or (ends[:2] == ends[2:]).all():
        raise UsageError(f"count_line must be two points, as x1, y1, x2, y2, not {line!r}.")
    return ends.reshape(2, 2)


def _side(start: np.ndarray, end: np.ndarray, point: np.ndarray) -> float:
    """The point's distance to the right of the way from `start` to `end`, as the image shows it."""
    (dx, dy), (x, y) = end - start, point - start
    return float((dx * y - dy * x) / max(np.hypot(dx, dy), 1e-9))


class Tracker:
    """For one video. Memory holds only the objects that were seen lately."""

    def __init__(self, rate: float, line: np.ndarray | None = None) -> None:
        self._patience, self._line = max(_LEAST_PATIENCE, _PATIENCE_SECONDS * rate), line
        self._tracks: list[_Track] = []
        self._numbers, self._frame = itertools.count(1), -1
        self._gone = collections.Counter[tuple[str, str]]()

    def __call__(self, result: Result) -> Result:
        """With its `track_ids` and `totals`. Results without a frame number follow one another."""
        last, self._frame = self._frame, self._frame + 1 if result.frame is None else result.frame
        for track in [t for t in self._tracks if last - t.frames[-1] > self._patience]:
            self._gone += self._tally(track)
            self._tracks.remove(track)
        boxes, names = result.boxes.astype(np.float64), result.class_names
        owners = self._owners(boxes, names)
        for track, box, name, score in zip(
            owners, boxes, names, result.scores.tolist(), strict=True
        ):
            track.see(self._frame, box, name, score)
            self._note_crossing(track, box_ops.centres(box))
        ids = np.array([track.number for track in owners], np.int64)
        return replace(result, track_ids=ids, totals=self._totals())

    def _owners(self, boxes: np.ndarray, names: np.ndarray) -> list[_Track]:
        """The nearest pairs are taken first. A box that is left over is a new object."""
        costs = np.array([track.distances(self._frame, boxes, names) for track in self._tracks])
        owners: dict[int, _Track] = {}
        taken = set[int]()
        for place in np.argsort(costs, axis=None)[: np.isfinite(costs).sum()].tolist():
            number, row = divmod(place, len(boxes))
            if number not in taken and row not in owners:
                taken.add(number)
                owners[row] = self._tracks[number]
        for row in range(len(boxes)):
            if row not in owners:
                owners[row] = _Track(next(self._numbers))
                self._tracks.append(owners[row])
        return [owners[row] for row in range(len(boxes))]

    def _note_crossing(self, track: _Track, centre: np.ndarray) -> None:
        if self._line is None:
            return
        (start, end), earlier = self._line, track.clear_of_line
        if abs(side := _side(start, end, centre)) < _BESIDE_THE_LINE * track.size.min():
            return
        track.clear_of_line = centre
        if earlier is not None and side * _side(start, end, earlier) < 0:
            passes_between = _side(earlier, centre, start) * _side(earlier, centre, end) <= 0
            track.crossings["in" if side > 0 else "out"] += passes_between

    @staticmethod
    def _tally(track: _Track) -> collections.Counter[tuple[str, str]]:
        """What flickers up for a frame or two is no object, unless it crosses the line."""
        is_real = track.sightings >= _SIGHTINGS_TO_COUNT or track.crossings.total() > 0
        events = {"seen": int(is_real), **track.crossings}
        return +collections.Counter({(track.name, kind): n for kind, n in events.items()})

    def _totals(self) -> Totals:
        tally = sum(map(self._tally, self._tracks), self._gone)
        seen = {name: count for (name, kind), count in tally.most_common() if kind == "seen"}
        if self._line is None:
            return Totals(seen)
        crossed = {name: {way: tally[name, way] for way in ("in", "out")} for name in seen}
        return Totals(seen, crossed, self._line)


class Following(NamedTuple):
    """What was asked of tracking. Each video gets a tracker of its own."""

    is_on: bool = False
    line: np.ndarray | None = None

    @classmethod
    def of(
        cls, track: bool, line: Sequence[float] | None, postprocessor: Postprocessor
    ) -> "Following":
        following = cls(
            bool(track) or line is not None, None if line is None else checked_line(line)
        )
        if following.is_on and not postprocessor.finds_objects:
            raise UsageError(
                f"Tracking needs a detector of objects, which {postprocessor.card.model} is not."
            )
        return following

    def tracker(self, rate: float = 0) -> Callable[[Result], Result]:
        return Tracker(rate, self.line) if self.is_on else lambda result: result
