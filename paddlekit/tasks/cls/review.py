"""What a classifier got right and wrong."""

import functools
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from paddlekit.runtime.checks import counted
from paddlekit.tasks.review import Cause, Error, Mistake, Ranking, Review, Scorer, Tally


class ClassReview(Review):
    unit, gives_one_class = "images", True
    meanings: ClassVar = {
        "acc1": "The share of images whose best-scoring class is the true one.",
        **{
            f"acc{k}": f"The share whose true class is among the {k} best-scoring."
            for k in range(2, 6)
        },
        "balanced_acc1": "The mean of the classes' recalls, so a rare class counts as much as any.",
    }

    @functools.cached_property
    def _scores(self) -> np.ndarray:
        return np.array(self.details["pred_scores"])

    def count(self) -> Tally:
        ids = np.array(self.details["true_labels"]), self._scores.argmax(axis=1)
        return Tally.of_marks(*(own[:, None] == np.arange(len(self.labels)) for own in ids))

    def errors_in(self, index: int) -> list[Error]:
        truth, scores = self.details["true_labels"][index], self._scores[index]
        if (chosen := int(scores.argmax())) == truth:
            return []
        why = f"{self.labels[truth]} taken for {self.labels[chosen]} ({scores[chosen]:.0%})"
        return [Error(Cause.CONFUSED, truth, chosen, float(scores[chosen]), why)]

    def mistake_in(self, index: int) -> Mistake | None:
        for error in self.errors_in(index):
            scores = self._scores[index]
            return Mistake(scores[error.predicted] - scores[error.truth], index, error.why)
        return None

    def finding(self, right: int, total: int, false: int) -> str:
        return f"Got {right:,} of {counted(total, 'image')} right ({right / total:.1%})."

    def rule(self) -> str:
        return "The class with the best score is the answer, so there is no threshold."

    def rankings(self) -> dict[str, Ranking]:
        truths = np.array(self.details["true_labels"])
        return {
            name: Ranking(self._scores[:, n], truths == n, int((truths == n).sum()))
            for n, name in enumerate(self.labels)
        }

    def scorers(self) -> dict[str, Callable[[], Scorer]]:
        def accuracy(weights: np.ndarray) -> tuple[float, np.ndarray]:
            right, support, _ = self.by_class(weights)
            return right.sum() / support.sum(), right / np.where(support, support, np.nan)

        return {"acc1": lambda: accuracy}
