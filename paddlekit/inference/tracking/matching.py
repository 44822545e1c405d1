"""Pairs the boxes of one frame with those of earlier frames, by their places and sizes alone."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.structures import boxes as box_ops

# Distances are measured in an object's own widths and heights.
REACH, _DRIFT = 0.7, 0.3  # from its expected place: for any object, and as a share of its travel
_LONGEST_STEP, _NEAR_STEP, _MOST_CANDIDATES = 8.0, 1.5, 12  # for an object of unknown speed
_OTHER_CLASS, _UNLIKE_SIZE, _UNLIKE_SPEED = 0.3, 0.3, 0.15  # what each adds to a distance
_LIKE_SIZE = 0.25  # the mean difference between the logarithms of two boxes' sides
_CLOSE, _CLOSE_DRIFT = 0.3, 0.1  # a prediction that is this good is no coincidence
_RIVAL = 1.5  # a motion that is less than this many times as fast as another is as plausible
LEAST_GROUP, MOST = 3, 0.6  # the size of a group that moves as one, and its share of all objects
_LEFT_IN_PLACE = 0.3  # the share of objects that may by chance find a box after a jolt
_MOST_SAMPLED = 16  # boxes, from which a group's speed is found
_BRIEF_ABSENCE = 2  # frames
_ALONG_THE_PATH = 0.2  # the weight of that part of the distance to a moving neighbour


class Boxes(NamedTuple):
    centres: np.ndarray
    sizes: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, boxes: np.ndarray, classes: np.ndarray) -> "Boxes":
        return cls(box_ops.centres(boxes), np.maximum(box_ops.sizes(boxes), 1), classes)

    def take(self, rows: np.ndarray) -> "Boxes":
        return Boxes(self.centres[rows], self.sizes[rows], self.classes[rows])


class Hints(NamedTuple):
    """How far new objects probably travel from one frame to the next."""

    travel: np.ndarray
    is_firm: np.ndarray  # not where it comes from another lane, which may run the other way


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.hypot(vectors[..., 0], vectors[..., 1])


def reach_of(sizes: np.ndarray, travel: np.ndarray) -> np.ndarray:
    """How far an object may be from where its travel should have brought it, along each axis."""
    return sizes * (REACH + _DRIFT * lengths(travel / sizes)[:, None])


def is_close(gaps: np.ndarray, sizes: np.ndarray, travel: np.ndarray) -> np.ndarray:
    return lengths(gaps / sizes) <= _CLOSE + _CLOSE_DRIFT * lengths(travel / sizes)


def pairs_within(
    places: np.ndarray, reach: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each place and each point that lies within its reach."""
    areas, dots = np.hstack([places - reach, places + reach]), np.hstack([points, points + 0.01])
    found = [np.zeros((2, 0), int), *map(np.stack, box_ops.meeting_pairs(areas, dots))]
    own, other = np.hstack(found)
    return own, other


def _size_differences(first: Boxes, second: Boxes) -> np.ndarray:
    return np.abs(np.log(first.sizes / second.sizes)).mean(axis=-1)


def unlikeness(first: Boxes, second: Boxes) -> np.ndarray:
    other_class = first.classes != second.classes
    return _UNLIKE_SIZE * _size_differences(first, second) + _OTHER_CLASS * other_class


def are_alike(first: Boxes, second: Boxes) -> np.ndarray:
    return (_size_differences(first, second) <= _LIKE_SIZE) & (first.classes == second.classes)


def cheapest(costs: np.ndarray, *members: np.ndarray) -> np.ndarray:
    """The rows of the candidates that are taken, cheapest first, with each member used once."""
    order, chosen, used = np.argsort(costs, kind="stable"), [], set[tuple[int, int]]()
    columns = (column[order].tolist() for column in members)
    for row, *own in zip(order.tolist(), *columns, strict=True):
        if used.isdisjoint(enumerate(own)):
            used.update(enumerate(own))
            chosen.append(row)
    return np.array(chosen, int)


