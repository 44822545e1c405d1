"""An evaluation as a person needs it: what was right, what was wrong and why, image by image."""

import collections
import enum
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.result import Result
from paddlekit.runtime.checks import counted, first_few
from paddlekit.tasks.intervals import share_interval
from paddlekit.viz.pages import PICTURE_SIDE, Swatch
from paddlekit.viz.predictions import thumbnail

Details = Mapping[str, Any]
Scorer = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Takes how often each image counts, and gives a metric and its value for each class, or NaN."""

Curves = dict[str, np.ndarray]
"""Each class's precision at RECALLS, for the classes that some image has."""

RECALLS = np.linspace(0, 1, 101)
OWN_COLUMNS = ("iou", "ap", "ap50", "segm_ap")
_FEW_EXAMPLES = 10
_MANY_CLASSES = 20  # Among more, some class has always done badly, and their mean says more.
_RARE = 0.5  # of the commonest class's count


class Cause(enum.Enum):
    CONFUSED = "another class"
    MISSED = "missed"
    FALSE = "false alarm"
    LOOSE = "loose box"
    DOUBLE = "found twice"
    PART = "part of an object"
    MERGED = "one box over several"
    FAINT = "low score"
    POINTS = "misplaced points"


class Error(NamedTuple):
    """One thing that is wrong in an image. Classes are ids, or None where there is none."""

    cause: Cause
    truth: int | None
    predicted: int | None
    score: float | None
    why: str
    box: Sequence[float] = ()
    under: int | None = None
    """The class of the label on which a false alarm lies, if a better guess has that label."""


class Mistake(NamedTuple):
    severity: float
    image_index: int
    description: str


class Tally(NamedTuple):
    """Counts with one row for each image and each class that it has or was predicted to have.

    `right` counts the true positives, `support` what is truly there, and `guessed` the predictions.
    """

    images: np.ndarray
    classes: np.ndarray
    right: np.ndarray
    support: np.ndarray
    guessed: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> "Tally":
        return cls(*np.array(rows, np.int64).reshape(-1, 5).T)

    @classmethod
    def of_marks(cls, truth: np.ndarray, guessed: np.ndarray) -> "Tally":
        """Count boolean [images, classes] tables of what each image has, and what it was given."""
        cells = np.nonzero(truth | guessed)
        return cls(*cells, *(m[cells].astype(int) for m in (truth & guessed, truth, guessed)))


class Ranking(NamedTuple):
    """A class's predictions at any score, and how many true ones there are to find."""

    scores: np.ndarray
    hits: np.ndarray
    support: int


class Column(NamedTuple):
    values: np.ndarray  # one for each class
    meaning: str


class View(NamedTuple):
    """One image of a model's evaluation, with all that a picture of it may need."""

    review: "Review"
    image_index: int
    dataset: Dataset
    predict: Callable[[], Result]
    model: str


_ADVICE = {
    Cause.CONFUSED: "It is mostly confused with {other}. Check that the two are labelled "
    "consistently (`paddlekit audit`), and add images that show their difference.",
    Cause.MISSED: "It is mostly missed. Add images of it, most of all ones like those below. If it "
    "is small in its images, raise --image-size.",
    Cause.FALSE: "It is mostly seen where none is labelled. If those are real, label them "
    "(`paddlekit audit` lists them). If not, add images of what it is taken for.",
    Cause.LOOSE: "It is mostly found with a box that fits badly. Check that its boxes are drawn "
    "alike, and train for longer or at a larger --image-size.",
    Cause.DOUBLE: "It is mostly a second box on an object that was found already. Train for "
    "longer, and check that objects which overlap each have a label.",
    Cause.PART: "It is mostly found in parts, with a box on a piece of a labelled object. No label "
    "is missing there. Check that such objects are always labelled whole, and never in pieces, "
    "and add images of large or broken ones.",
    Cause.MERGED: "It mostly gets one box over several labelled objects. No label is missing "
    "there. Check that objects which touch are always labelled one by one, and add images of such "
    "groups.",
    Cause.FAINT: "It is mostly seen, but with a score under its threshold. `--min-recall` sets a "
    "lower one, and says what that costs in false alarms. More images of it would raise the score.",
    Cause.POINTS: "It is mostly found with misplaced points. Check that its points are labelled "
    "alike (`paddlekit audit`), and add images of it in more poses.",
}


