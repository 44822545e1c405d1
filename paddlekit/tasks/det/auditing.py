"""Finds objects that nobody labelled, boxes of the wrong class, and boxes that fit badly.

A model that disagrees with a label is often the one that is wrong. So each doubt is measured
against how the model behaves on the labels with which it agrees.
"""

import collections
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paddlekit.data.labels.annotations import Annotation, Object
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.result import Result
from paddlekit.io.imaging.images import own_path
from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.auditing import GIVEN, LIKELY, LISTED, SUGGESTED, Auditor, Suspect
from paddlekit.tasks.det.causes import MATCH, ON, Pair
from paddlekit.tasks.det.crop_probe import crop_features, second_opinions
from paddlekit.tasks.det.matching import Record, Scene, box_of, box_overlaps, pairs_in
from paddlekit.tasks.det.pictures import as_instances
from paddlekit.tasks.det.result import objects_of
from paddlekit.tasks.review import Cause
from paddlekit.viz import zoom
from paddlekit.viz.detections import Mark
from paddlekit.viz.pages import HIT, PICTURE_SIDE
from paddlekit.viz.predictions import displayable

_OTHERS = HIT._replace(name="other labels")
_TIGHT = 0.65  # the IoU from which a box fits
_LEAST_HITS = 10  # a class with fewer is measured against the hits of all classes
_FAINT = 0.5  # of a class's threshold: lower scores raise no doubt
_UNSEEN = 0.4  # the score of a label on which a model that misses nothing else sees nothing
_SELDOM = 0.1  # of a class's labels: a doubt that is raised more often is a habit of the model's
_CLOSE_CALL = 0.2  # of its score: a model that has learned a wrong label gives it a lead under this
_WRONG_LABELS = 0.07  # the share of wrong labels that is assumed in weighing a second opinion
_FITS = Cause.LOOSE, Cause.PART, Cause.MERGED
_REASONS = {
    Cause.CONFUSED: "labelled {given}, but looks like {seen}",
    Cause.LOOSE: "a loose box on {given}",
    Cause.PART: "labelled {given}, of which the model sees only a part",
    Cause.MERGED: "labelled {given}, which the model sees as one with its neighbour",
    Cause.MISSED: "labelled {given}, which is not seen",
    Cause.FALSE: "shows {seen}, which has no box",
}


class _Doubt(NamedTuple):
    """A doubt about a label. Its cause is the model's in a report, so FALSE is a missing label.

    `measure` is the guess's lead over the label's class, or for another cause its IoU.
    """

    image_index: int
    cause: Cause
    truth: Record | None
    guess: Record | None
    measure: float = 0


class _Hit(NamedTuple):
    score: float
    lead: float  # over any other class on that object