def candidate_steps(before: Boxes, now: Boxes, hints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that could be one object of unknown speed. `hints` are its likely travel."""
    reach = _LONGEST_STEP * before.sizes + np.abs(hints)
    old, new = pairs_within(before.centres, reach, now.centres)
    gaps = lengths((now.centres[new] - before.centres[old] - hints[old]) / before.sizes[old])
    order = np.lexsort((gaps, old))
    old, new = old[order], new[order]
    is_among_nearest = np.arange(len(old)) - np.searchsorted(old, old) < _MOST_CANDIDATES
    return old[is_among_nearest], new[is_among_nearest]


def first_steps(
    before: Boxes, now: Boxes, hints: np.ndarray, absence: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The likeliest pairs from two frames alone, and whether each is a long jump.

    A long jump is only a guess, which the next frame confirms or corrects. `absence` is the
    number of frames for which each earlier box has been missing.
    """
    old, new = candidate_steps(before, now, hints)
    first, second = before.take(old), now.take(new)
    steps = (second.centres - first.centres) / first.sizes
    surprise = lengths(steps - hints[old] / first.sizes)
    is_jump = np.minimum(surprise, lengths(steps)) > _NEAR_STEP
    may_jump = (absence[old] == 0) & (first.classes == second.classes)
    # Given time, false alarms come near each other, but seldom as like boxes in the same place.
    is_back = are_alike(first, second) & (np.minimum(surprise, lengths(steps)) <= REACH)
    may_wait = (absence[old] <= _BRIEF_ABSENCE) | is_back
    fit = np.flatnonzero(np.where(is_jump, may_jump, may_wait))
    costs = surprise + unlikeness(first, second)
    chosen = fit[cheapest(costs[fit], old[fit], new[fit])]
    return old[chosen], new[chosen], is_jump[chosen]


class Paths(NamedTuple):
    """The rows of an object in three successive frames, for each of several objects."""

    first: np.ndarray
    second: np.ndarray
    third: np.ndarray
    is_close: np.ndarray
    has_rival: np.ndarray  # whether a quite different motion fits as well


def straight_paths(first: Boxes, second: Boxes, third: Boxes, hinted: Hints, ratio: float) -> Paths:
    """Boxes that lie on a line at an even speed, however fast.

    The hints are for the second frame's boxes. `ratio` is the time between the first two frames,
    divided by that between the last two.
    """
    hints = hinted.travel
    middle, end = candidate_steps(second, third, hints)
    travel, sizes = third.centres[end] - second.centres[middle], second.sizes[middle]
    origins = second.centres[middle] - ratio * travel
    reach = sizes * (REACH + _CLOSE_DRIFT * lengths(ratio * travel / sizes)[:, None])
    step, start = pairs_within(origins, reach, first.centres)
    middle, end, travel, sizes = middle[step], end[step], travel[step], sizes[step]
    gaps, seen = first.centres[start] - origins[step], second.take(middle)
    misfit = lengths(gaps / sizes) + unlikeness(seen, third.take(end))
    misfit += unlikeness(seen, first.take(start))
    surprise = lengths((travel - hints[middle]) / sizes)
    close = is_close(gaps, sizes, travel)
    # A fast object must prove itself, since some box or other lies roughly on many long paths.
    fit = np.flatnonzero((surprise <= _NEAR_STEP) | (close & are_alike(seen, third.take(end))))
    # Nor may it take a box that has a partner just where the hint says, as where a detector has
    # missed parts of an even row.
    likely, margin = hints[middle[fit]], _CLOSE * sizes[fit]
    has_partner = np.zeros(len(fit), bool)
    trio = (first, start[fit], -ratio), (second, middle[fit], 0), (third, end[fit], 1)
    for (own, rows, own_time), (other, _, time) in itertools.permutations(trio, 2):
        places = own.centres[rows] + (time - own_time) * likely
        has_partner[pairs_within(places, margin, other.centres)[0]] = True
    fit = fit[~(has_partner & hinted.is_firm[middle[fit]]) | (surprise[fit] <= REACH)]
    costs = misfit + _UNLIKE_SPEED * surprise
    chosen = fit[cheapest(costs[fit], start[fit], middle[fit], end[fit])]

    winner = np.full(len(second.centres), -1)
    winner[middle[chosen]] = chosen
    best = winner[middle]
    is_rival = (best >= 0) & close & (misfit <= misfit[best] + _CLOSE / 2)
    is_rival &= (surprise < _RIVAL * surprise[best]) & (surprise[best] > _CLOSE)
    is_rival &= lengths((travel - travel[best]) / sizes) > REACH
    has_rival = np.isin(middle[chosen], middle[is_rival])
    return Paths(start[chosen], middle[chosen], end[chosen], close[chosen], has_rival)


def neighbours_hints(boxes: Boxes, places: np.ndarray, travel: np.ndarray) -> Hints:
    """The travel of the nearest of these known objects, or rather of one in the same lane."""
    offsets = boxes.centres[:, None] - places
    ways = travel / np.maximum(lengths(travel), 1e-9)[:, None]
    along = (offsets * ways).sum(axis=2, keepdims=True) * ways
    nearest = lengths(offsets - (1 - _ALONG_THE_PATH) * along).argmin(axis=1)
    across = (offsets - along)[np.arange(len(nearest)), nearest]
    is_slow = lengths(travel[nearest] / boxes.sizes) < REACH
    return Hints(travel[nearest], is_slow | (lengths(across / boxes.sizes) < _NEAR_STEP))


def _candidate_shifts(before: Boxes, now: Boxes, size: np.ndarray) -> list[np.ndarray]:
    """The shifts that carry most of the boxes onto others."""
    count = len(before.centres)
    sample = before.take(np.arange(0, count, math.ceil(count / _MOST_SAMPLED)))
    old, new = candidate_steps(sample, now, np.zeros_like(sample.centres))
    steps, shifts = now.centres[new] - sample.centres[old], list[np.ndarray]()
    least_votes = max(2, MOST * len(sample.centres))
    own, other = pairs_within(steps, np.broadcast_to(_CLOSE * size, steps.shape), steps)
    while (votes := np.bincount(own)).max(initial=0) >= least_votes:
        if not shifts:  # missed boxes cost each shift a different number of votes
            least_votes = max(2, votes.max() / 2)
        shifts.append(np.median(steps[other[own == votes.argmax()]], axis=0))
        is_apart = lengths((steps - shifts[-1]) / size) > 2 * _CLOSE
        stays = is_apart[own] & is_apart[other]
        own, other = own[stays], other[stays]
    return shifts


def is_inside(places: np.ndarray, margin: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
    return ((places > margin) & (places < frame_size - margin)).all(axis=-1)


def common_speed(
    frames: Sequence[Boxes], times: Sequence[float], frame_size: tuple[int, int]
) -> np.ndarray | None:
    """The speed of a group that moves as one through these frames, if a single one stands out.

    Evenly spaced parts match at several speeds. At all but the true one, a part at an end of the
    row must appear or vanish in the middle of the picture.
    """
    if min(len(frame.centres) for frame in frames[-2:]) < 2:
        return None
    size = np.median(frames[-2].sizes, axis=0)
    shifts = np.array(_candidate_shifts(frames[-2], frames[-1], size))
    speeds = shifts / (times[-1] - times[-2])
    if len(speeds) < 2:
        return speeds[0] if len(speeds) else None

    def past_the_end(start: Boxes, end: Boxes, moves: np.ndarray) -> np.ndarray:
        # The edge of the picture cuts a box, and so moves its centre.
        whole = start.centres[is_inside(start.centres, size * 0.55, frame_size)]
        places = whole + moves[:, None]
        # A gap within the row proves nothing, since the detector may have missed a part.
        low = end.centres.min(axis=0, initial=np.inf) - REACH * size
        high = end.centres.max(axis=0, initial=-np.inf) + REACH * size
        is_past = ((places < low) | (places > high)).any(axis=-1)
        return (is_past & is_inside(places, size * 0.55, frame_size)).sum(axis=1)

    faults = np.zeros(len(speeds))
    for (before, after), step in zip(itertools.pairwise(frames), np.diff(times), strict=True):
        faults += past_the_end(before, after, speeds * step)
        faults += past_the_end(after, before, -speeds * step)
    # A few faults may be the detector's too. Among the speeds that fit, the slowest is meant.
    fitting = np.flatnonzero(faults <= 1 + 3 * faults.min())
    pace = lengths(shifts / size)
    slowest, *others = fitting[np.argsort(pace[fitting])]
    return None if others and pace[others[0]] < _RIVAL * pace[slowest] else speeds[slowest]


def jolt(expected: Boxes, reach: np.ndarray, now: Boxes, frame_size: tuple[int, int]) -> np.ndarray:
    """The shift by which most objects have missed their places, as when the camera is knocked."""
    found, _ = pairs_within(expected.centres, reach, now.centres)
    if len(reach) < LEAST_GROUP or len(set(found.tolist())) > _LEFT_IN_PLACE * len(reach):
        return np.zeros(2)
    shift = common_speed([expected, now], [0, 1], frame_size)
    return np.zeros(2) if shift is None else shift
