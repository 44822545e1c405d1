"""Follows objects from frame to frame, and counts them and their crossings of a line.

Each frame's boxes are given away in four rounds:

1. to confirmed objects, near the place to which their speed should have brought them;
2. to new objects that lie on a straight path through three frames, which confirms them;
3. to new objects from the frame before, as a guess that round 2 of the next frame may correct;
4. to confirmed objects that have just stopped or turned.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Decoder, ObjectDecoding
from paddlekit.inference.result import Result, Totals
from paddlekit.inference.tracking import matching
from paddlekit.inference.tracking.counting import checked_line, line_in_frame
from paddlekit.inference.tracking.doubts import Doubts, check_rivals
from paddlekit.inference.tracking.matching import lengths
from paddlekit.inference.tracking.tracks import (
    Frame,
    common_speed,
    last_seen,
    new_tracks,
    with_sightings,
)
from paddlekit.runtime import checks, logging
from paddlekit.structures import boxes as box_ops

_SIGHTINGS_TO_COUNT = 3
_LEAST_PATIENCE, _PATIENCE_SECONDS = 30, 1.5  # for which a hidden object keeps its id
_FOR_BEING_HIDDEN = 0.2  # added to a distance, so that a visible object has the first claim
_NOTABLE_ABSENCE = 8  # frames, after which an object at the same place may well be another

Hinter = Callable[[matching.Boxes], matching.Hints]


class Tracker:
    """Follows the objects of one video. It remembers only those that were seen lately.

    With `is_live`, motion is measured by frame numbers, as a network delays frames unevenly.
    """

    def __init__(
        self,
        rate: float = 0,
        line: np.ndarray | None = None,
        patience: int | None = None,
        is_live: bool = False,
    ) -> None:
        usual = max(_LEAST_PATIENCE, _PATIENCE_SECONDS * rate)
        self._patience = usual if patience is None else patience
        self._says_returns = patience is None
        self._given_line, self._is_live = line, is_live
        self._line: np.ndarray | None = None
        self._tracks = new_tracks(0, 0)  # in the order of their ids
        self._gone = np.zeros((0, 3), np.int64)  # for each class: objects, in and out
        self._recent: list[Frame] = []  # the two frames before this one
        self._last_id, self._doubts = 0, Doubts()

    def __call__(self, result: Result) -> Result:
        """Adds `track_ids` and `totals`. Results without a frame number follow one another."""
        now = self._begin(result)
        self._follow_confirmed(now)
        if self._recent:
            self._doubts.check_row_ends(self._tracks, [*self._recent, now])
        if self._recent and len(now.free):
            hints_for = self._hinter(now)
            if len(self._recent) == 2:
                self._confirm_paths(now, hints_for)
            self._guess_steps(now, hints_for)
            self._follow_turns(now)
        self._see(now, self._add_tracks(len(now.free)), now.free)
        self._recent.append(now)
        if len(self._recent) == 3:
            self._doubts.check_explained(self._recent.pop(0), self._recent[0])
        return replace(result, track_ids=now.ids.copy(), totals=self._totals(result.names))

    def _begin(self, result: Result) -> Frame:
        last = self._recent[-1].number if self._recent else -1
        if not self._recent:
            self._tracks = new_tracks(0, len(result.names))
            self._gone = np.zeros((len(result.names), 3), np.int64)
        if self._given_line is not None:
            self._line = line_in_frame(self._given_line, result.size)
        number = last + 1 if result.frame is None else result.frame
        is_gone = last - self._tracks["frame"] > self._patience
        if is_gone.any():
            self._gone += self._tally(self._tracks[is_gone])
            self._tracks = self._tracks[~is_gone]
        time = number if result.seconds is None or self._is_live else result.seconds
        return Frame(result, number, time)

    def _add_tracks(self, count: int) -> np.ndarray:
        """Returns their rows."""
        if count:
            added = new_tracks(count, len(self._gone))
            added["id"] = self._last_id + 1 + np.arange(count)
            self._tracks, self._last_id = np.append(self._tracks, added), self._last_id + count
        return np.arange(len(self._tracks) - count, len(self._tracks))

    def _see(self, frame: Frame, rows: np.ndarray, boxes: np.ndarray) -> None:
        """Give these boxes of the frame to the tracks in these rows."""
        if not len(rows):
            return
        tracks = with_sightings(self._tracks[rows], frame.corners[boxes], frame.time, self._line)
        tracks["votes"][np.arange(len(rows)), frame.boxes.classes[boxes]] += frame.scores[boxes]
        tracks["frame"], frame.ids[boxes] = frame.number, tracks["id"]
        self._tracks[rows] = tracks

    def _follow_confirmed(self, now: Frame) -> None:
        rows = np.flatnonzero(self._tracks["is_confirmed"])
        if not len(rows) or not len(now.ids):
            return
        tracks = self._tracks[rows]
        seen, absence = last_seen(tracks), self._recent[-1].number - tracks["frame"]
        travel = tracks["speed"] * (now.time - tracks["times"][:, :1])
        # An object that slid behind something was last seen by its rear end alone.
        hidden_part = (seen.sizes - box_ops.sizes(tracks["boxes"][:, 0])) / 2
        expected = seen.centres + travel + np.sign(travel) * hidden_part * (absence > 0)[:, None]
        reach = matching.reach_of(seen.sizes, travel)
        visible = seen._replace(centres=expected).take(absence == 0)
        expected += matching.jolt(visible, reach[absence == 0], now.boxes, now.size)
        # What has left the picture must not claim the objects that are still in it.
        has_left = ((expected < -seen.sizes) | (expected > now.size + seen.sizes)).any(axis=1)
        reach[has_left] = 0
        own, boxes = matching.pairs_within(expected, reach, now.boxes.centres)
        gaps, seen = now.boxes.centres[boxes] - expected[own], seen.take(own)
        costs = lengths(gaps / seen.sizes) + matching.unlikeness(seen, now.boxes.take(boxes))
        chosen = matching.cheapest(costs + _FOR_BEING_HIDDEN * (absence[own] > 0), own, boxes)
        own, boxes, sizes = own[chosen], boxes[chosen], seen.sizes[chosen]
        stood_still = lengths((now.boxes.centres[boxes] - seen.centres[chosen]) / sizes) < 1
        is_close = matching.is_close(gaps[chosen], sizes, travel[own])
        now.is_explained[boxes] = stood_still | (is_close & (absence[own] == 0))
        self._note_returns(now, absence[own][stood_still])
        self._see(now, rows[own], boxes)

    def _note_returns(self, now: Frame, absences: np.ndarray) -> None:
        if self._says_returns and (longest := absences.max(initial=0)) >= _NOTABLE_ABSENCE:
            self._says_returns = False
            logging.info(
                f"In {now.name}, an object is back in its place after {longest} frames, and "
                f"keeps its id. With --patience {longest // 2}, it would count as a new one."
            )

    def _hinter(self, now: Frame) -> Hinter:
        """A new object probably moves as its company does."""
        step, known = now.time - self._recent[-1].time, self._tracks[self._tracks["is_confirmed"]]
        if (is_visible := known["frame"] == now.number).any():
            known = known[is_visible]
        if len(known):
            places, travel = last_seen(known).centres, known["speed"] * step
            return lambda boxes: matching.neighbours_hints(boxes, places, travel)
        common = common_speed([*self._recent, now])
        return lambda boxes: matching.Hints(
            np.broadcast_to(0.0 if common is None else common * step, boxes.centres.shape),
            np.full(len(boxes.centres), common is not None),
        )

    def _rows_of(self, ids: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._tracks["id"], ids)

    def _confirm_paths(self, now: Frame, hints_for: Hinter) -> None:
        first, second = self._recent
        new = self._tracks["id"][~self._tracks["is_confirmed"]]
        lost = self._tracks["id"][self._tracks["frame"] == first.number]
        middles = np.flatnonzero(np.isin(second.ids, new))
        if not len(middles):
            return
        starts, ends = np.flatnonzero(np.isin(first.ids, np.append(new, lost))), now.free
        step, seen = now.time - second.time, second.boxes.take(middles)
        hints, ratio = hints_for(seen), (second.time - first.time) / step
        paths = matching.straight_paths(
            first.boxes.take(starts), seen, now.boxes.take(ends), hints, ratio
        )
        check_rivals(paths, now)
        starts, middles, ends = starts[paths.first], middles[paths.second], ends[paths.third]
        for frame, boxes in ((first, starts), (second, middles), (now, ends)):
            frame.is_explained[boxes] |= paths.is_close
        self._join(first, starts, second, middles, now, ends)

    def _join(
        self,
        first: Frame,
        starts: np.ndarray,
        second: Frame,
        middles: np.ndarray,
        now: Frame,
        ends: np.ndarray,
    ) -> None:
        """Make a confirmed track of each path, undoing the guesses that it contradicts."""
        origins, rows = self._rows_of(first.ids[starts]), self._rows_of(second.ids[middles])
        resumes = self._tracks["is_confirmed"][origins]  # as after a jolt of the camera
        was_wrong = (origins != rows) & ~resumes
        is_used_up = np.zeros(len(self._tracks), bool)
        is_used_up[origins], is_used_up[rows] = True, True
        rows = np.where(resumes, origins, rows)
        is_used_up[rows] = False
        self._tracks["sightings"][rows[was_wrong]] = 0
        self._see(first, rows[was_wrong], starts[was_wrong])
        self._see(second, rows[was_wrong | resumes], middles[was_wrong | resumes])
        self._see(now, rows, ends)
        self._tracks["is_confirmed"][rows] = True
        # A track that has lost its first box to a path goes on only if it has a later one.
        has_later = is_used_up & (self._tracks["frame"] == second.number)
        later = np.flatnonzero(np.isin(second.ids, self._tracks["id"][has_later]))
        kept = self._rows_of(second.ids[later])
        self._tracks["sightings"][kept], self._tracks["has_jumped"][kept] = 0, False
        self._see(second, kept, later)
        is_used_up[kept] = False
        self._tracks = self._tracks[~is_used_up]

    def _guess_steps(self, now: Frame, hints_for: Hinter) -> None:
        rows, free = np.flatnonzero(~self._tracks["is_confirmed"]), now.free
        if not len(rows) or not len(free):
            return
        tracks = self._tracks[rows]
        seen, has_speed = last_seen(tracks), tracks["sightings"] > 1
        is_fresh = tracks["frame"] == self._recent[-1].number
        # A guessed speed is trusted only across a frame in which the detector missed the object.
        is_own = has_speed & (~tracks["has_jumped"] | ~is_fresh)
        likely = hints_for(seen).travel / (now.time - self._recent[-1].time)
        speed = np.where(is_own[:, None], tracks["speed"], likely)
        hints = speed * (now.time - tracks["times"][:, :1])
        absence = self._recent[-1].number - tracks["frame"]
        own, boxes, is_jump = matching.first_steps(seen, now.boxes.take(free), hints, absence)
        rows, boxes, seen = rows[own], free[boxes], seen.take(own)
        moves = now.boxes.centres[boxes] - seen.centres
        now.is_explained[boxes] = lengths(moves / seen.sizes) < 1
        # Three sightings confirm an object even if they are not on a line, unless one is a guess.
        goes_on = matching.is_close(moves - hints[own], seen.sizes, hints[own]) & is_own[own]
        is_sound = (~is_jump & ~tracks["has_jumped"][own]) | goes_on
        restarts = rows[has_speed[own] & ~is_sound]
        self._tracks["sightings"][restarts] = 0
        self._see(now, rows, boxes)
        self._tracks["has_jumped"][rows] = is_jump & (self._tracks["sightings"][rows] > 1)
        self._tracks["is_confirmed"][rows] = self._tracks["sightings"][rows] >= _SIGHTINGS_TO_COUNT

    def _follow_turns(self, now: Frame) -> None:
        just_lost = self._tracks["frame"] == self._recent[-1].number
        rows, free = np.flatnonzero(self._tracks["is_confirmed"] & just_lost), now.free
        if not len(rows) or not len(free):
            return
        seen = last_seen(tracks := self._tracks[rows])
        travel = tracks["speed"] * (now.time - tracks["times"][:, :1])
        reach = matching.REACH * seen.sizes + lengths(travel)[:, None]
        # One that was about to leave the picture has done so, and a box near it is a newcomer.
        reach[~matching.is_inside(seen.centres + travel, seen.sizes / 2, now.size)] = 0
        own, boxes = matching.pairs_within(seen.centres, reach, now.boxes.centres[free])
        seen, found = seen.take(own), now.boxes.take(free[boxes])
        fit = np.flatnonzero(matching.are_alike(seen, found))
        costs = lengths((found.centres - seen.centres) / seen.sizes)
        chosen = fit[matching.cheapest(costs[fit], own[fit], boxes[fit])]
        self._see(now, rows[own[chosen]], free[boxes[chosen]])

    def _tally(self, tracks: np.ndarray) -> np.ndarray:
        """What flickers up for a frame or two is no object, unless it plainly crosses the line."""
        has_crossed = tracks["crossings"].any(axis=1) & ~tracks["has_jumped"]
        is_real, tally = tracks["is_confirmed"] | has_crossed, np.zeros_like(self._gone)
        events = np.column_stack([is_real, tracks["crossings"]])[is_real]
        np.add.at(tally, tracks["votes"][is_real].argmax(axis=1), events)
        return tally

    def _totals(self, names: np.ndarray) -> Totals:
        tally = self._gone + self._tally(self._tracks)
        order = np.argsort(-tally[:, 0], kind="stable")[: np.count_nonzero(tally[:, 0])]
        rows = dict(zip(names[order].tolist(), tally[order].tolist(), strict=True))
        seen = {name: row[0] for name, row in rows.items()}
        if self._line is None:
            return Totals(seen)
        crossed = {name: {"in": row[1], "out": row[2]} for name, row in rows.items()}
        return Totals(seen, crossed, self._line)


class Following(NamedTuple):
    """What was asked of tracking. Each video gets a tracker of its own."""

    is_on: bool = False
    line: np.ndarray | None = None
    patience: int | None = None

    @classmethod
    def of(
        cls,
        track: bool,
        line: Sequence[float] | None,
        decoder: Decoder,
        patience: int | None = None,
    ) -> "Following":
        following = cls(
            bool(track) or line is not None or patience is not None,
            None if line is None else checked_line(line),
            None if patience is None else checks.whole_number("patience", patience, 0),
        )
        if following.is_on and not isinstance(decoder, ObjectDecoding):
            raise UsageError(
                f"Tracking needs a detector of objects, which {decoder.card.model} is not."
            )
        return following

    def tracker(self, rate: float = 0, is_live: bool = False) -> Callable[[Result], Result]:
        if not self.is_on:
            return lambda result: result
        return Tracker(rate, self.line, self.patience, is_live)
