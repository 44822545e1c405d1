"""The step from a network's outputs on a dataset to its metrics, which each task defines."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Companion, Decoder, Outputs, SomeDecoder
from paddlekit.inference.result import Result
from paddlekit.structures.operating_point import ClassScores
from paddlekit.structures.sample import Sample

Metrics = dict[str, Any]  # under PaddleX's names; most are numbers, and some a list by class
Details = dict[str, Any]  # what eval_details.json holds, whose keys depend on the task
Scores = tuple[Metrics, Details]
Scored = tuple[int, object]  # a sample's index, and what its task's evaluator kept of it
Kept = TypeVar("Kept")


class Metric(NamedTuple):
    """A score that rises with a model's quality, up to `best`."""

    name: str
    best: float = 1.0


class Evaluator(Companion[SomeDecoder], Generic[SomeDecoder, Kept]):
    """Keeps a little of each image, and then sums that up into metrics.

    What it keeps passes between processes, so it is small and made of plain data and arrays.
    """

    _module = "evaluator"
    metrics: ClassVar[Sequence[Metric]]
    """The first of these that an evaluation gives picks the best model. int8 guards them all."""

    def score_outputs(self, outputs: Outputs, sample: Sample) -> Kept:
        """What `summarise` needs to know of one image."""
        return self.score_result(self.decoder.result(outputs, sample), sample)

    def tile_decoder(self, sample: Sample) -> Decoder:
        """The decoder for the tiles of this labelled image, whose result is then scored."""
        return self.decoder

    def score_result(self, result: Result, sample: Sample) -> Kept:
        """The same from a result with all its rows, such as one that was made from tiles."""
        raise NotImplementedError

    def summarise(
        self, dataset: Dataset, scored: list[tuple[int, Kept]], metric: str | None = None
    ) -> Scores:
        """The metrics and the details, from each sample's index and what was kept of it.

        Counts are at the card's thresholds. If it has none, as in training, the details choose a
        `score_threshold` and `class_thresholds` for it. The dataset may have further classes after
        the model's own, and all of those are missed.
        """
        raise NotImplementedError

    def may_give(self, name: str) -> bool:
        """Whether this model can have a metric that its task's review explains."""
        return True

    def class_scores(self, details: Details) -> dict[int, ClassScores]:
        """The scores from which a threshold for a recall is chosen, by a dataset's class ids.

        It has every class that has a threshold, even one without objects, and a task without
        thresholds has none. The threshold of a lone class becomes the card's `score_threshold`.
        """
        return {}

    def drift(self, before: Details, after: Details) -> float:
        """The points of harm that two evaluations' details show, and their metrics may not."""
        return 0.0


def evaluator_for(decoder: Decoder) -> Evaluator[Decoder, object]:
    return Evaluator[Decoder, object].class_for(type(decoder))(decoder)


def metrics_in(decoder_class: type[Decoder], scores: Mapping[str, object]) -> list[Metric]:
    """The task's metrics that `scores` has, the main one first."""
    return [own for own in Evaluator.class_for(decoder_class).metrics if own.name in scores]


def main_score(decoder_class: type[Decoder], scores: Mapping[str, float]) -> tuple[str, float]:
    """The name and the value of the metric that picks the best model."""
    name = metrics_in(decoder_class, scores)[0].name
    return name, scores[name]
