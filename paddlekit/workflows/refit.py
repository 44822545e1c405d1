"""Lets a model learn from the val images too, once they have scored it.

The checkpoint from before stays in the run's folder. The scores are its, and it stands in for
best_model wherever those images are scored again.
"""

from dataclasses import replace
from pathlib import Path

from paddlekit.engine import running
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.job import Job
from paddlekit.errors import TrainingError
from paddlekit.inference.evaluator import Details
from paddlekit.inference.learning import is_empty, is_guessing, unfound_classes
from paddlekit.inference.stored_details import load_details
from paddlekit.runtime import logging
from paddlekit.runtime.checks import counted
from paddlekit.stored.card import BEFORE_REFIT, ModelCard
from paddlekit.stored.folder import WEIGHTS
from paddlekit.workflows.plans.plan import Plan
from paddlekit.workflows.plans.planning import whole_set_for


def _last_if_best(job: Job) -> str | None:
    """The last epoch's folder, if it is the best and has learned, so that more steps may help."""
    details, last = load_details(job.folder.best_model), job.folder.newest()
    epoch = ModelCard.read(job.folder.best_model).completed_epochs
    is_sound = not (is_empty(details) or is_guessing(details))
    return str(last) if is_sound and last and last.name == f"epoch_{epoch}" else None


def _is_worse(job: Job, before: Details, after: Details, metric: str) -> bool:
    """Images that it has now learned can't show a gain. They can still show that it broke."""
    has_lost_a_class = is_empty(after) or len(unfound_classes(after)) > len(unfound_classes(before))
    return has_lost_a_class or bool(job.beats and job.beats(before, after, metric, 1))


def refitted(plan: Plan, job: Job) -> Checkpoint | None:
    """The model after a last stretch on all images, or None if the scored one should stay.

    All ranks must call this together. The plan's model ends as it began, and nothing is saved.
    """
    group = plan.start.group
    if not (job.val_set and (folder := group.on_main(lambda: _last_if_best(job)))):
        return None
    scored = Checkpoint.read_on_main(Path(folder), group)
    scored.optimizer = None
    assert scored.state is not None
    if group.is_main:
        images = counted(len(job.val_set), "val image")
        logging.info(f"Images are scarce, so it trains a quarter longer, with the {images} too.")
    try:
        last = running.refit(plan, job, whole_set_for(plan), scored.state)
    except TrainingError as error:
        logging.warning(f"{error} best_model stays the model that did not see val.")
        return None
    finally:
        plan.model.adopt(scored)
    if not group.is_main:
        return last
    before, metric = load_details(folder), next(iter(scored.card.eval_metrics))
    if not last.eval_details or _is_worse(job, before, last.eval_details, metric):
        logging.info("That made it worse, so best_model stays the model that did not see val.")
        return None
    card = replace(
        scored.card,
        trained_on=last.card.trained_on,
        trained_fingerprints=last.card.trained_fingerprints,
        recipe={**scored.card.recipe, BEFORE_REFIT: scored.card.checksums[WEIGHTS]},
    )
    return Checkpoint(card, last.weights)
