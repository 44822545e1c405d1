"""Turns the many boxes that OWL-ViT gives for some words into objects, and finds the doubtful.

It often gives its best score to one box around several objects that touch, and far lower ones to
each of them. It also gives boxes to an object's parts, and several words to one object.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.structures.standard_fields import SCORES
from paddlekit.tasks.det.nms import Suppression, greedy, overlapping_pairs

RAW = Suppression("greedy", 0.003, 150, 600, 0.8)
"""Leaves the faint, overlapping boxes that this module needs."""

_COPY, _SAME_PLACE, _INSIDE = 0.4, 0.6, 0.85  # two IoUs, and a share of the smaller box
# A member's share of its group's area. Two may share this much of the smaller one, and together
# they must reach the group's sides and cover most of it.
_MEMBER_AREAS, _MEMBERS_OVERLAP, _SPAN, _COVER = (0.12, 0.8), 0.5, 0.8, 0.75
_MOST_TRIED, _MOST_MEMBERS, _LEAST_GROUP = 8, 4, 0.1
# The weakest member's score as a share of the group's: for a hint, and for a split.
_HINT, _SPLIT = 0.01, 0.025
# Among many boxes, as in a heap, some fill any box by chance. So only this many others of the word
# may beat the weakest member.
_OTHERS_FOR_A_HINT, _OTHERS_FOR_A_SPLIT = 9, 5
# A word's boxes are split only if there are enough to tell that most of them have no members.
_FEWEST_BOXES, _MOST_WITH_MEMBERS, _MOST_IMAGES_MEASURED = 10, 0.4, 300
_MEMBER_SCORE, _PART_SCORE = 0.7, 0.5  # shares of the score of the box around them
_FAINT, _CLEAR, _RIVAL = 0.4, 1.25, 0.7  # two shares of the threshold, and one of a better score
_EXPLAINED = 0.6  # of a doubtful box, if sure ones cover that much


class Objects(NamedTuple):
    """An image's objects at any score, best first. Those that `are_mixed` may be several things."""

    found: Instances
    are_mixed: np.ndarray


def _members(group: Instances, raw: Instances) -> Instances:
    """Find the best boxes of the same word that fill the one box of `group` between them."""
    box, areas = group.boxes[0], box_ops.areas(raw.boxes)
    shares = areas / box_ops.areas(box)
    fits = (raw.classes == group.classes[0]) & (raw.confidence >= _HINT * group.confidence[0])
    fits &= (shares > _MEMBER_AREAS[0]) & (shares < _MEMBER_AREAS[1])
    inner = raw[fits & (box_ops.intersections(raw.boxes, box) > _INSIDE * areas)][:_MOST_TRIED]
    shared = box_ops.intersections(inner.boxes[:, None], inner.boxes)
    areas = shared.diagonal()
    clashes = (shared > _MEMBERS_OVERLAP * np.minimum(areas[:, None], areas)).tolist()
    for weakest, count in itertools.product(range(len(inner)), range(1, _MOST_MEMBERS)):
        free = [row for row in range(weakest) if not clashes[row][weakest]]
        for others in itertools.combinations(free, count):
            pairs = list(itertools.combinations(rows := [*others, weakest], 2))
            covered = areas[rows].sum() - sum(shared[pair] for pair in pairs)
            if covered >= _COVER * box_ops.areas(box) and not any(clashes[a][b] for a, b in pairs):
                hull = np.r_[inner.boxes[rows, :2].min(axis=0), inner.boxes[rows, 2:].max(axis=0)]
                if box_ops.iou(hull, box) >= _SPAN:
                    return inner[rows]
    return inner[:0]


def _groups(kept: Instances, raw: Instances, words: np.ndarray) -> dict[int, Instances]:
    """The members, if any, of each likely row of those `words`."""
    rows = np.flatnonzero((kept.confidence >= _LEAST_GROUP) & words[kept.classes]).tolist()
    return {row: _members(kept[[row]], raw) for row in rows}


