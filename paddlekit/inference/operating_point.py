"""Gives a model the thresholds that a user asks for: one score for all classes, or a recall."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError, UsageError
from paddlekit.inference import recall_report
from paddlekit.inference.decoder import Decoder, ObjectDecoding
from paddlekit.inference.evaluator import Details, Scores, evaluator_for
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.methods import Predictions, predictions_for
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.protocols import HasPipeline
from paddlekit.inference.remembering import RememberingRunner
from paddlekit.runtime import checks, logging
from paddlekit.stored.card import ModelCard
from paddlekit.structures.operating_point import NEVER, ClassScores, hits_needed, threshold_for

Opener = Callable[[ModelCard], Pipeline]
"""Gives the model as it would ship with that card's thresholds."""

_MOST_PASSES, _BATCH = 5, 8
_LOWEST = 0.01  # Under this, a detector's boxes are noise that lies on an object by chance.
NO_RECALL = (
    "min_recall (--min-recall) sets a threshold for each class, and this model has one for all. "
    "Train it with --false-alarms, or give that threshold with --score-threshold."
)


@dataclass
class Rethresholded:
    """Another model's network under this card, which differs from its own in the thresholds."""

    model: HasPipeline
    card: ModelCard

    def pipeline(self, device: str | None = None) -> Pipeline:
        return under(self.model.pipeline(device), self.card)


@dataclass
class _Opened:
    opened: Pipeline
    card: ModelCard

    def pipeline(self, device: str | None = None) -> Pipeline:
        return self.opened


def under(pipeline: Pipeline, card: ModelCard) -> Pipeline:
    return replace(pipeline, decoder=pipeline.decoder.with_card(card))


def check_has_thresholds(decoder: Decoder, option: str) -> None:
    if not graph_for(decoder).has_thresholds:
        unit = "pixel" if decoder.gives_maps else "image"
        raise UsageError(
            f"{option} (--{option.replace('_', '-')}) can't act on a {decoder.card.model_type}, "
            f"which has no threshold: each {unit} gets its best class. To hold it to a recall, "
            'use `paddlekit evaluate --require "recall>=0.99"`.'
        )


def with_score_threshold(decoder: Decoder, threshold: float) -> ModelCard:
    """The decoder's card with one threshold for every class.

    A floor that was lowered for a recall stays there, or a lower threshold would find less.
    """
    check_has_thresholds(decoder, "score_threshold")
    threshold = checks.number("score_threshold", threshold, 0, 1)
    if threshold < (floor := decoder.least_score):
        logging.info(
            f"This model looks at no score under {floor:.2g}, so a threshold of {threshold:g} "
            "gives nothing fainter."
        )
    return decoder.card.with_score_floor(floor).with_one_threshold(threshold)


def _own(decoder: Decoder, classes: Mapping[int, ClassScores]) -> dict[int, float]:
    """The present threshold of each of these classes that the model has."""
    own = decoder.own_thresholds()[decoder.first_class :].tolist()
    return {number: own[number] for number in classes if number < len(own)}


def _carrying(card: ModelCard, thresholds: Mapping[int, float], recall: float) -> ModelCard:
    values = list(thresholds.values())
    return replace(
        card.without_thresholds(),
        score_threshold=min(values),
        class_thresholds=values if len(values) > 1 else None,
        operating_point={"min_recall": recall},
    )


def _chosen(
    decoder: Decoder, classes: Mapping[int, ClassScores], recall: float
) -> dict[int, float]:
    """A class of which nothing can be found keeps the threshold that it has."""
    own = _own(decoder, classes)
    return {number: threshold_for(classes[number], recall) or own[number] for number in own}


def estimated_for(decoder: Decoder, details: Details, recall: float) -> ModelCard:
    """The card with thresholds for `recall`, from an evaluation that was made at others."""
    classes = evaluator_for(decoder).class_scores(details)
    return _carrying(decoder.card, _chosen(decoder, classes, recall), recall)


