"""A run's `min_recall`: thresholds for it in each checkpoint, and exact ones in `best_model`."""

import dataclasses
from collections.abc import Sequence

from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.job import Job, Request
from paddlekit.errors import UsageError
from paddlekit.inference.evaluator import Scored, Scores
from paddlekit.inference.operating_point import (
    RecallGoal,
    check_has_thresholds,
    estimated_for,
    under,
)
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.stored_details import load_details
from paddlekit.io.text.plain import to_plain
from paddlekit.options.settings import TrainSettings
from paddlekit.stored.folder import EVAL_DETAILS

_OF_TRAINING = ("loss", "best_f1")


def check_possible(request: Request, settings: TrainSettings) -> None:
    """Refuse before the run what could not be done after it."""
    model, resumed = request.model, request.start.resumed
    if resumed and not resumed.checkpoint.state:  # A model that takes no steps stores no settings.
        stored = resumed.checkpoint.card.operating_point.get("min_recall")
        settings.min_recall = settings.min_recall or stored
    if settings.min_recall is None:
        return
    check_has_thresholds(model.decoder_class(model.card), "min_recall")
    if request.val_set is None:
        raise UsageError(
            "min_recall sets the thresholds on the val images, and this run has none. Add a val "
            "split (eval_dataset= in a model's own train)."
        )


def at_recall(
    pipeline: Pipeline, dataset: Dataset, scored: Sequence[Scored], scores: Scores, recall: float
) -> Scores:
    """An epoch's scores again, at thresholds for the recall. The network is not run for that.

    The best F1 is kept beside them, since it still says whether a class has been learned.
    """
    card = estimated_for(pipeline.decoder, scores[1], recall)
    metrics, details = under(pipeline, card).summarise(dataset, list(scored))
    chosen = {"score_threshold": card.score_threshold, "class_thresholds": card.class_thresholds}
    chosen = {key: value for key, value in chosen.items() if value is not None}
    return metrics, {**details, **chosen, "best_f1": scores[1].get("f1", [])}


def settle_best(job: Job) -> None:
    """Set best_model's thresholds on its val images as prediction sees them, and say the cost."""
    folder, recall = job.folder.best_model, job.settings.min_recall
    if recall is None or job.val_set is None or not folder.exists():
        return
    best = Checkpoint.read(folder)
    job.model.adopt(best)
    card, (_, details) = RecallGoal(recall, job.val_set).reach_in(job.model.pipeline())
    earlier = load_details(folder) if (folder / EVAL_DETAILS).exists() else {}
    earlier.setdefault("best_f1", earlier.get("f1"))
    kept = {key: earlier[key] for key in _OF_TRAINING if earlier.get(key) is not None}
    settled = best.card.with_thresholds_of(card)
    dataclasses.replace(best, card=settled, eval_details=to_plain({**details, **kept})).write(
        folder
    )
