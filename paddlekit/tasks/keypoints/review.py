"""The objects that a keypoint model found, and the points that it misplaced."""

import functools
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.result import Result
from paddlekit.runtime.checks import counted, first_few
from paddlekit.tasks.det.keypoint_similarity import points_in
from paddlekit.tasks.det.matching import box_of
from paddlekit.tasks.det.resampling import ResampledPrecision
from paddlekit.tasks.det.review import ObjectReview
from paddlekit.tasks.keypoints import pictures
from paddlekit.tasks.keypoints.metrics import (
    PCK_SHARE,
    Placement,
    placements_in,
    resampled_precision,
)
from paddlekit.tasks.review import Cause, Error, Mistake, Review, Scorer, View, expectation
from paddlekit.viz.predictions import displayable

_COLUMNS = "support", "keypoint_map", "pck", "mean_error", "median_error"


class KeypointReview(ObjectReview):
    legend = pictures.LEGEND
    meanings: ClassVar = {
        "keypoint_map": "COCO's average precision (AP) of keypoints, from 0 to 1. It is a mean "
        "over keypoint similarities (OKS) from 0.5 to 0.95, so it needs exact points.",
        "keypoint_ap50": "The AP at an OKS of 0.5: whether objects are found in about their pose.",
        "pck": f"The share of the labelled points that are found within {PCK_SHARE:.0%} of their "
        "object's long side. The points of a missed object count as wrong.",
        "mean_error": "The mean distance in pixels from a label to its point, on found objects.",
        "median_error": "The median of those distances, which a few swapped points do not raise.",
        "ap50": "The class's keypoint_ap50: the area under its curve of precision for ap50.",
        "ap": "The class's keypoint_map.",
    }

    @property
    def _names(self) -> list[str]:
        return list(self.details["keypoints"])

    @functools.cached_property
    def _placements(self) -> list[list[Placement]]:
        assert self.thresholds
        return [placements_in(scene, self.thresholds, len(self._names)) for scene in self._scenes]

    def _precision(self, field: str) -> ResampledPrecision:
        return resampled_precision(self._scenes, len(self.labels))

    def scorers(self) -> dict[str, Callable[[], Scorer]]:
        return {"keypoint_map": functools.partial(self._precision, "keypoints")}

    def _misplaced(self, index: int) -> list[Error]:
        scene, errors = self._scenes[index], []
        for truth, guess, gaps, leeway in self._placements[index]:
            wrong = np.flatnonzero(gaps > leeway)
            if guess is not None and len(wrong):
                said = [
                    f"{self._names[n]} {gaps[n]:.0f} px off"
                    for n in wrong[np.argsort(-gaps[wrong])]
                ]
                number, box = int(scene.true_classes[truth]), box_of(scene.truths[truth])
                score = float(scene.scores[guess])
                errors.append(Error(Cause.POINTS, number, number, score, first_few(said, 3), box))
        return errors

    def errors_in(self, index: int) -> list[Error]:
        return [*super().errors_in(index), *self._misplaced(index)]

    def mistake_in(self, index: int) -> Mistake | None:
        of_objects = super().mistake_in(index)
        if not (misplaced := self._misplaced(index)):
            return of_objects
        found = (own for own in self._placements[index] if own.guess is not None)
        severity = sum(
            np.nanmean((own.errors / own.leeway * PCK_SHARE).clip(0, 1)) for own in found
        )
        words = first_few([error.why for error in misplaced], 2, "; ")
        if of_objects is None:
            return Mistake(float(severity), index, words)
        return Mistake(of_objects.severity + severity, index, f"{of_objects.description}; {words}")

    def findings(self) -> list[str]:
        counts = [
            (np.count_nonzero(own.errors <= own.leeway), np.count_nonzero(~np.isnan(own.errors)), n)
            for n, placements in enumerate(self._placements)
            for own in placements
        ]
        right, labelled, images = np.array(counts, int).reshape(-1, 3).T
        if not len(counts):
            return super().findings()
        by_image = (np.bincount(images, own, len(self.files)) for own in (right, labelled))
        errors = np.concatenate([own.errors for placed in self._placements for own in placed])
        errors = errors[np.isfinite(errors)]
        mean = f", with a mean error of {errors.mean():.1f} px" if len(errors) else ""
        return [
            f"Placed {right.sum():,} of {counted(labelled.sum(), 'point')} within {PCK_SHARE:.0%} "
            f"of their object's size{mean}.",
            expectation(self.interval(*by_image), " of the points to be that near"),
            *(said for said in super().findings() if not said.startswith("On other images")),
        ]

    def advice(self) -> str:
        right, support, guessed = self.by_class()
        known = {n: own for n, own in self.details["keypoints"].items() if own["pck"] is not None}
        worst = min(known, key=lambda name: known[name]["pck"], default=None)
        is_found = 2 * right.sum() / max(1, support.sum() + guessed.sum())
        if worst is None or known[worst]["pck"] >= is_found:
            return super().advice()
        return (
            f"The weakest point is {worst}, with a PCK of {known[worst]['pck']:.2f}. Check that it "
            "is always labelled at the same spot and never swapped with another (`paddlekit "
            "audit`), and add images like those below."
        )

    def rule(self) -> str:
        return super().rule().replace("A box", "An object") + " An OKS of 0.5 makes it a hit too."

    def tables(self) -> dict[str, list[list[object]]]:
        rows: list[list[object]] = [
            [name, *("-" if own[key] is None else own[key] for key in _COLUMNS)]
            for name, own in self.details["keypoints"].items()
        ]
        return {"Keypoints": [["keypoint", *_COLUMNS], *rows], **super().tables()}

    def pictures(
        self, index: int, dataset: Dataset, predict: Callable[[], Result]
    ) -> dict[str, np.ndarray]:
        scene, count = self._scenes[index], len(self._names)
        true, found = points_in(scene.truths, count), points_in(scene.guesses, count)
        pairs = [
            pictures.Paired(true[truth], found[guess], errors > leeway)
            for truth, guess, errors, leeway in self._placements[index]
            if guess is not None
        ]
        outcome = self._outcome(index)
        image = displayable(dataset.image(index), outcome.shape)
        return {"": pictures.close_up(image, *outcome.marked(), pairs, self._names)}

    @classmethod
    def side_by_side(cls, views: Mapping[str, View]) -> dict[str, np.ndarray]:
        return Review.side_by_side(views)
