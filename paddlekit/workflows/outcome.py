"""Judges a finished run: one whose model has learned nothing must not pass for a success."""

from pathlib import Path

import numpy as np

from paddlekit.engine.checkpoint import TrainState
from paddlekit.engine.run_folder import RunFolder
from paddlekit.errors import TrainingError
from paddlekit.inference.learning import Details, is_empty, is_guessing, unfound_classes
from paddlekit.inference.methods import run_evaluation
from paddlekit.runtime import checks, logging
from paddlekit.tasks.probing.examples import classes_in_turn
from paddlekit.workflows.plans.plan import Chooser, Plan

_FEWEST_STEPS = 100  # A run that the user has cut shorter only tries out the set-up.
_FEWEST_MISSED = 5  # A good model may miss fewer images or objects by bad luck.
_IMAGES_LOOKED_AT = 40


def _symptom(details: Details) -> str | None:
    if is_empty(details):
        found = np.array(details["f1"]).argmax()
        if found in unfound_classes(details) or not details["f1"][found]:
            return "it finds none of the classes in val"
        return f"it takes everything in val for {details['labels'][found]!r}"
    return "it does no better on val than guessing" if is_guessing(details) else None


def _was_cut_short(plan: Plan, folder: RunFolder) -> bool:
    state = TrainState.read(folder.newest() or folder.best_model)
    if state is None or state.progress.step >= _FEWEST_STEPS:
        return False
    is_whole = state.progress.epoch >= plan.epochs.value and not plan.time_limit
    return plan.epochs.by is not Chooser.RECIPE or not is_whole


def _has_learned_its_own_images(plan: Plan) -> bool:
    """The second opinion where val is too small to tell. Each class takes its turn."""
    found, val_set = plan.recipe.data, plan.val_set
    assert val_set is not None
    entries = classes_in_turn(found)[:_IMAGES_LOOKED_AT]
    seen = plan.task.data.dataset(found, entries, val_set.transforms, tile=plan.recipe.tile_size())
    return not _symptom(run_evaluation(plan.network, seen, 1)[1])


def judge(plan: Plan, details: Details, save_dir: Path) -> None:
    """`details` are those of the best model's evaluation. All of the run's files stay."""
    if not (symptom := _symptom(details)):
        return
    if _was_cut_short(plan, RunFolder(save_dir)):
        logging.warning(f"This short run has learned nothing yet: {symptom}. Train for longer.")
        return
    missed = sum(details["support"][number] for number in unfound_classes(details))
    if is_empty(details) and missed < _FEWEST_MISSED and _has_learned_its_own_images(plan):
        logging.warning(
            f"The model has learned its training images, but {symptom}. That rests on only "
            f"{checks.counted(missed, 'example')}, so add more to see how good it is."
        )
        return
    own = plan.settings_by(Chooser.USER)
    retry = f"train without your own {checks.first_few(own, 5)}, " if own else ""
    raise TrainingError(
        f"The model has learned nothing: {symptom}. Its files are kept in {save_dir}. Look at "
        f"the labels on the page of `paddlekit check`. If they are right, {retry}add images, "
        "or raise --image-size in case what marks a class is small."
    )
