"""The pixels that a segmenter got wrong."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.result import Result
from paddlekit.structures.sample import IGNORE_LABEL
from paddlekit.tasks.intervals import jackknife, trials_worth, wilson_interval
from paddlekit.tasks.review import (
    Cause,
    Error,
    Mistake,
    Review,
    Scorer,
    Tally,
    View,
    expectation,
    mean_of_present,
)
from paddlekit.tasks.seg.datasets import SegmentationDataset
from paddlekit.tasks.seg.metrics import known_truth
from paddlekit.tasks.seg.pictures import LEGEND, MapPictures
from paddlekit.viz.zoom import CLOSE_UP_SIDE


class MapReview(Review):
    unit, gives_one_class = "pixels", True
    legend = LEGEND
    meanings: ClassVar = {
        "miou": "The mean iou of the classes that are in the truth or the result, from 0 to 1.",
        "oacc": "The share of all pixels that are right. Large classes decide it.",
        "kappa": "How far that is from guessing, which would give 0, towards 1.",
        "iou": "The pixels that both truth and model give the class, of those that either does.",
    }

    def count(self) -> Tally:
        rows = enumerate(self.details["image_pixels"])
        return Tally.of([(index, *row) for index, own in rows for row in own])

    def _errors_by_size(self, index: int) -> list[tuple[int, Error]]:
        rows = self.details["image_pixels"][index]
        total, errors = max(1, sum(row[2] for row in rows)), []
        for number, right, support, guessed in rows:
            name, missed, false = self.labels[number], support - right, guessed - right
            why = f"{name} missed on {missed / total:.1%} of the image"
            errors.append((missed, Error(Cause.MISSED, number, None, None, why)))
            why = f"{name} wrongly given to {false / total:.1%} of the image"
            errors.append((false, Error(Cause.FALSE, None, number, None, why)))
        return sorted((pair for pair in errors if pair[0]), key=lambda pair: -pair[0])

    def errors_in(self, index: int) -> list[Error]:
        return [error for _, error in self._errors_by_size(index)]

    def mistake_in(self, index: int) -> Mistake | None:
        if not (errors := self.errors_in(index)):
            return None
        share = 1 - self.details["image_accuracy"][index]
        reasons = "; ".join(error.why for error in errors[:2])
        return Mistake(share, index, f"{share:.0%} of pixels wrong: {reasons}")

    def findings(self) -> list[str]:
        """Most pixels are easy background, so the classes' overlaps are told and not the pixels."""
        if (weakest := self.weakest()) is None:
            return ["No pixel of these images has a label."]
        right, support, guessed = self.of_class(weakest)
        union = support + guessed - right
        return [
            f"The weakest class, {self.labels[weakest]}, overlaps its true area by "
            f"{right.sum() / union.sum():.0%} (its IoU).",
            expectation(self.interval(right, union)),
            self._mean_overlap(),
            *self.never_found(),
        ]

    def _mean_overlap(self) -> str:
        scorer = self.scorers()["miou"]()
        mean = scorer(np.ones(len(self.files), int))[0]
        variance, freedom = jackknife(lambda weights: scorer(weights)[0], self.groups)
        is_measured = 0 < mean < 1 and 1e-12 < variance < np.inf
        trials = trials_worth(mean, variance, freedom) if is_measured else self.groups.max() + 1
        low, high = wilson_interval(mean, trials, self.rivals)
        return f"The mean over the classes is {mean:.0%}; expect {low:.0%} to {high:.0%}."

    def rule(self) -> str:
        return "Each pixel gets the class with the best score, so there is no threshold."

    def main_cause(self, number: int) -> tuple[Cause, int | None]:
        matrix = np.array(self.details["confusion_matrix"])
        mixed = matrix[number] + matrix[:, number]
        mixed[number] = 0
        return Cause.CONFUSED, int(mixed.argmax())

    def pictures(
        self, index: int, dataset: Dataset, predict: Callable[[], Result]
    ) -> dict[str, np.ndarray]:
        result = predict()
        assert result.label_map is not None and isinstance(dataset, SegmentationDataset)
        truth = known_truth(dataset.truth(index), result.label_map, dataset.unannotated_ids(index))
        pictures = MapPictures(result.image, truth, self.labels)
        return pictures.of_model(result.label_map)

    @classmethod
    def side_by_side(cls, views: Mapping[str, View]) -> dict[str, np.ndarray]:
        """Give every map the first model's ids, so that a class has one colour in all."""
        results = {title: view.predict() for title, view in views.items()}
        if len({result.size for result in results.values()}) > 1:  # only one knows EXIF's turns
            return super().side_by_side(views)
        names = list(dict.fromkeys(name for view in views.values() for name in view.review.labels))
        maps = {}
        for title, result in results.items():
            assert result.label_map is not None
            ids, own = np.full(IGNORE_LABEL + 1, IGNORE_LABEL, np.uint8), views[title].review.labels
            ids[: len(own)] = [min(names.index(name), IGNORE_LABEL) for name in own]
            maps[title] = ids[result.label_map]
        (_, index, dataset, *_), *_ = views.values()
        assert isinstance(dataset, SegmentationDataset)
        image = next(iter(results.values())).image
        pictures = MapPictures(image, dataset.truth(index), names, CLOSE_UP_SIDE)
        return pictures.of_models(maps, [view.model for view in views.values()])

    def scorers(self) -> dict[str, Callable[[], Scorer]]:
        is_scored = [name not in self.details.get("only_in_model", ()) for name in self.labels]

        def mean_overlap(weights: np.ndarray) -> tuple[float, np.ndarray]:
            right, support, guessed = self.by_class(weights)
            union = np.where(is_scored, support + guessed - right, 0)
            each = right / np.where(union, union, np.nan)
            return mean_of_present(each), each

        return {"miou": lambda: mean_overlap}
