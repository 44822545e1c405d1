"""From a score for each class to the classes that are present, and to the metrics."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import (
    Decoder,
    Metric,
    Outputs,
    Scored,
    Scores,
    Threshold,
    score_mismatch,
)
from paddlekit.inference.end_to_end import THRESHOLDS
from paddlekit.inference.result import Result
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.runtime import checks, logging
from paddlekit.structures.sample import Sample
from paddlekit.tasks.cls.decoder import EndToEndScores
from paddlekit.tasks.cls.result import ClassResult
from paddlekit.tasks.cls.transforms import TRANSFORMS
from paddlekit.tasks.multilabel.metrics import score_tags


class Tagging(Decoder):
    model_type, task_name = "multilabel_classifier", "multilabel"
    transforms = TRANSFORMS
    metrics = (Metric("map"),)
    output_names: ClassVar[Sequence[str]] = ("predict",)
    labels_whole_images = has_thresholds = True

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        return ClassResult.ranked(outputs[0], self.names, sample.source_size)

    def select(self, result: Result, topk: int, score_threshold: Threshold) -> Result:
        """The whole list of classes would be no answer, so every route has a threshold."""
        return super().select(result, topk, "model" if score_threshold is None else score_threshold)

    def to_score(self, outputs: Outputs, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(sample.label, bool), outputs[0]

    def summarise(
        self, dataset: Dataset, scored: list[Scored], metric: str | None = None
    ) -> Scores:
        """F1 is at the model's own thresholds. Training has none yet, and so gets the best."""
        truth, scores = map(np.stack, zip(*(pair for _, pair in scored), strict=True))
        if absent := [dataset.labels[n] for n in np.flatnonzero(~truth.any(axis=0))]:
            logging.warning_once(
                "These classes are in no evaluated image, and are left out of map and f1: "
                f"{checks.first_few(absent)}."
            )
        own = self.own_thresholds().tolist() if self.card.class_thresholds else None
        return score_tags(truth, scores, dataset.labels, own)

    def mismatch(self, expected: Outputs, actual: Outputs) -> str | None:
        # Scores near 1 hide a wrong network as those near 0 do, so both ends are compared.
        return score_mismatch(expected[0], actual[0]) or score_mismatch(
            1 - expected[0], 1 - actual[0]
        )

    def finish(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        scores, ids = outputs[0].best()
        least = ids.graph.constant(self.own_thresholds(), np.float32, THRESHOLDS).take(ids)
        kept = (scores >= least).positions()
        return {"scores": scores.take(kept), "class_ids": ids.take(kept)}

    def finished(self) -> Decoder:
        return EndToEndTags(self.card)


class EndToEndTags(EndToEndScores, Tagging):
    decoding = "final_classes"
