"""From a classifier's outputs to its results."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from paddlekit.inference.decoder import Decoder, Outputs, Threshold
from paddlekit.inference.end_to_end import EndToEnd
from paddlekit.inference.logits import softmax
from paddlekit.inference.result import Result
from paddlekit.runtime import checks
from paddlekit.structures.sample import Sample
from paddlekit.tasks.cls.result import ClassResult
from paddlekit.tasks.cls.transforms import TRANSFORMS


class ImageScoring(Decoder):
    """The base for any task whose network gives each class one score for the whole image."""

    transforms = TRANSFORMS
    output_names: ClassVar[Sequence[str]] = ("predict",)
    labels_whole_images = True

    def class_scores(self, outputs: Outputs) -> np.ndarray:
        return outputs[0]

    def result(self, outputs: Outputs, sample: Sample, score_map: bool = False) -> Result:
        return ClassResult.ranked(self.class_scores(outputs), self.names, sample.source_size)


class Classification(ImageScoring):
    model_type, task_name = "classifier", "cls"

    def select(self, result: Result, topk: int, score_threshold: Threshold) -> Result:
        """The best class is the answer however low its score, so it has no own threshold."""
        best = result[: checks.whole_number("topk", topk)]
        return super().select(best, topk, None if score_threshold == "model" else score_threshold)

    def doubt(self, result: Result) -> float:
        """The doubt is 1 if the best two classes tie, and 0 if the best one is certain."""
        assert result.scores is not None
        return float(1 - result.scores[0] + result.scores[1:2].sum())


class ClassLogits(Classification):
    """Another tool's network that does not end in a softmax. It may yet give probabilities."""

    decoding = "foreign_logits"

    def logits(self, outputs: Outputs) -> np.ndarray:
        scores = outputs[0]
        are_shares = scores.min() >= 0 and np.allclose(scores.sum(axis=-1), 1, atol=1e-4)
        return super().logits(outputs) if are_shares else scores

    def class_scores(self, outputs: Outputs) -> np.ndarray:
        return softmax(self.logits(outputs), axis=-1)


class EndToEndScores(EndToEnd, ImageScoring):
    """The graph gives the best classes first, with their ids."""

    output_names: ClassVar[Sequence[str]] = ("scores", "class_ids")

    def class_scores(self, outputs: Outputs) -> np.ndarray:
        scores = np.zeros(self.card.num_classes, np.float32)
        scores[outputs[1]] = outputs[0]
        return scores


class EndToEndClasses(EndToEndScores, Classification):
    decoding = "final_classes"
