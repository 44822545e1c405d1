"""Finds objects that nobody labelled, boxes of the wrong class, and boxes that fit badly."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.data.labels.annotations import Object
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.result import Result
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.tasks.auditing import GIVEN, LISTED, SUGGESTED, Auditor, Suspect
from paddlekit.tasks.det.crop_probe import crop_features, second_opinions
from paddlekit.tasks.det.matching import MATCH
from paddlekit.tasks.review import Cause
from paddlekit.viz.detections import Mark, draw_marks
from paddlekit.viz.pages import IGNORED, PICTURE_SIDE, Swatch
from paddlekit.viz.predictions import displayable

_NEAR, _TIGHT = 0.25, 0.65  # IoUs: from which a box is on an object, and from which it fits
_LEAST_HITS = 10  # a class with fewer is measured against the hits of all classes
_FAINT = 0.5  # of a class's threshold: lower scores raise no doubt
_UNSEEN = 0.4  # the score of a label on which a model that misses nothing else sees nothing
_REASONS = {
    Cause.CONFUSED: "labelled {given}, but looks like {seen}",
    Cause.LOOSE: "a loose box on {given}",
    Cause.MISSED: "labelled {given}, which is not seen",
    Cause.FALSE: "shows {seen}, which has no box",
}


class _Guess(NamedTuple):
    name: str
    score: float
    box: np.ndarray


class _Doubt(NamedTuple):
    """A doubt about a label. Its cause is the model's in a report, so FALSE is a missing label."""

    cause: Cause
    weight: float
    truth: Object | None
    guess: _Guess | None