class Review:
    """Reads the details of an evaluation. Each task has a subclass.

    `thresholds` has a score for each class, and defaults to those that the evaluation suggests.
    """

    unit: ClassVar[str]
    """What the task counts, in the plural."""
    outcome: ClassVar[str] = "right"
    gives_one_class: ClassVar[bool] = False
    """Whether each unit gets exactly one class, so that a miss is also a false alarm."""
    class_metric: ClassVar[str | None] = None
    """What a scorer gives for each class, if that is not its own metric."""
    legend: ClassVar[Sequence[Swatch]] = ()
    """The key to the colours in its pictures."""
    meanings: ClassVar[Mapping[str, str]]
    """What each of its metrics, and each of its columns in the details, means in plain words."""

    def __init__(self, details: Details, thresholds: Sequence[float] | None = None) -> None:
        self.details, self.labels, self.files = details, details["labels"], details["files"]
        self.thresholds = thresholds or details.get("class_thresholds")

    # What a task defines.

    def count(self) -> Tally:
        raise NotImplementedError

    def errors_in(self, index: int) -> list[Error]:
        raise NotImplementedError

    def mistake_in(self, index: int) -> Mistake | None:
        raise NotImplementedError

    def finding(self, right: int, total: int, false: int) -> str:
        """Sum up all classes in a sentence, from the hits, the true total and the false alarms."""
        raise NotImplementedError

    def rule(self) -> str:
        """Say in a sentence when a prediction counts, and when it is right."""
        raise NotImplementedError

    def rankings(self) -> dict[str, Ranking]:
        """Return each class's Ranking for the curves, or none if the task has no scores."""
        return {}

    def precision_curves(self) -> dict[str, Curves]:
        """Return the curves of precision by the column that holds their areas, or else by ''."""
        rankings = self.rankings().items()
        curves = {name: precision_curve(ranking) for name, ranking in rankings if ranking.support}
        return {"ap" if "ap" in self.details else "": curves} if curves else {}

    def class_scores(self) -> dict[str, Column]:
        """Return the task's own columns in the table of classes."""
        keys = [key for key in OWN_COLUMNS if key in self.details]
        return {key: Column(np.array(self.details[key], float), self.meanings[key]) for key in keys}

    def tables(self) -> dict[str, list[list[object]]]:
        """Return any further tables for the report, by their headings, each with a header row."""
        return {}

    def confusion(self) -> np.ndarray | None:
        """Return the confusion matrix: rows are the truth, and an extra class is 'nothing'."""
        matrix = self.details.get("confusion_matrix")
        return None if matrix is None else np.array(matrix)

    def pictures(
        self, index: int, dataset: Dataset, predict: Callable[[], Result]
    ) -> dict[str, np.ndarray]:
        """Draw one image's result, as one or more pictures by their titles."""
        return {"": thumbnail(dataset.image(index), PICTURE_SIDE // 2)}

    @classmethod
    def side_by_side(cls, views: Mapping[str, View]) -> dict[str, np.ndarray]:
        """Draw several models' results on one image, in the same way. The keys are their titles."""
        return {
            title: list(review.pictures(index, dataset, predict).values())[-1]
            for title, (review, index, dataset, predict, _) in views.items()
        }

    def scorers(self) -> dict[str, Callable[[], Scorer]]:
        """Return a Scorer factory for each metric. Models compare on the first they share."""
        raise NotImplementedError

    # What follows from those.

    @functools.cached_property
    def tally(self) -> Tally:
        return self.count()

    def by_class(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Sum right, support and guessed as [3, classes].

        `weights` says how often each image counts.
        """
        images, classes, *counts = self.tally
        times = 1 if weights is None else weights[images]
        return np.array([np.bincount(classes, c * times, len(self.labels)) for c in counts])

    def error_counts(self) -> np.ndarray:
        """Count each image's misses and false alarms. A wrong class is one of each."""
        right, support, guessed = self.of_class(None)
        errors = support + guessed - 2 * right
        return errors // 2 if self.gives_one_class else errors

    def mistakes(self) -> list[Mistake]:
        """List the images that have a mistake, the worst first."""
        found = filter(None, map(self.mistake_in, range(len(self.files))))
        return sorted(found, key=lambda mistake: -mistake.severity)

    def errors(self) -> Iterator[tuple[int, Error]]:
        """Yield every error with its image's index, the worst image first."""
        for mistake in self.mistakes():
            yield from ((mistake.image_index, e) for e in self.errors_in(mistake.image_index))

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """A number from 0 for each image, which it shares with its look-alikes."""
        return np.array(self.details.get("groups", range(len(self.files))))

    @property
    def rivals(self) -> int:
        """The number of epochs among which these images chose the model."""
        return self.details.get("chosen_among", 1)

    def interval(self, right: np.ndarray, totals: np.ndarray) -> tuple[float, float]:
        """A 95% interval for a share, from each image's counts. Look-alikes count as one image."""
        right, totals = (np.bincount(self.groups, counts) for counts in (right, totals))
        return share_interval(right, totals, self.rivals)

    def of_class(self, number: int | None) -> np.ndarray:
        """Sum right, support and guessed as [3, images], for one class or else for all."""
        images, classes, *counts = self.tally
        is_own = 1 if number is None else classes == number
        return np.array([np.bincount(images, c * is_own, len(self.files)) for c in counts])

    def recall_interval(self, number: int | None = None) -> tuple[float, float]:
        """Where these images set the thresholds, it also covers what others' would have found."""
        right, support, _ = self.of_class(number)
        ends = [*self.interval(right, support)]
        if (rows := self.details.get("hits_as_if_new")) is not None:
            images, classes, hits = np.array(rows, np.int64).reshape(-1, 3).T
            is_own = 1 if number is None else classes == number
            right = np.bincount(images, hits * is_own, len(self.files))
            ends += self.interval(np.minimum(right, support), support)
        return min(ends), max(ends)

    def weakest(self) -> int | None:
        """The class with the lowest F1, and of equal ones the rarest, if any class is there."""
        right, support, guessed = self.by_class()
        f1 = np.where(support > 0, 2 * right / (support + guessed).clip(1), np.inf)
        return int(np.lexsort([support, f1])[0]) if support.any() else None

    def verdict(self) -> str:
        """The result in a few sentences, of which the first has what matters most."""
        count = self.details.get("trained_on")
        trained = f"The model was trained on {count} of the scored images, which flatters it."
        if teacher := self.details.get("agreement_with"):
            return " ".join([*([trained] if count else []), *self._agreement(teacher)])
        sentences = [*([trained] if count else []), *self.findings(), *self._resemblance()]
        if self.details.get("is_before_refit"):
            sentences.append("This is from before the model went on to learn these images too.")
        if part := self.details.get("part_by_folds"):
            what = "For comparison, its linear head alone was cross-validated on all the images."
            sentences += [what, part]
        if self.details.get("is_by_folds"):
            sentences.append(
                "The model has learned all of these, so each was judged by a fit without its fold."
            )
        return " ".join(sentences)

    def _agreement(self, teacher: str) -> list[str]:
        """Drafts say nothing of how good a model is, so this promises nothing for new images."""
        right, support, guessed = self.by_class()
        if self.gives_one_class:
            overlaps = (right / (support + guessed - right).clip(1))[support > 0]
            said = (
                f"its classes overlap the teacher's by {mean_of_present(overlaps):.0%} on average"
            )
        else:
            said = (
                f"it found {right.sum():,.0f} of the teacher's {support.sum():,.0f} {self.unit}, "
                f"and {(guessed - right).sum():,.0f} more"
            )
        return [
            f"Agreement with its teacher, {teacher}: {said}.",
            "Nobody has checked those drafts, so the two may be wrong alike.",
        ]

    def findings(self) -> list[str]:
        """A rare or a failing class hardly shows in the totals, so it comes before them."""
        right, support, guessed = self.by_class()
        totals = self.finding(int(right.sum()), int(support.sum()), int((guessed - right).sum()))
        if (weakest := self.weakest()) is None:
            return [totals]
        whole = self.recall_interval()
        sentences = [totals, expectation(whole, f" of the {self.unit} to be {self.outcome}")]
        present = support > 0
        is_rare = present & (support <= _RARE * support.max()) & (support.max() >= _FEW_EXAMPLES)
        if present.sum() > _MANY_CLASSES:
            if self.gives_one_class and is_rare.any():
                mean = (right[present] / support[present]).mean()
                sentences.insert(0, f"On average, found {mean:.1%} of each class's {self.unit}.")
        elif present.sum() > 1 and support.sum() >= _FEW_EXAMPLES:
            own = self.recall_interval(weakest)
            said = self._finding_of(weakest)
            # Of several classes with an image or two each, one is likely to be missed by chance.
            lags = own[1] < right.sum() / support.sum() and support[weakest] >= _FEW_EXAMPLES / 2
            if is_rare[weakest] or lags:
                overall = f"Over all classes, {totals[0].lower()}{totals[1:]}"
                sentences = [said, expectation(own, " of it to be found"), overall]
            elif right[weakest] < max(support[weakest], guessed[weakest]):
                sentences.append(said)
        return [*sentences, *self.never_found()]

    def _finding_of(self, number: int) -> str:
        right, support, guessed = self.by_class()[:, number].astype(int).tolist()
        kind = "rarest" if right == support == guessed else "weakest"
        return (
            f"Of the {kind} class, {self.labels[number]}, found {right:,} of "
            f"{counted(support, self.unit.removesuffix('s'))} ({right / support:.0%}), with "
            f"{counted(guessed - right, 'false alarm')}."
        )

    def never_found(self) -> list[str]:
        right, support, _ = self.by_class()
        names = [self.labels[number] for number in np.flatnonzero((support > 0) & (right == 0))]
        return [f"It never found {first_few(names)}."] if names and right.any() else []

    def _resemblance(self) -> list[str]:
        if not (counts := self.details.get("resemblance")):
            return []
        share = f"{counts['near'] / counts['images']:.0%}"
        said = (
            f"New photos may score lower: {share} of the folder's photos resemble another far more "
            "than unrelated ones would, as shots of one scene do, and the split keeps only the "
            "closest together."
            if counts["is_drawn"]
            else f"New photos may score far lower: {share} of these resemble a training photo far "
            "more than new ones would, as shots of one scene do."
        )
        return [said, "To measure that, score photos from another place or day."]

    def advice(self) -> str:
        """Advise on how to improve the class with the lowest F1."""
        right, support, guessed = self.by_class()
        f1 = np.where(support > 0, 2 * right / (support + guessed).clip(1), 1)
        if f1[weakest := int(f1.argmin())] == 1:
            return "No class that these images hold has a mistake."
        cause, other = self.main_cause(weakest)
        advice = _ADVICE[cause].format(other=other is not None and self.labels[other])
        images = int(np.count_nonzero(self.tally.support[self.tally.classes == weakest]))
        few = f" Only {counted(images, 'image')} here had it, so this is unsure."
        return (
            f"The weakest class is {self.labels[weakest]}, with an F1 of {f1[weakest]:.2f}. "
            f"{advice}{few if images < _FEW_EXAMPLES else ''}"
        )

    def main_cause(self, number: int) -> tuple[Cause, int | None]:
        """Return a class's commonest cause of error, and the class it is most confused with."""
        own = [e for _, e in self.errors() if number in (e.truth, e.predicted)]
        causes = collections.Counter(error.cause for error in own)
        others = collections.Counter(
            other
            for error in own
            for other in (error.truth, error.predicted, error.under)
            if error.cause is Cause.CONFUSED and other not in (None, number)
        )
        return causes.most_common(1)[0][0], max(others, key=others.__getitem__, default=None)


def expectation(interval: tuple[float, float], of_what: str = "") -> str:
    low, high = interval
    digits = int(f"{low:.0%}" == f"{high:.0%}")
    return (
        f"On other images like these, expect {low:.{digits}%} to {high:.{digits}%}{of_what} "
        "(a 95% interval)."
    )


def precision_curve(ranking: Ranking) -> np.ndarray:
    """Return the precision at the highest threshold that reaches each of RECALLS, or else 0."""
    order = np.argsort(-ranking.scores, kind="stable")
    last_of_ties = np.flatnonzero(np.diff(ranking.scores[order], append=-np.inf))
    found = ranking.hits[order].cumsum()[last_of_ties]
    reached = np.searchsorted(found / ranking.support, (RECALLS - 1e-9).clip(1e-9))
    return np.append(found / (last_of_ties + 1), 0)[reached]


def mean_of_present(values: np.ndarray) -> float:
    present = values[~np.isnan(values)]
    return float(present.mean()) if len(present) else 0.0
