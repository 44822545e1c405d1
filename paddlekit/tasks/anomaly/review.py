"""Which defects were found, and which good images raised an alarm."""

import collections
import functools
from collections.abc import Callable
from typing import ClassVar

import cv2
import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.result import Result
from paddlekit.runtime.checks import counted, first_few
from paddlekit.structures.sample import Instances
from paddlekit.tasks.anomaly.datasets import AnomalyDataset
from paddlekit.tasks.anomaly.metrics import auroc
from paddlekit.tasks.anomaly.result import AnomalyResult, against_limit
from paddlekit.tasks.intervals import share_interval
from paddlekit.tasks.review import Cause, Error, Mistake, Ranking, Review, Scorer, Tally
from paddlekit.viz import zoom
from paddlekit.viz.detections import Mark, draw_marks
from paddlekit.viz.pages import FALSE_ALARM, MISS, PICTURE_SIDE


def _boxes_of(mask: np.ndarray | None, size: tuple[int, int]) -> np.ndarray:
    """The boxes of a mask's defects in an image of that size, the largest first."""
    if mask is None:
        return np.zeros((0, 4), np.float32)
    facts = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:]
    facts = facts[np.argsort(-facts[:, cv2.CC_STAT_AREA])]
    boxes = np.hstack([facts[:, :2], facts[:, :2] + facts[:, 2:4]])
    return (boxes * np.tile(np.divide(size, mask.shape[::-1]), 2)).astype(np.float32)


