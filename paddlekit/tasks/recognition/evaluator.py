"""Scores a recognizer: its choice among its classes, and how it tells them from other things."""

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Outputs
from paddlekit.inference.evaluator import Details, Evaluator, Metric, Scores
from paddlekit.structures.sample import Sample
from paddlekit.tasks.anomaly.metrics import auroc
from paddlekit.tasks.recognition.decoder import Recognition

_Kept = tuple[int, int, float]  # the true class, the best class, and its score


class RecognitionEvaluator(Evaluator[Recognition, _Kept], of=Recognition):
    metrics = (Metric("acc1"), Metric("unknown_auroc"), Metric("verdict_accuracy"))

    def score_outputs(self, outputs: Outputs, sample: Sample) -> _Kept:
        scores = self.decoder.class_scores(outputs)
        return int(sample.label or 0), int(scores.argmax()), float(scores.max())

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, _Kept]], metric: str | None = None
    ) -> Scores:
        """Gives those metrics that the images allow."""
        truths, best, scores = map(np.array, zip(*(kept for _, kept in scored), strict=True))
        unknown, threshold = self.card.num_classes - 1, self.decoder.threshold
        is_known, verdicts = truths != unknown, np.where(scores >= threshold, best, unknown)
        metrics: dict[str, float] = {}
        if is_known.any():
            metrics["acc1"] = float((best == truths)[is_known].mean())
        if is_known.any() and not is_known.all():
            metrics["unknown_auroc"] = auroc(is_known, scores)
        metrics["verdict_accuracy"] = float((verdicts == truths).mean())
        for name, among in (("known_rejected", is_known), ("unknown_rejected", ~is_known)):
            if among.any():
                metrics[name] = float((verdicts[among] == unknown).mean())
        details: Details = {
            "labels": self.card.class_names,
            "true_labels": truths.tolist(),
            "best_classes": best.tolist(),
            "best_scores": scores.tolist(),
            "verdicts": verdicts.tolist(),
            "threshold": threshold,
            "support": np.bincount(truths, minlength=unknown + 1).tolist(),
            "summary": metrics,
        }
        return metrics, details