class ObjectAuditor(Auditor):
    legend, has_label_files = (GIVEN, SUGGESTED, _OTHERS), True

    def __init__(self, found: FolderData) -> None:
        super().__init__(found)
        self._hits: dict[str, list[_Hit]] = collections.defaultdict(list)
        self._counts, self._misfits = collections.Counter[str](), collections.Counter[str]()
        self._doubts: list[_Doubt] = []
        self._crops: list[tuple[int, Record, np.ndarray]] = []
        self._labelled: dict[int, tuple[tuple[int, int], list[Record]]] = {}
        self._subjects: dict[Suspect, _Doubt] = {}

    def shapes_of(self, annotation: Annotation, image: str) -> list[tuple[Object, Record]]:
        """Return each object with any more of its shape than its box, in the form of COCO."""
        return [(item, {}) for item in annotation.objects]

    def judge(self, index: int, result: Result, decoder: Decoder) -> None:
        source, annotation = self.entries[index]
        if annotation.size != result.size and annotation.as_stored:
            annotation = annotation.as_stored
        known, image = set(result.names.tolist()), displayable(result.image)
        labelled: list[Record] = [
            {
                **_record(item.name, item.box),
                **shape,
                "iscrowd": item.crowd,
                "difficult": item.difficult,
            }
            for item, shape in self.shapes_of(annotation, str(own_path(source)))
        ]
        self._labelled[index] = result.size, labelled
        truths = [r for r in labelled if not r["iscrowd"] and r["name"] in known]
        regions = [box_of(r) for r in labelled if r["iscrowd"] or r["name"] not in known]
        self._counts.update(record["name"] for record in truths)
        self._crops += [(index, record, crop_features(image, box_of(record))) for record in truths]
        least = decoder.own_thresholds().clip(0.01)
        is_used = result.scores >= _FAINT * least[result.class_ids]
        is_used &= np.isin(result.class_names, self.labels)
        scene = self._scene(truths, _guesses_in(result[is_used], least))
        pairs = pairs_in(scene, np.ones(len(scene.guesses), bool))
        self._doubts += self._about_labels(index, scene, pairs, result)
        self._doubts += _unlabelled(index, scene, pairs, [*regions, *annotation.ignored])

    def _scene(self, truths: list[Record], guesses: list[Record]) -> Scene:
        ids = {name: number for number, name in enumerate(self.labels)}
        true, found = (np.array([ids[r["name"]] for r in side], int) for side in (truths, guesses))
        scores, every = np.array([r["score"] for r in guesses]), np.ones(len(truths), bool)
        return Scene(truths, guesses, true, found, scores, ~every, every)

    def _about_labels(
        self, index: int, scene: Scene, pairs: Sequence[Pair], result: Result
    ) -> Iterator[_Doubt]:
        rivals: dict[int, int] = {}
        for cause, _, guess, under, _ in pairs:
            if cause is Cause.CONFUSED and guess is not None:
                rivals[under[0]] = min(guess, rivals.get(under[0], guess))
        pieces = collections.Counter(pair.under[0] for pair in pairs if pair.cause is Cause.PART)
        for cause, row, guess, _, iou in pairs:
            if row is None:
                continue
            truth, seen = scene.truths[row], None if guess is None else scene.guesses[guess]
            support = seen["score"] if seen and not cause else _faint_score(scene, row, result)
            lead = support - (scene.scores[rivals[row]] if row in rivals else 0)
            if lead < _CLOSE_CALL * support:
                yield _Doubt(index, Cause.CONFUSED, truth, scene.guesses[rivals[row]], -lead)
            elif cause is None:
                self._hits[truth["name"]].append(_Hit(support, lead))
                if iou < _TIGHT:
                    yield _Doubt(index, Cause.LOOSE, truth, seen, iou)
            elif cause in _FITS and seen:
                self._misfits[truth["name"]] += 1
                if pieces[row] < 2 and not support:  # else the model does see all that is labelled
                    yield _Doubt(index, cause, truth, seen, iou)
            elif cause is Cause.MISSED and not support and not truth["difficult"]:
                yield _Doubt(index, cause, truth, None)

    def _second_opinions(self) -> Iterator[tuple[_Doubt, float]]:
        if not self._crops:
            return
        names, classes = np.unique([r["name"] for _, r, _ in self._crops], return_inverse=True)
        chosen, trust = second_opinions(np.stack([row for *_, row in self._crops]), classes)
        for row in np.flatnonzero((chosen != classes) & (trust > 0.5)):
            index, truth, _ = self._crops[row]
            guess = {**truth, "name": str(names[chosen[row]])}
            score = _WRONG_LABELS / (_WRONG_LABELS + 1 - trust[row])
            yield _Doubt(index, Cause.CONFUSED, truth, guess), score

    @functools.cached_property
    def _sorted_hits(self) -> dict[str | None, np.ndarray]:
        """Each class's scores and leads as sorted rows. None has those of all classes."""
        groups = [(None, [hit for own in self._hits.values() for hit in own]), *self._hits.items()]
        return {
            name: np.sort(np.reshape(hits, (-1, 2)).T)
            for name, hits in groups
            if name is None or len(hits) >= _LEAST_HITS
        }

    def _outdone(self, name: str, field: str, value: float) -> float:
        """Return the share of a class's hits in which that field of _Hit is lower."""
        values = self._sorted_hits.get(name, self._sorted_hits[None])[_Hit._fields.index(field)]
        return float(np.searchsorted(values, value, "right") / (len(values) + 1))

    @functools.cached_property
    def _raised(self) -> collections.Counter[tuple[Cause, str]]:
        return collections.Counter((d.cause, d.guess["name"]) for d in self._doubts if d.guess)

    def _score(self, doubt: _Doubt) -> float:
        """The more often the model raises a kind of doubt, the surer of itself it has to be."""
        _, cause, truth, guess, measure = doubt
        name = (guess or truth or {})["name"]
        labels = max(_LEAST_HITS, self._counts[name])
        if guess is None:  # it says little of a class that the model seldom finds
            return _UNSEEN * (len(self._hits[name]) / self._counts[name]) ** 4
        field, value = ("lead", measure) if cause is Cause.CONFUSED else ("score", guess["score"])
        rank = self._outdone(name, field, value)
        habit = max(_SELDOM, (self._raised[cause, name] - 1) / labels / _SELDOM)
        sure = rank * (1 + habit) / (rank + habit)
        if cause is Cause.CONFUSED:
            return max(sure, LISTED * (1 + guess["score"]) if guess["passes"] else 0)
        if cause is Cause.FALSE:
            return 0.9 * sure * (1 - measure**2)
        gap = min(1, (_TIGHT - measure) / (_TIGHT - ON) + LISTED)
        score = 0.9 * sure * gap / (1 + self._misfits[name] / labels / _SELDOM / 2)
        return score * (LIKELY if cause is Cause.MERGED else 1)

    def suspects(self) -> list[Suspect]:
        """Give at most one for each label. Two opinions that agree count for more than either."""
        best: dict[object, tuple[Suspect, _Doubt]] = {}
        scored = [(doubt, self._score(doubt)) for doubt in self._doubts]
        for doubt, score in [*scored, *self._second_opinions()]:
            index, cause, truth, guess, _ = doubt
            box = tuple(round(side, 1) for side in box_of(truth or guess or {}))
            given, seen = (record["name"] if record else None for record in (truth, guess))
            reason, earlier = _REASONS[cause].format(given=given, seen=seen), best.get((index, box))
            if earlier and cause is Cause.CONFUSED and earlier[0].reason == reason:
                score, doubt = 1 - (1 - score) * (1 - earlier[0].score), earlier[1]
            if not earlier or score > earlier[0].score:
                best[index, box] = Suspect(index, given, seen, float(score), reason, box), doubt
        self._subjects = {suspect: d for suspect, d in best.values() if suspect.score > LISTED}
        return list(self._subjects)

    def label_file(self, index: int) -> Path | None:
        image, annotation = self.entries[index]
        return None if annotation.source == own_path(image) else annotation.source

    def picture(self, suspect: Suspect) -> np.ndarray:
        _, _, truth, guess, _ = self._subjects[suspect]
        size, labelled = self._labelled[suspect.image_index]
        drawn = [(record, Mark(_OTHERS.bgr)) for record in labelled if record is not truth]
        if guess:
            drawn.append(
                (guess, Mark(SUGGESTED.bgr, "" if truth else guess["name"], "the model's"))
            )
        if truth:
            drawn.append((truth, Mark(GIVEN.bgr, truth["name"], "the label")))
        window = zoom.window_for(zoom.around([box_of(r) for r in (truth, guess) if r]), size)
        image = displayable(self.entries[suspect.image_index][0], size[::-1])
        objects = as_instances([record for record, _ in drawn])
        return zoom.close_up(image, window, objects, [mark for _, mark in drawn], PICTURE_SIDE)


