"""Tests whether a flip or a turn changes any class into another."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from paddlekit.tasks.probing.classifier import (
    appearance,
    gaussian_kernel,
    held_out_scores,
    marks_of,
)
from paddlekit.tasks.probing.examples import UNLABELLED, Example, Move

_STANDARD_ERRORS = 3  # Each class is tested, so chance must have little room.
_MOST_KEPT = 0.5  # of a class's hits, once its examples are moved
_LEAST_HARM = 0.15  # of a class's hits, that are lost by learning from moved examples too
_LEAST_HITS = 0.5  # of a class's examples; with fewer, the classifier does not know the class


def _moved_boxes(boxes: np.ndarray, move: Move) -> np.ndarray:
    """Return the centres and sizes that the boxes have after `move`."""
    # The square's corners, each holding where it came from, show what the move does to a point.
    came_from = move(np.array([[[0, 0], [1, 0]], [[0, 1], [1, 1]]]))
    origin = came_from[0, 0]
    axes = np.array([came_from[0, 1], came_from[1, 0]]) - origin
    first, last = ((corner - origin) @ axes.T for corner in (boxes[:, :2], boxes[:, 2:]))
    return np.hstack([(first + last) / 2, np.abs(last - first)])


def _kernels(examples: Sequence[Example], move: Move) -> list[np.ndarray]:
    """Compute kernels over the examples and their moved copies: by appearance, and by position.

    Place alone tells a left lung from a right one, which look alike.
    """
    pictures = [example.picture for example in examples]
    boxes = np.array([example.box for example in examples])
    places = np.vstack([_moved_boxes(boxes, np.asarray), _moved_boxes(boxes, move)])
    looks = appearance(np.array([*pictures, *map(move, pictures)]))
    if not boxes.var(axis=0).any():
        return [gaussian_kernel(looks)]
    return [
        gaussian_kernel([*looks, np.log(places[:, 2:] + 1e-3)]),
        gaussian_kernel([places[:, :2]]),
    ]


def _loses_hits(plain: np.ndarray, moved: np.ndarray) -> bool:
    """Whether clearly fewer examples are classified rightly once moved, by McNemar's test."""
    lost, gained = int((plain & ~moved).sum()), int((moved & ~plain).sum())
    return bool(
        plain.mean() >= _LEAST_HITS
        and moved.sum() <= _MOST_KEPT * plain.sum()
        and lost - gained > _STANDARD_ERRORS * math.sqrt(lost + gained)  # McNemar's test
    )


def _is_changed(given: np.ndarray, marks: np.ndarray, number: int) -> bool:
    """Whether the examples of class `number` stop being of that class when they are moved.

    `marks` has the true classes, and `given` three tables like it: what a classifier gives the
    examples, what it gives their moved copies, and what one that also learned from such copies
    gives the examples.

    Moved examples may be mistaken only because they are unfamiliar, as under a lamp that always
    stands on one side. So a second sign is needed: either the class swaps places with another, or
    learning from moved examples makes the classifier worse on the unmoved ones.
    """
    own = marks[:, number]
    plain, moved, augmented = given[:, own, number]
    if _loses_hits(plain, moved) and augmented.sum() <= (1 - _LEAST_HARM) * plain.sum():
        return True
    taken_for = (given[1] & ~marks)[own].sum(axis=0)
    other = int(taken_for.argmax())
    # Taken together, two classes with few examples each may have enough.
    pair = np.flatnonzero(marks[:, number] != marks[:, other])
    is_own = marks[pair, number]
    leans_to_own = given[:2, pair, number] & ~given[:2, pair, other]
    leans_to_other = given[:2, pair, other] & ~given[:2, pair, number]
    right, wrong = (
        np.where(is_own, *order)
        for order in ((leans_to_own, leans_to_other), (leans_to_other, leans_to_own))
    )
    swapped = right[0] & wrong[1]
    swaps_both_ways = all(
        swapped[side].sum() > _MOST_KEPT * max(1, right[0, side].sum())
        for side in (is_own, ~is_own)
    )
    return swaps_both_ways and _loses_hits(right[0], right[1])


def _has_tags(examples: Sequence[Example]) -> bool:
    return any(isinstance(example.label, tuple) for example in examples)


def changed_classes(examples: Sequence[Example], move: Move) -> list[Hashable]:
    """List the classes whose examples look like another class, or no object, after `move`."""
    classes, marks = marks_of(examples)
    has_tags = _has_tags(examples)
    count, changed = len(examples), np.zeros(len(classes), bool)
    for kernel in _kernels(examples, move) if classes else ():
        plain, crossed = kernel[:count, :count], kernel[count:, :count]
        # To average the kernel over both forms is to learn from both.
        averaged = (plain + crossed + crossed.T + kernel[count:, count:]) / 4
        scores = np.vstack(
            [held_out_scores(examples, plain, crossed), held_out_scores(examples, averaged)]
        )
        given = scores > 0 if has_tags else scores == scores.max(axis=2, keepdims=True)
        changed |= [_is_changed(given, marks, number) for number in range(len(classes))]
    return [classes[n] for n in np.flatnonzero(changed) if classes[n] is not UNLABELLED]


def share_told_turned(examples: Sequence[Example]) -> float:
    """How often the classifier tells a held-out object from itself after a quarter turn.

    It is about a half where objects lie in every direction.
    """
    both = [
        example._replace(label=turns, picture=np.rot90(example.picture, turns))
        for turns in (0, 1)
        for example in examples
    ]
    looks = appearance(np.array([example.picture for example in both]))
    scores = held_out_scores(both, gaussian_kernel(looks))[0]
    is_right = scores.argmax(axis=1) == np.repeat([0, 1], len(examples))
    return float(is_right.mean())


def knows_classes(examples: Sequence[Example]) -> bool:
    """Whether the classifier gets halfway from chance to no mistakes, so that its word counts."""
    classes, marks = marks_of(examples)
    if not classes:
        return False
    looks = appearance(np.array([example.picture for example in examples]))
    scores = held_out_scores(examples, gaussian_kernel(looks))[0]
    if _has_tags(examples):
        given = scores > 0
    else:
        given = np.arange(len(classes)) == scores.argmax(axis=1)[:, None]
    # Youden's index of each class: its recall, less its rate of false alarms.
    recall, false_alarms = ((given & own).sum(0) / own.sum(0).clip(1) for own in (marks, ~marks))
    return bool(np.mean(recall - false_alarms) >= _LEAST_HITS)