def words_to_split(images: Sequence[Instances], word_count: int) -> np.ndarray:
    """Tell for each word whether boxes that fill one of its boxes are objects of their own.

    A pineapple's leaves and its body fill its box too. But then most of the word's boxes have such
    members, while groups are the exception.
    """
    boxes, filled = np.zeros((2, word_count))
    for raw in images[:: 1 + len(images) // _MOST_IMAGES_MEASURED]:
        kept = _without_parts(greedy(raw, _COPY))
        for row, members in _groups(kept, raw, np.ones(word_count, bool)).items():
            boxes[kept.classes[row]] += 1
            filled[kept.classes[row]] += bool(len(members))
    return (boxes >= _FEWEST_BOXES) & (filled <= _MOST_WITH_MEMBERS * boxes)


def _without_parts(found: Instances) -> Instances:
    """Drop each box that lies within a far better one of its word, or around it."""
    areas, scores = box_ops.areas(found.boxes), found.confidence
    shared = box_ops.intersections(found.boxes[:, None], found.boxes)
    is_nested = shared > _INSIDE * np.minimum(areas[:, None], areas)
    is_weaker = (found.classes[:, None] == found.classes) & (scores < _PART_SCORE * scores[:, None])
    return found[~(is_nested & is_weaker).any(axis=0)]


def objects_in(raw: Instances, splits: np.ndarray) -> Objects:
    """Reduce an image's `RAW` boxes. `splits` is what `words_to_split` gave for all images."""
    kept = _without_parts(greedy(raw, _COPY))
    is_whole, is_mixed, parts = np.ones(len(kept), bool), np.zeros(len(kept), bool), []
    for row, members in _groups(kept, raw, splits).items():
        if not len(members):
            continue
        score, weakest = kept.confidence[row], members.confidence.min()
        others = (raw.confidence[raw.classes == kept.classes[row]] >= weakest).sum() - len(members)
        is_mixed[row] = others <= _OTHERS_FOR_A_HINT
        if others <= _OTHERS_FOR_A_SPLIT and weakest >= _SPLIT * score:
            is_whole[row] = False
            scores = np.maximum(members.confidence, _MEMBER_SCORE * score)
            parts.append(members.with_fields({SCORES: scores}))
    if not parts:
        return Objects(kept, is_mixed)
    found = greedy(Instances.joined([*parts, kept[is_whole]]).best_first(), _SAME_PLACE)
    found = _without_parts(found)
    mixed = kept.boxes[is_mixed & is_whole]
    return Objects(found, (found.boxes[:, None] == mixed).all(axis=2).any(axis=1))


def _rivals(found: Instances) -> tuple[np.ndarray, np.ndarray]:
    """The better and the worse row of each pair that gives one place two words."""
    return overlapping_pairs(found, _SAME_PLACE, same_class=False)


def passing(found: Instances, thresholds: np.ndarray) -> Instances:
    """The objects that reach their thresholds, each under its best word."""
    found = found[found.confidence >= thresholds[found.classes]]
    return found[~np.isin(np.arange(len(found)), _rivals(found)[1])]


def sure_and_doubtful(objects: Objects, thresholds: np.ndarray) -> tuple[Instances, np.ndarray]:
    """Give the objects that a model may learn, and boxes that it must not learn as background."""
    levels = objects.found.confidence / thresholds[objects.found.classes]
    is_likely = levels >= _FAINT
    found, levels = objects.found[is_likely], levels[is_likely]
    is_sure = (levels >= _CLEAR) & ~objects.are_mixed[is_likely]
    better, worse = _rivals(found)
    is_close = (levels[worse] >= 1) & (found.confidence[worse] >= _RIVAL * found.confidence[better])
    is_sure[better[is_close]] = is_sure[worse] = False
    sure, others = found[is_sure], found.boxes[~is_sure]
    # Within a sure object, a model must learn that there is no second one.
    covered = box_ops.intersections(others[:, None], sure.boxes).sum(axis=1)
    return sure, others[covered < _EXPLAINED * box_ops.areas(others)]
