"""The pixels that a segmenter got wrong."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.result import Result
from paddlekit.structures.sample import IGNORE_LABEL
from paddlekit.tasks.review import Cause, Error, Mistake, Review, Scorer, Tally, mean_of_present
from paddlekit.tasks.seg.datasets import SegmentationDataset
from paddlekit.viz.label_maps import draw_label_map
from paddlekit.viz.pages import FALSE_ALARM, HIT, MISS, PICTURE_SIDE, Swatch

_OTHER_ERROR = Swatch("wrong in other classes", (255, 255, 255))


class MapReview(Review):
    unit, gives_one_class = "pixels", True
    legend = HIT, MISS, FALSE_ALARM, _OTHER_ERROR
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

    def finding(self, right: int, total: int, false: int) -> str:
        overlap = self.details["summary"]["miou"]
        return (
            f"Got {right / max(1, total):.1%} of the pixels right, and on average a class overlaps "
            f"its true area by {overlap:.0%}."
        )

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
        assert isinstance(dataset, SegmentationDataset)
        result, truth = predict(), dataset.truth(index)
        found, image = result.label_map, result.image
        assert found is not None
        pictures = {
            title: draw_label_map(image, label_map, self.labels, long_side=PICTURE_SIDE)
            for title, label_map in (("Truth", truth), ("Model", found))
        }
        if errors := self.errors_in(index):
            worst = next(n for n in (errors[0].truth, errors[0].predicted) if n is not None)
            title = f"Errors of {self.labels[worst]}"
            pictures[title] = _draw_errors(image, truth, found, worst)
        return pictures

    def scorers(self) -> dict[str, Callable[[], Scorer]]:
        is_scored = [name not in self.details.get("only_in_model", ()) for name in self.labels]

        def mean_overlap(weights: np.ndarray) -> tuple[float, np.ndarray]:
            right, support, guessed = self.by_class(weights)
            union = np.where(is_scored, support + guessed - right, 0)
            each = right / np.where(union, union, np.nan)
            return mean_of_present(each), each

        return {"miou": lambda: mean_overlap}


def _draw_errors(
    image: np.ndarray, truth: np.ndarray, found: np.ndarray, number: int
) -> np.ndarray:
    """Colour each pixel by the legend: hit, miss or false alarm of that class, or other error."""
    is_true, is_found, is_labelled = truth == number, found == number, truth != IGNORE_LABEL
    cases = [is_true & is_found, is_true, is_found & is_labelled, (truth != found) & is_labelled]
    kinds = np.select(cases, np.arange(1, 5, dtype=np.uint8), np.uint8(0))
    colours = np.array([(0, 0, 0), *(swatch.bgr for swatch in MapReview.legend)], np.uint8)
    return draw_label_map(image, kinds, None, 0.4, colours, PICTURE_SIDE)
