"""Scores a multi-label classifier."""

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Outputs
from paddlekit.inference.evaluator import Details, Evaluator, Metric, Scores
from paddlekit.runtime import checks, logging
from paddlekit.structures.operating_point import ClassScores
from paddlekit.structures.sample import Sample
from paddlekit.tasks.multilabel.decoder import Tagging
from paddlekit.tasks.multilabel.metrics import score_tags

_Kept = tuple[np.ndarray, np.ndarray]  # whether each class is present, and its score


class TagEvaluator(Evaluator[Tagging, _Kept], of=Tagging):
    metrics = (Metric("map"),)

    def score_outputs(self, outputs: Outputs, sample: Sample) -> _Kept:
        scores = self.decoder.class_scores(outputs).copy()
        # A score of 0 is no false alarm at any threshold.
        scores[[number for number in sample.unannotated if number < len(scores)]] = 0
        return np.asarray(sample.label, bool), scores

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, _Kept]], metric: str | None = None
    ) -> Scores:
        """F1 is at the model's own thresholds. Training has none yet, and so gets the best."""
        truth, scores = map(np.stack, zip(*(pair for _, pair in scored), strict=True))
        if absent := [dataset.labels[n] for n in np.flatnonzero(~truth.any(axis=0))]:
            logging.warning_once(
                "These classes are in no evaluated image, and are left out of map and f1: "
                f"{checks.first_few(absent)}."
            )
        lacking = truth.shape[1] - scores.shape[1]
        scores = np.pad(scores, [(0, 0), (0, lacking)])
        own = None
        if self.card.has_thresholds:
            own = [*self.decoder.own_thresholds().tolist(), *[1.0] * lacking]
        return score_tags(truth, scores, dataset.labels, own, lacking)

    def class_scores(self, details: Details) -> dict[int, ClassScores]:
        scores = np.array(details["pred_scores"], np.float64)
        truth, images = np.zeros(scores.shape, bool), np.arange(len(scores))
        for row, tags in zip(truth, details["true_labels"], strict=True):
            row[tags] = True
        return {
            number: ClassScores(own[has], images[has], own[~has], images[~has], len(images))
            for number, (own, has) in enumerate(zip(scores.T, truth.T, strict=True))
        }
