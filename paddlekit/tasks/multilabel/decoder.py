"""From a score for each class to the classes that are present."""

import numpy as np

from paddlekit.inference.decoder import Outputs, Threshold
from paddlekit.inference.logits import log_of
from paddlekit.inference.result import Result
from paddlekit.tasks.cls.decoder import EndToEndScores, ImageScoring


class Tagging(ImageScoring):
    model_type, task_name = "multilabel_classifier", "multilabel"

    def logits(self, outputs: Outputs) -> np.ndarray:
        return log_of(outputs[0]) - log_of(1 - outputs[0])

    def select(self, result: Result, topk: int, score_threshold: Threshold) -> Result:
        """The whole list of classes would be no answer, so every route has a threshold."""
        return super().select(result, topk, "model" if score_threshold is None else score_threshold)


class EndToEndTags(EndToEndScores, Tagging):
    decoding = "final_classes"
