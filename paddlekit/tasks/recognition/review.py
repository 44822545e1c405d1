"""What a recognizer got right and wrong, and what it rejected."""

import functools
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from paddlekit.runtime.checks import counted
from paddlekit.tasks.review import Cause, Error, Mistake, Review, Scorer, Tally, expectation

_MOST_IN_MATRIX = 2000  # classes. A larger matrix would take more memory than the gallery.


class RecognitionReview(Review):
    """Its counts are of verdicts, among which "unknown" is the last class."""

    unit, gives_one_class = "images", True
    meanings: ClassVar = {
        "acc1": "Of the images of its classes, the share whose best class is right, even if it is "
        "rejected.",
        "unknown_auroc": "The chance that an image of one of its classes scores above one of "
        "anything else. 0.5 is guessing.",
        "verdict_accuracy": "The share of all images whose verdict is right.",
        "known_rejected": "The share of the images of its classes that it calls unknown.",
        "unknown_rejected": "The share of the images of other things that it calls unknown.",
    }

    @functools.cached_property
    def _ids(self) -> np.ndarray:
        """[3, images]: the true class, the best class, and the verdict."""
        return np.array([self.details[key] for key in ("true_labels", "best_classes", "verdicts")])

    @property
    def _is_known(self) -> np.ndarray:
        return self._ids[0] < len(self.labels) - 1

    def count(self) -> Tally:
        rows = []
        for image, (truth, _, verdict) in enumerate(self._ids.T.tolist()):
            is_right = int(truth == verdict)
            rows.append([image, truth, is_right, 1, is_right])
            rows += [] if is_right else [[image, verdict, 0, 0, 1]]
        return Tally.of(rows)

    def confusion(self) -> np.ndarray | None:
        if len(self.labels) > _MOST_IN_MATRIX:
            return None
        matrix = np.zeros((len(self.labels),) * 2, np.int64)
        np.add.at(matrix, (self._ids[0], self._ids[2]), 1)
        return matrix

    def errors_in(self, index: int) -> list[Error]:
        truth, best, verdict = self._ids[:, index].tolist()
        if verdict == truth:
            return []
        score, name, guess = (
            self.details["best_scores"][index],
            *(self.labels[number] for number in (truth, best)),
        )
        if verdict != best:
            why = f"{name} called unknown, with {guess} at {score:.2f}"
            return [Error(Cause.MISSED, truth, verdict, score, why)]
        cause = Cause.CONFUSED if truth < len(self.labels) - 1 else Cause.FALSE
        return [Error(cause, truth, verdict, score, f"{name} taken for {guess} ({score:.2f})")]

    def mistake_in(self, index: int) -> Mistake | None:
        for error in self.errors_in(index):
            return Mistake(abs(error.score - self.details["threshold"]), index, error.why)
        return None

    def finding(self, right: int, total: int, false: int) -> str:
        return f"Its best class was right for {right:,} of {counted(total, 'image')} of its classes"

    def findings(self) -> list[str]:
        (truths, best, verdicts), is_known = self._ids, self._is_known
        is_rejected, sentences = verdicts != best, []
        if total := int(is_known.sum()):
            right, rejected = int((best == truths).sum()), int(is_rejected[is_known].sum())
            sentences += [
                f"{self.finding(right, total, total - right)} ({right / total:.1%}).",
                expectation(self.interval(best == truths, is_known)),
                f"It called {rejected:,} of them unknown ({rejected / total:.1%}).",
            ]
        if others := int((~is_known).sum()):
            rejected = int(is_rejected[~is_known].sum())
            sentences.append(
                f"Of {counted(others, 'image')} of other things, it called {rejected:,} unknown "
                f"({rejected / others:.1%})."
            )
        return sentences

    def advice(self) -> str:
        causes = [error.cause for _, error in self.errors()]
        return _ADVICE[max(_ADVICE, key=causes.count)] if causes else "No image has a mistake."

    def rule(self) -> str:
        return (
            f"The verdict is the best class if that scores {self.details['threshold']:g} or more, "
            "and else unknown."
        )

    def scorers(self) -> dict[str, Callable[[], Scorer]]:
        truths, best, verdicts = self._ids

        def share(is_right: np.ndarray, counts: np.ndarray) -> Scorer:
            def scorer(weights: np.ndarray) -> tuple[float, np.ndarray]:
                right, support = (
                    np.bincount(truths, weights * own, len(self.labels))
                    for own in (is_right, counts)
                )
                each = right / np.where(support, support, np.nan)
                return right.sum() / max(1, support.sum()), each

            return scorer

        # Where some things should be unknown, the best class alone says too little of a model.
        own = {"verdict_accuracy": lambda: share(verdicts == truths, np.ones(len(truths)))}
        if self._is_known.all():
            return {"acc1": lambda: share(best == truths, self._is_known), **own}
        return own


_ADVICE = {
    Cause.CONFUSED: "Its commonest mistake is to take one of its classes for another. Add photos "
    "of those that show their difference, with the object large and in the middle.",
    Cause.MISSED: "Its commonest mistake is to call one of its classes unknown. Add photos like "
    "those below to their classes, or train with a lower --false-alarms.",
    Cause.FALSE: "Its commonest mistake is to give a class to something else. Put photos of such "
    "things in a folder named unknown, or train with a higher --false-alarms.",
}
