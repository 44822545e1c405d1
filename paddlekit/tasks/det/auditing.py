"""Finds objects that nobody labelled, boxes of the wrong class, and boxes that fit badly."""

import collections
from typing import NamedTuple

import numpy as np

from paddlekit.core import boxes as box_ops
from paddlekit.core.sample import Instances
from paddlekit.data.folder_data import FolderData
from paddlekit.inference.postprocessor import Postprocessor
from paddlekit.inference.result import Result
from paddlekit.tasks.auditing import GIVEN, LISTED, SUGGESTED, Auditor, Suspect
from paddlekit.tasks.det.matching import MATCH
from paddlekit.viz.detections import Mark, draw_marks
from paddlekit.viz.pages import IGNORED, PICTURE_SIDE, Swatch

_NEAR, _TIGHT = 0.25, 0.65  # IoUs: from which a box is on an object, and from which it fits
_LEAST_HITS = 10  # a class with fewer is measured against the hits of all classes
_FAINT = 0.5  # of a class's threshold: lower scores raise no doubt
_UNSEEN = 0.6  # the score of a label on which a model that misses nothing else sees nothing


class _Doubt(NamedTuple):
    """`evidence` is a class and the model's score for it, which the hits put on a common scale."""

    suspect: Suspect
    evidence: tuple[str, float] | None
    seen_box: np.ndarray | None


class ObjectAuditor(Auditor):
    legend = GIVEN, SUGGESTED, Swatch("other labels", IGNORED.bgr)

    def __init__(self, found: FolderData) -> None:
        super().__init__(found)
        self._hits: dict[str, list[float]] = collections.defaultdict(list)
        self._counts = collections.Counter[str]()
        self._doubts: list[_Doubt] = []
        self._seen: dict[Suspect, np.ndarray | None] = {}

    def judge(self, index: int, result: Result, postprocessor: Postprocessor) -> None:
        annotation = self.entries[index][1]
        if annotation.size != result.size and annotation.as_stored:
            annotation = annotation.as_stored
        known = set(result.names.tolist())
        truths = [o for o in annotation.objects if not o.crowd and o.name in known]
        regions = [o.box for o in annotation.objects if o.crowd or o.name not in known]
        strength = result.scores / postprocessor.own_thresholds()[result.class_ids].clip(0.01)
        is_used = (strength >= _FAINT) & np.isin(result.class_names, self.labels)
        result, strength = result[is_used], strength[is_used]
        names, scores, boxes = result.class_names, result.scores, result.boxes
        overlaps = box_ops.iou(boxes[:, None], np.reshape([o.box for o in truths], (-1, 4)))
        is_alike = names[:, None] == np.array([o.name for o in truths], object)
        own, is_free = _paired(overlaps * is_alike)

        def doubt(
            truth: int | None, guess: int | None, weight: float, why: str, by_rank: bool
        ) -> None:
            given = None if truth is None else truths[truth].name
            seen = None if guess is None else boxes[guess]
            box = tuple(
                round(float(n), 1) for n in (boxes[guess] if truth is None else truths[truth].box)
            )
            suspect = Suspect(
                index, given, None if guess is None else names[guess], weight, why, box
            )
            evidence = (str(names[guess]), float(scores[guess])) if by_rank else None
            self._doubts.append(_Doubt(suspect, evidence, seen))

        for truth, item in enumerate(truths):
            self._counts[item.name] += 1
            support = strength[own[truth]] if truth in own else 0
            is_rival = is_free & ~is_alike[:, truth] & (overlaps[:, truth] >= MATCH)
            is_loose = is_free & is_alike[:, truth] & (overlaps[:, truth] >= _NEAR)
            if is_rival.any() and (strength * is_rival).max() > support:
                rival = int((strength * is_rival).argmax())
                weight = np.tanh(2 * strength[rival]) * (1 - support / strength[rival] / 1.5)
                doubt(
                    truth,
                    rival,
                    weight,
                    f"labelled {item.name}, but looks like {names[rival]}",
                    False,
                )
                is_free &= ~is_rival
            elif truth in own or is_loose.any():
                guess = own.get(truth, int(is_loose.argmax()))
                is_free[guess], fit = False, overlaps[guess, truth]
                if truth in own:
                    self._hits[item.name].append(float(scores[guess]))
                if fit < _TIGHT:
                    weight = min(1, (_TIGHT - fit) / (_TIGHT - _NEAR) + LISTED)
                    doubt(truth, guess, weight, f"a loose box on {item.name} (IoU {fit:.2f})", True)
            elif not item.difficult:
                doubt(truth, None, _UNSEEN, f"labelled {item.name}, which is not seen", False)
        unlabelled = np.reshape([*regions, *annotation.ignored], (-1, 4))
        is_free &= box_ops.share_inside(boxes, unlabelled) < MATCH
        for guess in np.flatnonzero(is_free & (overlaps.max(axis=1, initial=0) < MATCH)).tolist():
            if is_free[guess]:
                # The model may put several boxes on one object.
                is_free &= box_ops.iou(boxes[guess], boxes) < MATCH
                weight = 1 - overlaps[guess].max(initial=0)
                doubt(None, guess, weight, f"shows {names[guess]}, which has no box", True)

    def suspects(self) -> list[Suspect]:
        """A guess is as credible as the share of the model's hits that scored lower."""
        hits = {name: np.sort(scores) for name, scores in self._hits.items()}
        every, self._seen = np.sort(np.concatenate([[], *hits.values()])), {}
        for suspect, evidence, seen_box in self._doubts:
            score = suspect.score
            if evidence:
                scale = own if len(own := hits.get(evidence[0], every)) >= _LEAST_HITS else every
                score *= np.sqrt(np.searchsorted(scale, evidence[1]) / (len(scale) + 1))
            elif suspect.suggested is None and suspect.given:
                # It says little of a class that the model seldom finds.
                score *= (len(hits.get(suspect.given, ())) / self._counts[suspect.given]) ** 4
            if score >= LISTED:
                self._seen[suspect._replace(score=float(score))] = seen_box
        return list(self._seen)

    def picture(self, suspect: Suspect) -> np.ndarray:
        image, annotation = self.entries[suspect.image_index]
        drawn = [(item.box, Mark(IGNORED.bgr)) for item in annotation.objects]
        if (seen := self._seen[suspect]) is not None:
            drawn.append(
                (seen, Mark(SUGGESTED.bgr, "" if suspect.given else str(suspect.suggested)))
            )
        if suspect.given:
            drawn.append((suspect.box, Mark(GIVEN.bgr, suspect.given)))
        boxes = Instances(np.reshape([box for box, _ in drawn], (-1, 4)), np.arange(len(drawn)))
        return draw_marks(image, boxes, [mark for _, mark in drawn], PICTURE_SIDE)


def _paired(overlaps: np.ndarray) -> tuple[dict[int, int], np.ndarray]:
    """The guess for each truth that has one, the best guesses first, and which guesses are left."""
    own, is_free, left = {}, np.ones(len(overlaps), bool), overlaps.copy()
    for guess in np.flatnonzero(overlaps.max(axis=1, initial=0) >= MATCH).tolist():
        if left[guess, truth := int(left[guess].argmax())] >= MATCH:
            own[truth], is_free[guess], left[:, truth] = guess, False, 0
    return own, is_free
