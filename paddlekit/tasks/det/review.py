"""The objects that a detector found, missed and made up."""

import collections
import functools
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.result import Result
from paddlekit.runtime.checks import counted
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.matching import (
    MATCH,
    Pair,
    Record,
    Scene,
    corners_in,
    is_rotated,
    pairs_in,
    scenes_of,
)
from paddlekit.tasks.det.resampling import ResampledPrecision
from paddlekit.tasks.review import Cause, Error, Mistake, Ranking, Review, Scorer, Tally
from paddlekit.viz.detections import Mark, draw_marks
from paddlekit.viz.pages import FALSE_ALARM, HIT, IGNORED, MISS, PICTURE_SIDE

_MOST_REASONS = 3
_STRICT = "It is a mean over IoUs from 0.5 to 0.95, so it needs tight {}. 0.5 is a good score."


class ObjectReview(Review):
    unit, outcome = "objects", "found"
    legend = HIT, MISS, FALSE_ALARM, IGNORED
    meanings: ClassVar = {
        "bbox_mmap": "COCO's average precision (AP) of boxes, from 0 to 1. "
        + _STRICT.format("boxes"),
        "bbox_ap50": "The AP of boxes at an IoU of 0.5: whether objects are found at all.",
        "bbox_map": "PaddleX's VOC score: nearly bbox_ap50, which it gives in percent for boxes.",
        "segm_mmap": "COCO's AP of masks, from 0 to 1. " + _STRICT.format("outlines"),
        "segm_ap50": "The AP of masks at an IoU of 0.5.",
        "segm_map": "PaddleX's name for segm_ap50.",
        "ap": "The class's AP of boxes: the area under its curve of precision and recall.",
        "segm_ap": "The same for its masks.",
    }

    @functools.cached_property
    def _scenes(self) -> list[Scene]:
        return scenes_of(self.details)

    @functools.cached_property
    def _pairs(self) -> list[list[Pair]]:
        least = np.array(self.thresholds)
        return [
            pairs_in(scene, (scene.scores >= least[scene.classes]) & scene.is_first_class)
            for scene in self._scenes
        ]

    def _classes(self, index: int, pair: Pair) -> tuple[int | None, int | None]:
        scene = self._scenes[index]
        return (
            None if pair.truth is None else int(scene.true_classes[pair.truth]),
            None if pair.guess is None else int(scene.classes[pair.guess]),
        )

    def count(self) -> Tally:
        rows = []
        for index, pairs in enumerate(self._pairs):
            counts: dict[int, np.ndarray] = collections.defaultdict(lambda: np.zeros(3, int))
            for pair in pairs:
                truth, guess = self._classes(index, pair)
                if truth is not None:
                    counts[truth] += (pair.cause is None, 1, 0)
                if guess is not None:
                    counts[guess] += (0, 0, 1)
            rows += [(index, number, *own) for number, own in counts.items()]
        return Tally.of(rows)

    def confusion(self) -> np.ndarray:
        nothing = len(self.labels)
        matrix = np.zeros((nothing + 1, nothing + 1), np.int64)
        for index, pairs in enumerate(self._pairs):
            for pair in pairs:
                row, column = (nothing if n is None else n for n in self._classes(index, pair))
                is_two_errors = pair.cause is Cause.LOOSE
                for cell in (
                    [(row, nothing), (nothing, column)] if is_two_errors else [(row, column)]
                ):
                    matrix[cell] += 1
        return matrix

    def _why(self, index: int, pair: Pair, overlaps: np.ndarray) -> str:
        scene = self._scenes[index]
        truth, guess = (n is not None and self.labels[n] for n in self._classes(index, pair))
        if pair.cause is Cause.CONFUSED:
            return f"{truth} taken for {guess}"
        if pair.cause is Cause.LOOSE:
            return f"a loose box on {truth} (IoU {overlaps[pair.guess, pair.truth]:.2f})"
        if pair.cause is Cause.DOUBLE:
            under = scene.true_classes[(overlaps[pair.guess] * scene.is_required).argmax()]
            return f"{guess} as a second box on {self.labels[under]}"
        if pair.cause is Cause.FALSE:
            return f"{guess} where none is labelled"
        used = [other.guess for other in self._pairs[index] if other.guess is not None]
        is_on_it = overlaps[:, pair.truth] >= MATCH
        is_on_it[used] = False
        faint = scene.scores[is_on_it & (scene.classes == scene.true_classes[pair.truth])]
        return f"{truth} scored only {faint[0]:.2f}" if len(faint) else f"{truth} not seen"

    def errors_in(self, index: int) -> list[Error]:
        scene, errors = self._scenes[index], []
        overlaps = scene.overlaps()
        for pair in self._pairs[index]:
            if pair.cause is not None:
                record = (
                    scene.truths[pair.truth or 0]
                    if pair.guess is None
                    else scene.guesses[pair.guess]
                )
                why, (truth, guess) = self._why(index, pair, overlaps), self._classes(index, pair)
                errors.append(
                    Error(pair.cause, truth, guess, record.get("score"), why, _box(record))
                )
        return errors

    def mistake_in(self, index: int) -> Mistake | None:
        if not (errors := self.errors_in(index)):
            return None
        missed = sum(error.truth is not None for error in errors)
        false = sum(error.predicted is not None for error in errors)
        reasons = collections.Counter(error.why for error in errors).most_common()
        said = [why if times == 1 else f"{why} ({times} times)" for why, times in reasons]
        words = "; ".join(said[:_MOST_REASONS]) + ("; and more" if said[_MOST_REASONS:] else "")
        return Mistake(missed + false, index, f"{missed} missed, {false} false: {words}")

    def finding(self, right: int, total: int, false: int) -> str:
        what = counted(total, f"{self.labels[0]} object" if len(self.labels) == 1 else "object")
        return f"Found {right:,} of {what}, with {counted(false, 'false alarm')}."

    def rule(self) -> str:
        assert self.thresholds
        low, high = min(self.thresholds), max(self.thresholds)
        level = f"{low:g}" if low == high else f"its class's threshold ({low:g} to {high:g})"
        return (
            f"A box counts if its score reaches {level}. It is a hit if it has the right class and "
            f"an IoU of {MATCH}: it and the true box share half of the area that they cover."
        )

    def rankings(self) -> dict[str, Ranking]:
        rows = [
            (scene.classes[pair.guess], scene.scores[pair.guess], pair.cause is None)
            for scene in self._scenes
            for pair in pairs_in(scene, np.ones(len(scene.guesses), bool))
            if pair.guess is not None
        ]
        classes, scores, hits = np.reshape(rows, (-1, 3)).T
        return {
            name: Ranking(scores[classes == n], hits[classes == n] > 0, int(support))
            for n, (name, support) in enumerate(zip(self.labels, self.by_class()[1], strict=True))
        }

    def pictures(
        self, index: int, dataset: Dataset, predict: Callable[[], Result]
    ) -> dict[str, np.ndarray]:
        """Draw the hits and errors. Hits get no caption, which leaves room for the errors'."""
        scene = self._scenes[index]
        optional = {tuple(r["bbox"]): r for r in np.array(scene.truths)[~scene.is_required]}
        drawn = [(record, Mark(IGNORED.bgr)) for record in optional.values()]
        for pair in sorted(self._pairs[index], key=lambda pair: pair.cause is not None):
            truth, guess = self._classes(index, pair)
            if pair.cause and pair.truth is not None and truth is not None:
                name = "" if pair.cause is Cause.CONFUSED else self.labels[truth]
                drawn.append((scene.truths[pair.truth], Mark(MISS.bgr, name, f"class {truth}")))
            if pair.guess is not None and guess is not None:
                record, mark = scene.guesses[pair.guess], Mark(HIT.bgr)
                if pair.cause:
                    score = f" {record['score']:.2f}"
                    mark = Mark(FALSE_ALARM.bgr, self.labels[guess], f"class {guess}", score)
                drawn.append((record, mark))
        objects = _as_instances([record for record, _ in drawn], "mask" in self.details)
        marks = [mark for _, mark in drawn]
        return {"": draw_marks(dataset.image(index), objects, marks, PICTURE_SIDE)}

    def scorers(self) -> dict[str, Callable[[], Scorer]]:
        fields = {"segm_mmap": "segmentation"} if "mask" in self.details else {}
        return {
            name: functools.partial(ResampledPrecision, self._scenes, len(self.labels), field)
            for name, field in {**fields, "bbox_mmap": "bbox"}.items()
        }


def _box(record: Record) -> list[float]:
    return box_ops.from_xywh(record["bbox"])[0].tolist()


def _as_instances(records: list[Record], with_masks: bool) -> Instances:
    masks = (Mask(RLE.of_coco(record["segmentation"])) for record in records)
    boxes = box_ops.from_xywh([record["bbox"] for record in records])
    corners = corners_in(records) if is_rotated(records) else None
    shapes = mask_array(masks) if with_masks else None
    return Instances(boxes, np.arange(len(records)), shapes, corners=corners)