def _record(name: str, box: Sequence[float]) -> Record:
    return {"name": name, "bbox": [box[0], box[1], box[2] - box[0], box[3] - box[1]]}


def _guesses_in(result: Result, thresholds: np.ndarray) -> list[Record]:
    """Return a result's objects in the form of COCO, the best first."""
    found, names = objects_of(result).best_first(), result.names.tolist()
    rows = zip(found.classes.tolist(), found.boxes.tolist(), found.confidence.tolist(), strict=True)
    records = [
        {**_record(names[number], box), "score": score, "passes": score >= thresholds[number]}
        for number, box, score in rows
    ]
    for row, record in enumerate(records):
        if found.corners is not None:
            record["corners"] = found.corners[row]
        if found.masks is not None:
            record["segmentation"] = found.masks[row].runs(result.size).to_coco()
    return list(records)


def _faint_score(scene: Scene, row: int, result: Result) -> float:
    """Return the best score, however low, of a label's class in a box that fits that label best."""
    assert result.boxes is not None and result.scores is not None
    truth = scene.truths[row]
    is_on_it = box_ops.iou(result.boxes, np.array(box_of(truth))) >= MATCH
    near = np.flatnonzero(is_on_it & (result.class_names == truth["name"]))
    if not len(near):
        return 0
    labels = box_ops.from_xywh([record["bbox"] for record in scene.truths])
    is_own = box_ops.iou(result.boxes[near, None], labels).argmax(axis=1) == row
    return float(result.scores[near[is_own]].max(initial=0))


def _unlabelled(
    index: int, scene: Scene, pairs: Sequence[Pair], regions: Sequence[Sequence[float]]
) -> Iterator[_Doubt]:
    """Yield the guesses on no label. A part of a label, or a box over several, lacks none."""
    rows = sorted(p.guess for p in pairs if p.cause is Cause.FALSE and p.guess is not None)
    guesses = scene.with_guesses(rows).guesses
    boxes = box_ops.from_xywh([record["bbox"] for record in guesses])
    nearest = box_overlaps(guesses, scene.truths)[0].max(axis=1, initial=0)
    is_free = box_ops.share_inside(boxes, np.reshape(regions, (-1, 4))) < MATCH
    for row, guess in enumerate(guesses):
        if is_free[row]:
            is_free &= box_ops.iou(boxes[row], boxes) < MATCH  # others on the same object
            yield _Doubt(index, Cause.FALSE, None, guess, float(nearest[row]))
