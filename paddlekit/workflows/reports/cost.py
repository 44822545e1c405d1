"""What a trained model costs to run, and how to get a faster one."""

import shlex
from pathlib import Path

from paddlekit.data.several.reading import folders_in
from paddlekit.errors import PaddlekitError
from paddlekit.nn.programs import device_of
from paddlekit.runtime import logging
from paddlekit.runtime.names import Folders
from paddlekit.stored.folder import megabytes, open_model_folder
from paddlekit.workflows.plans.plan import Plan
from paddlekit.workflows.reports.predicting import least_seconds, work_for


def say_cost(plan: Plan, data: Folders, best: Path) -> None:
    """Log the model's size and speed. It is saved by now, so a failure here is only a warning."""
    try:
        image = (plan.val_set or plan.train_set).image(0)
        latency = least_seconds(work_for(plan.model.pipeline(), image))
    except PaddlekitError as error:
        logging.warning(f"The model could not be timed: {error}")
        return
    device = device_of(plan.model.net).partition(":")[0].upper()
    size = megabytes(*open_model_folder(best))
    folder, folders = str(best.parent), list(map(str, folders_in(data)))
    # A folder of drafts alone can't be trained on without the words, but int8 is measured on it.
    if (smaller := plan.recipe.smaller_model()) and not plan.model.card.recipe.get("drafts"):
        words = ["train", *folders, "--task", plan.task.name, *smaller]
        if plan.takes_steps:
            words += ["--teacher", str(best)]
        words += ["--save-dir", f"{folder}_small" if best.parent.name else "small"]
    elif plan.val_set is None:  # on which int8 would be measured
        words = ["train", *folders, "--task", plan.task.name, "--image-size"]
        words += [str(plan.model.card.recipe["image_size"] * 3 // 4), "--save-dir", "small"]
    else:
        words = ["export", str(best), "--format", "int8"]
        words += [word for name in folders for word in ("--data", name)]
        words += ["--save-dir", str(best.with_name("int8"))]
    logging.info(
        f"The model has {size:.3g} MB, and takes {1000 * latency:.0f} ms for an image "
        f"on this {device}. For a faster one: {shlex.join(['paddlekit', *words])}"
    )
