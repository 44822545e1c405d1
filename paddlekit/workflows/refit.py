"""Lets a model learn from the val images too, once they have scored it.

The checkpoint from before stays in the run's folder. Unless folds have scored the model, the scores
are that checkpoint's, and it stands in for best_model wherever those images are scored again.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from paddlekit.engine import lineage, running
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.job import Job
from paddlekit.errors import TrainingError
from paddlekit.inference.evaluator import Details, main_score
from paddlekit.inference.learning import is_empty, is_guessing, is_too_small, unfound_classes
from paddlekit.inference.stored_details import load_details
from paddlekit.runtime import logging
from paddlekit.runtime.checks import counted
from paddlekit.stored.card import BEFORE_REFIT, ModelCard
from paddlekit.stored.folder import WEIGHTS
from paddlekit.tasks.closed_form import ClosedForm
from paddlekit.weights.state import state_of
from paddlekit.workflows.folds import FoldScores, scored_by_folds
from paddlekit.workflows.plans.plan import Plan
from paddlekit.workflows.plans.planning import on_all_images, whole_set_for


class Refitted(NamedTuple):
    checkpoint: Checkpoint
    folds: FoldScores | None = None
    """The scores of the model, or of the part of it that has a closed form."""
    is_scored_by_folds: bool = False


def _has_failed(details: Details) -> bool:
    return not is_too_small(details) and (is_empty(details) or is_guessing(details))


def _last_if_best(job: Job) -> str | None:
    """The last epoch's folder, if it is the best and has learned, so that more steps may help."""
    details, last = load_details(job.folder.best_model), job.folder.newest()
    is_best = (
        last and last.name == f"epoch_{ModelCard.read(job.folder.best_model).completed_epochs}"
    )
    return str(last) if is_best and not _has_failed(details) else None


def _is_worse(job: Job, before: Details, after: Details, metric: str) -> bool:
    """Images that it has now learned can't show a gain. They can still show that it broke."""
    has_lost_a_class = len(unfound_classes(after)) > len(unfound_classes(before))
    return has_lost_a_class or bool(job.beats and job.beats(before, after, metric, 1))


def _takes_last_stretch(plan: Plan, job: Job, scored: Checkpoint, folder: str) -> bool:
    """Train the plan's model on, and say whether it is to be kept. All ranks must call this."""
    group, metric = plan.start.group, next(iter(scored.card.eval_metrics))
    assert scored.state is not None and job.val_set is not None
    if group.is_main:
        images = counted(len(job.val_set), "val image")
        logging.info(f"Images are scarce, so it trains a quarter longer, with the {images} too.")
    try:
        last = running.refit(plan, job, whole_set_for(plan), scored.state)
    except TrainingError as error:
        logging.warning(f"{error} best_model stays the model that did not see val.")
        return False
    after = last.eval_details
    if group.on_main(lambda: not after or _is_worse(job, load_details(folder), after, metric)):
        logging.info("That made it worse, so best_model stays the model that did not see val.")
        return False
    plan.model.adopt(replace(scored, weights=last.weights))
    return True


def _finished(plan: Plan, scored: Checkpoint, is_closed_form: bool) -> Refitted:
    """Fit any part that has a closed form again, and give the plan's model as a checkpoint."""
    model, recipe, folds = plan.model, on_all_images(plan), None
    assert plan.val_set is not None
    if isinstance(recipe, ClosedForm):
        folded = recipe.refit(model, plan.val_set.transforms, plan.features)
        folds = scored_by_folds(model, recipe.data, folded) if folded else None
    card = replace(scored.card, recipe={**scored.card.recipe})
    card.trained_on = lineage.remember_images(card, plan.val_set, None)
    card.recipe[BEFORE_REFIT] = scored.card.checksums[WEIGHTS]
    if is_scored := bool(is_closed_form and folds):
        assert folds is not None
        card.eval_metrics = dict([main_score(model.decoder_class, folds.scores[0])])
    return Refitted(Checkpoint(card, state_of(model.net)), folds, is_scored)


def refitted(plan: Plan, job: Job) -> Refitted | None:
    """The model once it has learned all images, on rank 0, or None if the scored one is to stay.

    All ranks must call this together. It saves nothing, but changes the plan's model.
    """
    group, recipe = plan.start.group, plan.recipe
    if not (folder := group.on_main(lambda: _last_if_best(job))):
        return None
    scored = replace(Checkpoint.read_on_main(Path(folder), group), optimizer=None)
    is_closed_form = isinstance(recipe, ClosedForm) and recipe.is_all_closed_form
    if not (is_closed_form or _takes_last_stretch(plan, job, scored, folder)):
        return None
    return _finished(plan, scored, is_closed_form) if group.is_main else None
