"""Which defects were found, and which good images raised an alarm."""

import collections
import functools
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.result import Result
from paddlekit.runtime.checks import counted
from paddlekit.tasks.anomaly.metrics import auroc
from paddlekit.tasks.intervals import share_interval
from paddlekit.tasks.review import Cause, Error, Mistake, Ranking, Review, Scorer, Tally
from paddlekit.viz.pages import PICTURE_SIDE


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
        if defect is None:
            return [Error(Cause.FALSE, 0, 1, score, f"good, but scored {score:.2f}")]
        return [Error(Cause.MISSED, 1, 0, score, f"{defect}, but scored only {score:.2f}")]

    def mistake_in(self, index: int) -> Mistake | None:
        gap = abs(float(self._scores[index]) - self.details["score_threshold"])
        return next((Mistake(gap, index, error.why) for error in self.errors_in(index)), None)

    def verdict(self) -> str:
        sentences = []
        for own, words, fate in (
            (self._truth, "Found {:,} of {}", "defective image"),
            (~self._truth, "Raised a false alarm on {:,} of {}", "good image"),
        ):
            if len(flagged := self._is_flagged[own]):
                low, high = share_interval(flagged.astype(int), np.ones(len(flagged)))
                said = words.format(flagged.sum(), counted(len(flagged), fate))
                sentences.append(f"{said}; on others like them, expect {low:.0%} to {high:.0%}.")
        return " ".join([*sentences, "The ranges are 95% intervals."])

    def advice(self) -> str:
        names = np.array(self.details["defects"], object)[self._truth & ~self._is_flagged]
        parts = [
            f"The defect that is missed most is {name}. If it is small in its images, crop them to "
            "the part or raise --image-size. A higher --false-alarms finds more."
            for name, _ in collections.Counter(names.tolist()).most_common(1)
        ]
        if (self._is_flagged & ~self._truth).any():
            parts.append("For fewer false alarms, add good images like those that raised one.")
        return " ".join(parts)

    def rule(self) -> str:
        return (
            f"An image is an anomaly if it scores above {self.details['score_threshold']:g}. "
            "Training scales the scores so that 0.5 gives the rate of false alarms that was asked."
        )

    def rankings(self) -> dict[str, Ranking]:
        ranking = Ranking(self._scores, self._truth, int(self._truth.sum()))
        return {self.labels[1]: ranking} if ranking.support else {}

    def pictures(
        self, index: int, dataset: Dataset, predict: Callable[[], Result]
    ) -> dict[str, np.ndarray]:
        return {"": predict().plot(PICTURE_SIDE)}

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
