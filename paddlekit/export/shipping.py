"""The thresholds that an export is asked to ship with."""

from typing import NamedTuple

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.operating_point import (
    RecallGoal,
    check_has_thresholds,
    with_score_threshold,
)
from paddlekit.inference.pipeline import Pipeline
from paddlekit.runtime import checks, logging
from paddlekit.stored.card import ModelCard


class Shipping(NamedTuple):
    """`card` has the thresholds, unless a `goal` is still to set them on the exported network."""

    card: ModelCard
    goal: RecallGoal | None = None

    @classmethod
    def asked(
        cls,
        decoder: Decoder,
        score_threshold: float | None,
        min_recall: float | None,
        data: Dataset | None,
    ) -> "Shipping":
        """With `data` alone, a recall that the model was given earlier is set again."""
        recall = checked_recall(decoder, score_threshold, min_recall)
        if data is not None and recall is None:
            raise UsageError("data (--data) is for min_recall (--min-recall), and for int8.")
        if score_threshold is not None:
            return cls(with_score_threshold(decoder, score_threshold))
        if data is None and min_recall is None:
            return cls(decoder.card)
        if not isinstance(data, Dataset):
            raise UsageError(
                "min_recall needs labelled images to set the thresholds on. Pass --data FOLDER, or "
                'in Python data=pdx.datasets.load(folder, "val").'
            )
        assert recall is not None
        return cls(decoder.card, RecallGoal(recall, data))

    def settled_on(self, pipeline: Pipeline) -> ModelCard:
        """The card for an export that gives the very scores of `pipeline`."""
        return self.goal.reach_in(pipeline).card if self.goal else self.card

    def say_if_unmeasured(self) -> None:
        """For an export that rounds otherwise than the model on which a recall was set."""
        if not self.goal and (recall := self.card.operating_point.get("min_recall")):
            logging.info(
                f"The thresholds for a recall of {recall:g} were set before this export, whose "
                "scores differ a little. With --data they are set on the file itself."
            )


def checked_recall(
    decoder: Decoder, score_threshold: float | None, min_recall: float | None
) -> float | None:
    """The recall that was asked for, or else the model's own unless a threshold replaces it."""
    if min_recall is None:
        own = decoder.card.operating_point.get("min_recall")
        return own if score_threshold is None else None
    if score_threshold is not None:
        raise UsageError(
            "min_recall (--min-recall) and score_threshold (--score-threshold) both set the "
            "thresholds. Give one of them."
        )
    check_has_thresholds(decoder, "min_recall")
    return checks.number("min_recall", min_recall, 1e-6, 1)
