"""The objects that a detector found, missed and made up."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.result import Result
from paddlekit.runtime.checks import counted
from paddlekit.tasks.det.causes import MATCH, Pair
from paddlekit.tasks.det.matching import Scene, box_of, faint_scores, hits_in, pairs_in, scenes_of
from paddlekit.tasks.det.pictures import Outcome, compared, with_close_ups
from paddlekit.tasks.det.resampling import ResampledPrecision
from paddlekit.tasks.review import (
    Cause,
    Column,
    Curves,
    Error,
    Mistake,
    Ranking,
    Review,
    Scorer,
    Tally,
    View,
)
from paddlekit.viz.pages import FALSE_ALARM, HIT, IGNORED, MISS

_MOST_REASONS = 3
_CLOSE_UPS_ON_A_PAGE, _FEWEST_CLOSE_UPS, _MOST_CLOSE_UPS = 30, 2, 8
_VOC_AP = (
    "PaddleX's VOC score of the class, in percent: the mean height of the curve for ap50 at 11 "
    "recalls."
)
_CAUSES = {
    Cause.FALSE: "no label of its class is there",
    Cause.CONFUSED: "the wrong class",
    Cause.PART: "a box on a part of an object",
    Cause.MERGED: "one box over several objects",
    Cause.LOOSE: "a box that fits badly",
    Cause.DOUBLE: "a second box on an object",
    Cause.FAINT: "a score under the threshold",
    Cause.MISSED: "not seen at all",
}
_STRICT = "It is a mean over IoUs from 0.5 to 0.95, so it needs tight {}. 0.5 is a good score."


def _summed_up(reasons: list[str]) -> str:
    first, count = reasons[0], len(reasons)
    if count == 1:
        return first
    return (
        f"{first} ({count} times)"
        if len(set(reasons)) == 1
        else f"{first}, and {count - 1} like it"
    )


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
        "ap50": "The class's AP at an IoU of 0.5: the area under its curve of precision for ap50.",
        "ap": "The same as a mean over IoUs from 0.5 to 0.95, so it needs tight boxes too.",
        "segm_ap": "That mean for its masks.",
    }

    @functools.cached_property
    def _scenes(self) -> list[Scene]:
        return scenes_of(self.details)

    def _is_meant(self, scene: Scene) -> np.ndarray:
        return (scene.scores >= np.array(self.thresholds)[scene.classes]) & scene.is_first_class

    @functools.cached_property
    def _pairs(self) -> list[list[Pair]]:
        return [pairs_in(scene, self._is_meant(scene)) for scene in self._scenes]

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
                is_two_errors = pair.cause is not None and row == column
                for cell in (
                    [(row, nothing), (nothing, column)] if is_two_errors else [(row, column)]
                ):
                    matrix[cell] += 1
        return matrix

    def _why(self, scene: Scene, pair: Pair, faint: float) -> str:
        truth = "" if pair.truth is None else self.labels[scene.true_classes[pair.truth]]
        if pair.guess is None:
            if pair.cause is Cause.MERGED:
                return f"{truth} shares one box with another"
            return f"{truth} scored only {faint:.2f}" if faint else f"{truth} not seen"
        guess, fit = self.labels[scene.classes[pair.guess]], f"(IoU {pair.iou:.2f})"
        if not pair.under:
            return f"{guess} where none is labelled"
        under = self.labels[scene.true_classes[pair.under[0]]]
        return {
            Cause.CONFUSED: f"{under} {'' if truth else 'also '}taken for {guess}",
            Cause.LOOSE: f"a loose box on {under} {fit}",
            Cause.PART: f"a box on a part of {under}",
            Cause.MERGED: f"one box over {len(pair.under)} labels of {under}",
            Cause.DOUBLE: f"{guess} as a second box on {under}",
            Cause.FALSE: f"{guess} beside a labelled one {fit}",
        }[pair.cause or Cause.FALSE]

    def _errors_of(self, index: int) -> list[Error]:
        scene, errors = self._scenes[index], []
        pairs = [pair for pair in self._pairs[index] if pair.cause]
        rows = [pair.truth or 0 for pair in pairs if pair.cause is Cause.FAINT]
        faint = iter(faint_scores(scene, self._is_meant(scene), rows).tolist() if rows else ())
        for pair in pairs:
            assert pair.cause
            why = self._why(scene, pair, next(faint) if pair.cause is Cause.FAINT else 0)
            shape = (
                scene.truths[pair.truth or 0] if pair.guess is None else scene.guesses[pair.guess]
            )
            under = int(scene.true_classes[pair.under[0]]) if pair.under else None
            classes = self._classes(index, pair)
            errors.append(
                Error(pair.cause, *classes, shape.get("score"), why, box_of(shape), under)
            )
        return errors

    @functools.cached_property
    def _errors(self) -> list[list[Error]]:
        return list(map(self._errors_of, range(len(self._scenes))))

    def errors_in(self, index: int) -> list[Error]:
        return self._errors[index]

    def tables(self) -> dict[str, list[list[object]]]:
        errors = [error for own in self._errors for error in own]
        false = collections.Counter(e.cause for e in errors if e.predicted is not None)
        missed = collections.Counter(e.cause for e in errors if e.truth is not None)
        rows: list[list[object]] = [
            [_CAUSES[cause], false[cause], missed[cause]]
            for cause, _ in (false + missed).most_common()
        ]
        return {"Causes": [["cause", "false alarms", "misses"], *rows]} if rows else {}

    def mistake_in(self, index: int) -> Mistake | None:
        if not (errors := self.errors_in(index)):
            return None
        missed = sum(error.truth is not None for error in errors)
        false = sum(error.predicted is not None for error in errors)
        alike = collections.defaultdict(list)
        for error in errors:
            label = error.under if error.truth is None else error.truth
            alike[error.cause, label, error.predicted].append(error.why)
        said = [_summed_up(own) for own in sorted(alike.values(), key=len, reverse=True)]
        words = "; ".join(said[:_MOST_REASONS]) + ("; and more" if said[_MOST_REASONS:] else "")
        return Mistake(missed + false, index, f"{missed} missed, {false} false: {words}")

    def finding(self, right: int, total: int, false: int) -> str:
        is_named = len(self.labels) == 1 and self.labels[0] != "object"
        what = counted(total, f"{self.labels[0]} object" if is_named else "object")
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
        rows = []
        for scene in self._scenes:
            found, false = hits_in(scene, scene.is_first_class)
            for is_hit, own in ((True, [pair.guess for pair in found]), (False, false)):
                rows += [(scene.classes[row], scene.scores[row], is_hit) for row in own]
        classes, scores, hits = np.array(rows, float).reshape(-1, 3).T
        return {
            name: Ranking(scores[classes == n], hits[classes == n] > 0, int(support))
            for n, (name, support) in enumerate(zip(self.labels, self.by_class()[1], strict=True))
        }

    @functools.cached_property
    def _curves(self) -> dict[str, np.ndarray]:
        """Each column's precision as [classes, RECALLS], by the rules of the metric itself."""
        once, curves = np.ones(len(self._scenes), int), {}
        for name, field in reversed(self._fields().items()):
            by_iou = self._precision(field).curves(once)
            if name == "ap":
                curves["ap50"] = by_iou[:, 0]
            if name != "ap" or not self._is_voc:
                curves[name] = by_iou.mean(axis=1)
        return curves

    @property
    def _is_voc(self) -> bool:
        """Whether `ap` holds PaddleX's VOC scores, which alone are in percent."""
        return bool(max(self.details.get("ap", [0])) > 1)

    def precision_curves(self) -> dict[str, Curves]:
        return {
            column: {n: own for n, own in zip(self.labels, rows, strict=True) if own[0] >= 0}
            for column, rows in self._curves.items()
        }

    def class_scores(self) -> dict[str, Column]:
        columns = {
            name: Column(curves.mean(axis=1), self.meanings[name])
            for name, curves in self._curves.items()
        }
        if self._is_voc:
            columns["ap"] = Column(np.array(self.details["ap"]), _VOC_AP)
        return columns

    def _outcome(self, index: int) -> Outcome:
        image = self.details["gt"]["images"][index]
        shape = (image["height"], image["width"]) if "width" in image else None
        pairs, errors = self._pairs[index], self._errors[index]
        return Outcome(self._scenes[index], pairs, errors, self.labels, shape)

    def pictures(
        self, index: int, dataset: Dataset, predict: Callable[[], Result]
    ) -> dict[str, np.ndarray]:
        """Where few images have mistakes, as with large photos, each gets more close-ups."""
        share = _CLOSE_UPS_ON_A_PAGE // max(1, sum(map(bool, self._errors)))
        most = min(max(share, _FEWEST_CLOSE_UPS), _MOST_CLOSE_UPS)
        return with_close_ups(dataset.image(index), self._outcome(index), most)

    @classmethod
    def side_by_side(cls, views: Mapping[str, View]) -> dict[str, np.ndarray]:
        outcomes = {}
        for title, (review, index, *_) in views.items():
            assert isinstance(review, ObjectReview)
            outcomes[title] = review._outcome(index)
        first = next(iter(views.values()))
        return compared(first.dataset.image(first.image_index), outcomes)

    def _fields(self) -> dict[str, str]:
        """Map each column of AP to the shapes that it scores, the task's main one first."""
        return {**({"segm_ap": "segmentation"} if "mask" in self.details else {}), "ap": "bbox"}

    def _precision(self, field: str) -> ResampledPrecision:
        return ResampledPrecision(self._scenes, len(self.labels), field)

    def scorers(self) -> dict[str, Callable[[], Scorer]]:
        metrics = {"ap": "bbox_mmap", "segm_ap": "segm_mmap"}
        strict: dict[str, Callable[[], Scorer]] = {
            metrics[column]: functools.partial(self._precision, field)
            for column, field in self._fields().items()
        }
        return {**strict, "bbox_map": lambda: self._precision("bbox").at_half_overlap}