class AnomalyReview(Review):
    unit, gives_one_class, class_metric = "images", True, "recall"
    meanings: ClassVar = {
        "image_auroc": "The chance that a defective image scores above a good one. 0.5 is a guess.",
        "pixel_auroc": "The same for the pixels in and outside the defects' masks.",
        "recall": "The share of the defective images that are found at the threshold.",
        "false_alarms": "The share of the good images that are taken for defective.",
        "balanced_accuracy": "The share that is right, as a mean of the good and the defective.",
    }

    @functools.cached_property
    def _truth(self) -> np.ndarray:
        return np.array([name is not None for name in self.details["defects"]])

    @functools.cached_property
    def _scores(self) -> np.ndarray:
        return np.array(self.details["scores"])

    @functools.cached_property
    def _is_flagged(self) -> np.ndarray:
        return self._scores > self.details["score_threshold"]

    def count(self) -> Tally:
        return Tally.of_marks(*(np.c_[~own, own] for own in (self._truth, self._is_flagged)))

    def errors_in(self, index: int) -> list[Error]:
        score, defect = float(self._scores[index]), self.details["defects"][index]
        if self._truth[index] == self._is_flagged[index]:
            return []
        words = against_limit(score, self.details["score_threshold"])
        if defect is None:
            return [Error(Cause.FALSE, 0, 1, score, f"good, but rejected: {words}")]
        return [Error(Cause.MISSED, 1, 0, score, f"missed {defect}: {words}")]

    def mistake_in(self, index: int) -> Mistake | None:
        gap = abs(float(self._scores[index]) - self.details["score_threshold"])
        return next((Mistake(gap, index, error.why) for error in self.errors_in(index)), None)

    @functools.cached_property
    def _kinds(self) -> list[tuple[str, int, int]]:
        """Each kind of defect with the numbers found and in all, the worst recall first."""
        names = np.array(self.details["defects"], object)
        found = collections.Counter(names[self._truth & self._is_flagged].tolist())
        totals = collections.Counter(names[self._truth].tolist())
        rows = [(name, found[name], total) for name, total in totals.items()]
        return sorted(rows, key=lambda row: (row[1] / row[2], row[0]))

    def _counts(self, is_flagged: np.ndarray, is_fair: bool) -> list[str]:
        """A sentence on the defective images and one on the good. Only fair counts get a range."""
        sentences = []
        for own, words, noun in (
            (self._truth, "Found {:,} of {}", "defective image"),
            (~self._truth, "Raised a false alarm on {:,} of {}", "good image"),
        ):
            if len(flagged := is_flagged[own]):
                low, high = self.interval(is_flagged & own, own)
                said = words.format(flagged.sum(), counted(len(flagged), noun))
                expected = f"; on others like them, expect {low:.0%} to {high:.0%}"
                sentences.append(f"{said} ({flagged.mean():.0%}){expected if is_fair else ''}.")
        return sentences

    def findings(self) -> list[str]:
        as_if_new = self.details.get("rejected_as_if_new")
        sentences = self._counts(self._is_flagged, is_fair=as_if_new is None)
        missed = [f"{n - found} of {n} {name}" for name, found, n in self._kinds if found < n]
        if missed and len(self._kinds) > 1:
            sentences.insert(1, f"It missed {first_few(missed)}.")
        if as_if_new is not None:
            sentences.append(
                "These images set the threshold, which flatters it, so each was also judged by one "
                "that was set without it."
            )
            sentences += self._counts(np.array(as_if_new), is_fair=True)
        sentences.append("The ranges are 95% intervals.")
        if as_if_new is None and self.details.get("is_threshold_from_val"):
            sentences.append("If these images set the threshold, they flatter it.")
        if not self._truth.any():
            sentences.append("No image was defective, so nothing shows how many defects it finds.")
        if self._truth.all():
            sentences.append("No image was good, so nothing shows how many of those it rejects.")
        return sentences

    def advice(self) -> str:
        parts = [
            f"The defect that is missed most is {name}. If it is small in its images, train with a "
            "smaller --tile, or with masks, which set the scale. --min-recall finds more, at the "
            "cost of false alarms."
            for name, found, total in self._kinds[:1]
            if found < total
        ]
        if (self._is_flagged & ~self._truth).any():
            parts.append("For fewer false alarms, add good images like those that raised one.")
        return " ".join(parts)

    def rule(self) -> str:
        limit = self.details["score_threshold"]
        return (
            f"An image is an anomaly if its anomaly score is above the limit of {limit:g}. "
            "Training scales the scores so that 0.5 gives the rate of false alarms that was asked."
        )

    def tables(self) -> dict[str, list[list[object]]]:
        rows: list[list[object]] = [["kind", "images", "recall", "95% interval", "verdict"]]
        for name, found, total in self._kinds:
            low, high = share_interval(np.arange(total) < found, np.ones(total))
            verdict = "all found" if found == total else f"{total - found} MISSED"
            rows.append([name, total, found / total, f"{low:.2f} to {high:.2f}", verdict])
        return {"Kinds of defect": rows} if self._kinds else {}

    def rankings(self) -> dict[str, Ranking]:
        ranking = Ranking(self._scores, self._truth, int(self._truth.sum()))
        return {self.labels[1]: ranking} if ranking.support else {}

    def pictures(
        self, index: int, dataset: Dataset, predict: Callable[[], Result]
    ) -> dict[str, np.ndarray]:
        """The heat map. A missed defect's mask gets a box, and a small place a close-up."""
        result = predict()
        assert isinstance(dataset, AnomalyDataset) and isinstance(result, AnomalyResult)
        pictures = {"": result.plot(PICTURE_SIDE)}
        if self._is_flagged[index]:
            boxes, mark = result.regions.boxes[:1], Mark(FALSE_ALARM.bgr)
        else:
            boxes = _boxes_of(dataset.mask(index), result.size)
            mark = Mark(MISS.bgr, "missed", "missed")
        if not len(boxes):
            return pictures
        image, marks = result.image, [mark] * len(boxes)
        places = Instances(boxes, np.zeros(len(boxes), np.int64))
        if zoom.is_too_small(boxes[0], result.size):
            window = zoom.window_around(boxes[0], result.size)
            pictures[f"Close-up {zoom.place_of(window)}"] = zoom.close_up(
                image, window, places, marks
            )
        elif not self._is_flagged[index]:
            pictures["The defect"] = draw_marks(image, places, marks, PICTURE_SIDE)
        return pictures

    def scorers(self) -> dict[str, Callable[[], Scorer]]:
        def rights(weights: np.ndarray) -> np.ndarray:
            right, support, _ = self.by_class(weights)
            return np.where(support > 0, right / support.clip(1), np.nan)

        def balanced(weights: np.ndarray) -> tuple[float, np.ndarray]:
            return float(np.nanmean(each := rights(weights))), each

        def ranked(weights: np.ndarray) -> tuple[float, np.ndarray]:
            lacks_one = np.isnan(each := rights(weights)).any()
            return 0.5 if lacks_one else auroc(self._truth, self._scores, weights), each

        own = {"image_auroc": lambda: ranked, "balanced_accuracy": lambda: balanced}
        return {name: make for name, make in own.items() if name in self.details["summary"]}
