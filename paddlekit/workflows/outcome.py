"""Judges a finished run: one whose model has learned nothing must not pass for a success."""

from paddlekit.engine.checkpoint import TrainState
from paddlekit.errors import TrainingError
from paddlekit.inference.learning import Details, best_f1, is_empty, is_guessing, unfound_classes
from paddlekit.inference.methods import run_evaluation
from paddlekit.inference.operating_point import Rethresholded
from paddlekit.options.choices import Chooser
from paddlekit.runtime import checks, logging
from paddlekit.tasks.probing.examples import classes_in_turn
from paddlekit.workflows.plans.plan import Plan

_FEWEST_STEPS = 100  # A run that the user has cut shorter only tries out the set-up.
_FEWEST_MISSED = 5  # A good model may miss fewer images or objects by bad luck.
_IMAGES_LOOKED_AT = 40


def _symptom(details: Details) -> str | None:
    if is_empty(details):
        found = best_f1(details).argmax()
        if found in unfound_classes(details) or not best_f1(details)[found]:
            return "it finds none of the classes in val"
        return f"it takes everything in val for {details['labels'][found]!r}"
    return "it does no better on val than guessing" if is_guessing(details) else None


def _was_cut_short(plan: Plan) -> bool:
    folder, choices = plan.start.folder, plan.start.choices
    state = TrainState.read(folder.newest() or folder.best_model)
    if state is None or state.progress.step >= _FEWEST_STEPS:
        return False
    is_whole = state.progress.epoch >= choices.epochs and not choices.time_limit
    return choices.chooser_of("num_epochs") is not Chooser.RECIPE or not is_whole


def _has_learned_its_own_images(plan: Plan) -> bool:
    """Score the model on some training images of each class, where val is too small to tell."""
    found, val_set = plan.recipe.data, plan.val_set
    assert val_set is not None
    entries = classes_in_turn(found)[:_IMAGES_LOOKED_AT]
    seen = plan.task.data.dataset(found, entries, val_set.transforms)
    # Thresholds from a val set in which nothing was found say nothing, so the best are taken.
    untuned = Rethresholded(plan.model, plan.model.card.without_thresholds())
    return not _symptom(run_evaluation(untuned, seen, 1)[1])


def judge(plan: Plan, details: Details) -> None:
    """Raise if the best model's evaluation shows that it has learned nothing. Its files stay."""
    if not (symptom := _symptom(details)):
        return
    if _was_cut_short(plan):
        logging.warning(f"This short run has learned nothing yet: {symptom}. Train for longer.")
        return
    missed = sum(details["support"][number] for number in unfound_classes(details))
    if is_empty(details) and missed < _FEWEST_MISSED and _has_learned_its_own_images(plan):
        logging.warning(
            f"The model has learned its training images, but {symptom}. That rests on only "
            f"{checks.counted(missed, 'example')}, so add more to see how good it is."
        )
        return
    own, folder = plan.settings_by(Chooser.USER), plan.start.folder.path
    retry = f"train without your own {checks.first_few(own, 5)}, " if own else ""
    raise TrainingError(
        f"The model has learned nothing: {symptom}. Its files are kept in {folder}. "
        f"Look at the labels on the page of `paddlekit check`. If they are right, {retry}add "
        "images, or raise --image-size in case what marks a class is small."
    )
