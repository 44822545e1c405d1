"""The classes that were missed in each image, or seen and not there."""

import functools
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from paddlekit.runtime import checks
from paddlekit.tasks.multilabel.metrics import average_precision
from paddlekit.tasks.review import (
    Cause,
    Error,
    Mistake,
    Ranking,
    Review,
    Scorer,
    Tally,
    counted,
    mean_of_present,
)


class TagReview(Review):
    unit, outcome = "labels", "found"
    meanings: ClassVar = {
        "map": "The mean of the classes' ap.",
        "f1": "The mean of the classes' F1.",
        "ap": "The area under the class's curve of precision and recall. It needs no threshold.",
    }

    @functools.cached_property
    def _scores(self) -> np.ndarray:
        return np.array(self.details["pred_scores"])

    @functools.cached_property
    def _truth(self) -> np.ndarray:
        marks = np.zeros(self._scores.shape, bool)
        for row, tags in zip(marks, self.details["true_labels"], strict=True):
            row[tags] = True
        return marks

    def count(self) -> Tally:
        return Tally.of_marks(self._truth, self._scores >= self.thresholds)

    def errors_in(self, index: int) -> list[Error]:
        errors, scores = [], self._scores[index]
        for n in np.flatnonzero(self._truth[index] != (scores >= self.thresholds)).tolist():
            words = f"{self.labels[n]} ({scores[n]:.0%})"
            if self._truth[index, n]:
                errors.append(Error(Cause.MISSED, n, None, float(scores[n]), f"missed {words}"))
            else:
                errors.append(Error(Cause.FALSE, None, n, float(scores[n]), f"false {words}"))
        return errors

    def mistake_in(self, index: int) -> Mistake | None:
        if not (errors := self.errors_in(index)):
            return None
        margins = self._scores[index] - self.thresholds
        severity = np.abs(margins[self._truth[index] != (margins >= 0)]).sum()
        return Mistake(float(severity), index, checks.first_few(error.why for error in errors))

    def finding(self, right: int, total: int, false: int) -> str:
        return (
            f"Found {right:,} of {counted(total, 'label')}, with {counted(false, 'false alarm')}."
        )

    def rule(self) -> str:
        return "A class is given where its score reaches its threshold, which is in the table."

    def rankings(self) -> dict[str, Ranking]:
        columns = zip(self.labels, self._scores.T, self._truth.T, strict=True)
        return {name: Ranking(scores, truth, int(truth.sum())) for name, scores, truth in columns}

    def scorers(self) -> dict[str, Callable[[], Scorer]]:
        def mean_precision(weights: np.ndarray) -> tuple[float, np.ndarray]:
            truth, scores = (a.repeat(weights, axis=0) for a in (self._truth, self._scores))
            each = [average_precision(*pair) for pair in zip(truth.T, scores.T, strict=True)]
            present = np.where(truth.any(axis=0), each, np.nan)
            return mean_of_present(present), present

        return {"map": lambda: mean_precision}