def _falls_short(scores: ClassScores, threshold: float, recall: float) -> bool:
    return any(
        (own.positives >= threshold).sum() < hits_needed(len(own.positives), recall)
        for own in (scores.by_kind().values() or [scores])
    )


class Measured(NamedTuple):
    """A card with thresholds for a recall, and the evaluation at exactly those."""

    card: ModelCard
    scores: Scores


@dataclass(frozen=True)
class RecallGoal:
    """The least recall of each class, and the labelled images on which to set it."""

    recall: float
    dataset: Dataset

    def reach(self, card: ModelCard, open_model: Opener) -> Measured:
        """Set the thresholds, and say what they cost.

        Thresholds change what a detector keeps: which class an object gets, how many faint boxes
        there is room for, and how a crowd is looked at. So each choice is scored as it would ship,
        and lowered if it falls short there.
        """
        logging.info(f"Setting the thresholds for a recall of {self.recall:g}.")
        made = self._predictions(open_model(card))
        decoder, scores, classes = _measured(made)
        if not classes:
            raise UsageError(NO_RECALL)
        if not any(len(classes[number].positives) for number in _own(decoder, classes)):
            raise DataError(
                f"min_recall needs labelled examples of what the model should find, and the "
                f"{checks.counted(len(self.dataset), 'scored image')} have none. Add some to val."
            )
        first = _own(decoder, classes)
        # An evaluation drops the faintest boxes, which may be the very ones that are lacking.
        deeper = {
            number: min(threshold, _LOWEST)
            for number, threshold in first.items()
            if _falls_short(classes[number], NEVER / 2, self.recall)
        }
        if deeper:
            probe = _carrying(
                card, {**_chosen(decoder, classes, self.recall), **deeper}, self.recall
            )
            classes = _measured(self._again(made, probe, open_model))[2]
        thresholds = _chosen(decoder, classes, self.recall)
        for _ in range(_MOST_PASSES):
            card = _carrying(card, thresholds, self.recall)
            decoder, scores, classes = _measured(self._again(made, card, open_model))
            again = _chosen(decoder, classes, self.recall)
            lower = {
                number: again[number]
                for number, threshold in thresholds.items()
                if again[number] < threshold
                and _falls_short(classes[number], threshold, self.recall)
            }
            if not lower:
                break
            thresholds = {**thresholds, **lower}
        names = scores[1]["labels"]
        point = recall_report.measured(classes, _own(decoder, classes), names, self.recall)
        recall_report.announce(point)
        return Measured(replace(card, operating_point=dict(point)), scores)

    def reach_in(self, pipeline: Pipeline) -> Measured:
        """The same for a model whose network does not depend on its thresholds."""
        pipeline = replace(pipeline, runner=RememberingRunner(pipeline.runner))
        return self.reach(pipeline.card, lambda card: under(pipeline, card))

    def _predictions(self, pipeline: Pipeline) -> Predictions:
        return predictions_for(_Opened(pipeline, pipeline.card), self.dataset, _BATCH)

    def _again(self, first: Predictions, card: ModelCard, open_model: Opener) -> Predictions:
        """The network is run again only where other thresholds change which rows there are."""
        decoder, own = first.pipeline.decoder, first.pipeline.card
        is_same = own.operating_point and own.thresholds == card.thresholds
        if is_same or not isinstance(decoder, ObjectDecoding):
            return first._replace(pipeline=under(first.pipeline, own.with_thresholds_of(card)))
        with logging.at_most(logging.ERROR):  # Its remarks on the data have been made.
            return self._predictions(open_model(card))


def _measured(made: Predictions) -> tuple[Decoder, Scores, dict[int, ClassScores]]:
    decoder, scores = made.pipeline.decoder, made.scores()
    return decoder, scores, evaluator_for(decoder).class_scores(scores[1])
