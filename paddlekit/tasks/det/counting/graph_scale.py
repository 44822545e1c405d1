"""`scale.py` as ONNX operators, so that an end-to-end export chooses a large photo's scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paddlekit.inference.graph_windows import frame_of, spread_order
from paddlekit.onnx_builder import Value
from paddlekit.tasks.det import graph_tiling
from paddlekit.tasks.det.counting import scale as rules
from paddlekit.tasks.det.graph_looks import Looking, Sighting
from paddlekit.tasks.det.graph_rows import (
    Rows,
    among,
    areas,
    intersections,
    iou,
    meeting_pairs,
    merged,
)
from paddlekit.tasks.det.graph_tiling import Merge


class _State(NamedTuple):
    """What one round hands to the next. `looks` has the rows of the present tiling."""

    looks: Sighting
    whole: Rows
    best: Rows
    is_promising: Value

    @property
    def values(self) -> list[Value]:
        return [*self.looks.values, *self.whole.values, *self.best.values, self.is_promising]

    def like(self, values: list[Value]) -> "_State":
        rest = iter(values)
        return _State(
            self.looks.like(rest), self.whole.like(rest), self.best.like(rest), next(rest)
        )


@dataclass(frozen=True)
class ScaleChoice:
    """`tilings` are the [tilings, 2] sizes of the windows to try, and `thresholds` are by class id.

    The graph holds its network once, so the work goes in rounds. The first looks at the whole
    photo, and is the only one for a photo of a usual size. Each tiling then has two: a trial of a
    few windows, and the rest of them if those were promising.
    """

    looking: Looking
    tilings: Value
    thresholds: Value
    iou_threshold: float
    merge: Merge

    def chosen(self, none: Sighting) -> Sighting:
        graph = self.tilings.graph
        start = _State(none, none.rows, none.rows, graph.constant(False))

        def one_round(number: Value, *carried: Value) -> list[Value]:
            state, is_first = start.like(list(carried)), number.equals(0)
            whole_photo = frame_of(self.looking.photo).unsqueeze(0), graph.constant([-1])
            windows, numbers = graph.branch(
                is_first, lambda: whole_photo, lambda: self._planned(number, state)
            )
            earlier = state.looks.rows.count * (1 - number % 2)  # a trial starts afresh
            known = state.looks._replace(rows=state.looks.rows.take(graph.arange(0, earlier)))
            looks = self.looking.at(windows, numbers, known)
            state = state._replace(looks=looks)
            return graph.branch(
                is_first,
                lambda: state._replace(whole=looks.rows, best=looks.rows).values,
                lambda: self._judged(number, state, windows, numbers.dim(0)),
            )

        end = start.like(graph.loop(self.tilings.dim(0) * 2 + 1, one_round, *start.values))
        return end.looks._replace(rows=end.best)

    def _planned(self, number: Value, state: _State) -> list[Value]:
        """The tiling's windows, and the numbers of those that this round looks at."""
        windows = graph_tiling.windows_of(self.looking.photo, self.tilings.take((number - 1) / 2))
        order, known = _most_promising_first(windows, state.whole), self._passing(state.best)
        is_sure, every = _mean(self._sureness(known)) >= rules.SURE, windows.dim(0)
        trial = is_sure.where(every.minimum(rules.TRIAL_WHEN_SURE), rules.TRIAL_WHEN_UNSURE)
        trial, is_trial = (known.count > 0).where(trial, every), (number % 2).equals(1)
        end = (is_trial | ~state.is_promising).where(trial, every)
        return [windows, order.slice((~is_trial).where(trial, 0), end)]

    def _judged(self, number: Value, state: _State, windows: Value, looked: Value) -> list[Value]:
        found, known = state.looks.rows, self._passing(state.best)
        cut = graph_tiling.is_cut(found, windows, self.looking.photo)
        seen = merged(self._passing(found.only(~cut)), self.iou_threshold)
        gained, lost = (self._sureness(_unlike(*pair)) for pair in ((seen, known), (known, seen)))
        needed = (_mean(self._sureness(known)) * rules.NEARLY_AS_SURE).maximum(rules.DOUBTFUL)
        shows_surer = _mean(gained) >= needed
        strays = self._sureness(graph_tiling.uncovered(self._passing(found.only(cut)), seen))
        outweighs = gained.sum(0) > lost.sum(0) + strays.sum(0) / rules.PIECES_OF_AN_OBJECT
        are_on_edges = known.count.equals(0) & (_mean(strays) >= rules.SURE)
        is_complete = (number % 2).equals(0) & state.is_promising
        state = state._replace(is_promising=shows_surer | looked.equals(windows.dim(0)))

        def in_tiles() -> list[Value]:
            overview, window = _unexplained(state.whole, seen), self.tilings.take((number - 1) / 2)
            joined = graph_tiling.joined_looks(
                state.looks, cut, overview, window, self.iou_threshold, self.merge
            )
            return state._replace(looks=joined, best=joined.rows).values

        are_right = is_complete & (are_on_edges | (outweighs & shows_surer))
        return number.graph.branch(are_right, in_tiles, lambda: state.values)

    def _passing(self, found: Rows) -> Rows:
        return found.only(found.scores >= self.thresholds.take(found.classes))

    def _sureness(self, passing: Rows) -> Value:
        both = passing.scores, self.thresholds.take(passing.classes)
        own, least = (chances.maximum(0.01).minimum(0.999) for chances in both)
        return (own * (1 - least) / ((1 - own) * least)).op("Log")


def _mean(values: Value) -> Value:
    """It is 0 for no values."""
    return values.sum(0) / values.dim(0).maximum(1).cast(np.float32)


def _unlike(found: Rows, others: Rows) -> Rows:
    own, other = meeting_pairs(found.boxes, others.boxes)
    first, second = found.take(own), others.take(other)
    is_detail = intersections(first.boxes, second.boxes) > areas(first.boxes) * rules.INSIDE
    is_detail = is_detail & (first.scores < second.scores)
    return found.without(
        *among(is_detail | (iou(first.boxes, second.boxes) > rules.SAME_OBJECT), own)
    )


def _unexplained(whole: Rows, seen: Rows) -> Rows:
    own, other = meeting_pairs(whole.boxes, seen.boxes)
    return whole.without(*among(whole.scores.take(own) < seen.scores.take(other), own))


def _most_promising_first(windows: Value, whole: Rows) -> Value:
    spread = spread_order(windows.dim(0))
    own, rows = meeting_pairs(windows.take(spread).cast(np.float32), whole.boxes)
    promise = (spread * 0).cast(np.float32)
    promise = promise.op("ScatterElements", own, whole.scores.take(rows), reduction="add")
    return spread.take(promise.topk()[1])
