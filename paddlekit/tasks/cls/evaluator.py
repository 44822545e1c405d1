"""Scores a classifier."""

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Outputs
from paddlekit.inference.evaluator import Evaluator, Metric, Scores
from paddlekit.structures.sample import Sample
from paddlekit.tasks.cls.decoder import Classification
from paddlekit.tasks.cls.metrics import TOP_K, score_classes

_Kept = tuple[int, np.ndarray]  # the true class, and every class's score


class ClassEvaluator(Evaluator[Classification, _Kept], of=Classification):
    metrics = (Metric("acc1"),)

    def score_outputs(self, outputs: Outputs, sample: Sample) -> _Kept:
        return int(sample.label or 0), self.decoder.class_scores(outputs)

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, _Kept]], metric: str | None = None
    ) -> Scores:
        truths, scores = map(np.array, zip(*(pair for _, pair in scored), strict=True))
        return score_classes(truths, scores, dataset.labels)

    def may_give(self, name: str) -> bool:
        is_top_k = name.removeprefix("acc").isdecimal()
        return not is_top_k or name in ("acc1", f"acc{min(TOP_K, self.card.num_classes)}")