class ObjectAuditor(Auditor):
    legend = GIVEN, SUGGESTED, Swatch("other labels", IGNORED.bgr)

    def __init__(self, found: FolderData) -> None:
        super().__init__(found)
        self._hits: dict[str, list[float]] = collections.defaultdict(list)
        self._counts = collections.Counter[str]()
        self._doubts: list[tuple[int, _Doubt]] = []
        self._crops: list[tuple[int, Object, np.ndarray]] = []
        self._seen: dict[Suspect, _Guess | None] = {}

    def judge(self, index: int, result: Result, decoder: Decoder) -> None:
        annotation = self.entries[index][1]
        if annotation.size != result.size and annotation.as_stored:
            annotation = annotation.as_stored
        known, image = set(result.names.tolist()), displayable(result.image)
        truths = [o for o in annotation.objects if not o.crowd and o.name in known]
        regions = [o.box for o in annotation.objects if o.crowd or o.name not in known]
        self._counts.update(item.name for item in truths)
        self._crops += [(index, item, crop_features(image, item.box)) for item in truths]
        strength = result.scores / decoder.own_thresholds()[result.class_ids].clip(0.01)
        is_used = (strength >= _FAINT) & np.isin(result.class_names, self.labels)
        doubts = self._doubts_in(
            truths, result[is_used], strength[is_used], [*regions, *annotation.ignored]
        )
        self._doubts += [(index, doubt) for doubt in doubts]

    def _doubts_in(
        self,
        truths: list[Object],
        result: Result,
        strength: np.ndarray,
        unlabelled: Sequence[Sequence[float]],
    ) -> Iterator[_Doubt]:
        assert result.boxes is not None and result.scores is not None
        names, boxes = result.class_names, result.boxes
        guesses = list(map(_Guess, names.tolist(), result.scores.tolist(), boxes))
        overlaps = box_ops.iou(boxes[:, None], np.reshape([o.box for o in truths], (-1, 4)))
        is_alike = names[:, None] == np.array([o.name for o in truths], object)
        own, is_free = _paired(overlaps * is_alike)
        for row, item in enumerate(truths):
            support = strength[own[row]] if row in own else 0
            rivals = strength * (is_free & ~is_alike[:, row] & (overlaps[:, row] >= MATCH))
            is_loose = is_free & is_alike[:, row] & (overlaps[:, row] >= _NEAR)
            if (rival := rivals.max(initial=0)) > support:
                weight = np.tanh(2 * rival) * (1 - support / rival / 1.5)
                yield _Doubt(Cause.CONFUSED, weight, item, guesses[rivals.argmax()])
            elif row in own or is_loose.any():
                guess = own.get(row, int(is_loose.argmax()))
                is_free[guess], fit = False, overlaps[guess, row]
                self._hits[item.name] += [guesses[guess].score] if row in own else []
                if fit < _TIGHT:
                    weight = min(1, (_TIGHT - fit) / (_TIGHT - _NEAR) + LISTED)
                    yield _Doubt(Cause.LOOSE, weight, item, guesses[guess])
            elif not item.difficult:
                yield _Doubt(Cause.MISSED, _UNSEEN, item, None)
        nearest = overlaps.max(axis=1, initial=0)
        is_free &= box_ops.share_inside(boxes, np.reshape(unlabelled, (-1, 4))) < MATCH
        for guess in np.flatnonzero(is_free & (nearest < MATCH)).tolist():
            if is_free[guess]:
                is_free &= box_ops.iou(boxes[guess], boxes) < MATCH  # others on the same object
                yield _Doubt(Cause.FALSE, 1 - nearest[guess] ** 2, None, guesses[guess])

    def _second_opinions(self) -> Iterator[tuple[int, _Doubt]]:
        if not self._crops:
            return
        names, classes = np.unique([item.name for _, item, _ in self._crops], return_inverse=True)
        chosen, trust = second_opinions(np.stack([row for *_, row in self._crops]), classes)
        for row in np.flatnonzero((chosen != classes) & (trust > 0.5)):
            index, item, _ = self._crops[row]
            guess = _Guess(str(names[chosen[row]]), 1, np.array(item.box))
            yield index, _Doubt(Cause.CONFUSED, 2 * trust[row] - 1, item, guess)

    def suspects(self) -> list[Suspect]:
        """Give at most one for each label. A guess is as credible as the share of lower hits."""
        hits = {name: np.sort(scores) for name, scores in self._hits.items()}
        every = np.sort(np.concatenate([[], *hits.values()]))
        best: dict[object, tuple[Suspect, _Guess | None]] = {}
        for index, (cause, score, truth, guess) in [*self._doubts, *self._second_opinions()]:
            if guess and cause is not Cause.CONFUSED:
                scale = own if len(own := hits.get(guess.name, every)) >= _LEAST_HITS else every
                score *= 0.9 * np.searchsorted(scale, guess.score) / (len(scale) + 1)
            elif truth and not guess:  # it says little of a class that the model seldom finds
                score *= (len(hits.get(truth.name, ())) / self._counts[truth.name]) ** 4
            subject = truth or guess
            assert subject
            box = tuple(round(float(side), 1) for side in subject.box)
            given, seen = truth.name if truth else None, guess.name if guess else None
            reason = _REASONS[cause].format(given=given, seen=seen)
            if score > (best[index, box][0].score if (index, box) in best else LISTED):
                best[index, box] = Suspect(index, given, seen, float(score), reason, box), guess
        self._seen = dict(best.values())
        return list(self._seen)

    def picture(self, suspect: Suspect) -> np.ndarray:
        image, annotation = self.entries[suspect.image_index]
        drawn = [(item.box, Mark(IGNORED.bgr)) for item in annotation.objects]
        if seen := self._seen[suspect]:
            drawn.append((seen.box, Mark(SUGGESTED.bgr, "" if suspect.given else seen.name)))
        if suspect.given:
            drawn.append((suspect.box, Mark(GIVEN.bgr, suspect.given)))
        boxes = Instances(np.reshape([box for box, _ in drawn], (-1, 4)), np.arange(len(drawn)))
        return draw_marks(image, boxes, [mark for _, mark in drawn], PICTURE_SIDE)


def _paired(overlaps: np.ndarray) -> tuple[dict[int, int], np.ndarray]:
    """Map each truth to its guess, taking the best guesses first, and mark the guesses left."""
    own, is_free, left = {}, np.ones(len(overlaps), bool), overlaps.copy()
    for guess in np.flatnonzero(overlaps.max(axis=1, initial=0) >= MATCH).tolist():
        if left[guess, truth := int(left[guess].argmax())] >= MATCH:
            own[truth], is_free[guess], left[:, truth] = guess, False, 0
    return own, is_free
