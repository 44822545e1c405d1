"""`paddlekit.train`: a folder of labelled images in, the best model out."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast

from typing_extensions import Unpack

from paddlekit.data.labels.ignoring import Ignore
from paddlekit.data.splits.trained import trained_among
from paddlekit.engine.checkpoint import Checkpoint, TrainState
from paddlekit.engine.run_folder import METRICS_FILE, REPORT_FILE
from paddlekit.errors import PaddlekitError
from paddlekit.inference.evaluator import Details
from paddlekit.inference.methods import assess
from paddlekit.inference.stored_details import details_json, load_details
from paddlekit.io import atomic
from paddlekit.options.choices import Chooser
from paddlekit.options.keywords import Settings
from paddlekit.options.kinds import Devices
from paddlekit.paddlex.models import Model
from paddlekit.runtime import clock, logging
from paddlekit.runtime.checks import counted
from paddlekit.runtime.names import Folders, FormatName, PathLike
from paddlekit.stored.folder import EVAL_DETAILS
from paddlekit.tasks import TaskName
from paddlekit.tasks.augmentation import Augment
from paddlekit.workflows import remarks
from paddlekit.workflows.outcome import judge
from paddlekit.workflows.plans.plan import FolderRequest, ModelChoice, Plan
from paddlekit.workflows.plans.planning import make_plan
from paddlekit.workflows.refit import refitted
from paddlekit.workflows.reports.cost import say_cost
from paddlekit.workflows.reports.model_page import (
    CHOSE_NOTHING,
    CHOSE_THE_EPOCH,
    review_of,
    save_report,
)


@clock.running()
def train(
    data: Folders,
    model: ModelChoice = None,
    *,
    task: TaskName | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    image_size: int | None = None,
    batch_size: int | None = None,
    devices: Devices = "auto",
    seed: int | None = None,
    resume: bool | PathLike = False,
    save_dir: PathLike = "output",
    tile: int | None = None,
    upright: bool | None = None,
    pairs: bool | None = None,
    format: FormatName | None = None,
    encoding: str | None = None,
    augment: Augment = None,
    unlabelled: PathLike | None = None,
    ignore: Ignore = None,
    **settings: Unpack[Settings],
) -> Model:
    """Train on a folder of labelled images, and return the best model.

    What is left at None is chosen for the data and the device, or taken from the resumed run.

    Args:
        data: A folder of labelled images, in any format that docs/formats.md lists. Or a list of
            folders, whose classes are matched by name.
        model: A name from `paddlekit models`, a class, or a model that you built.
        task: Such as 'cls', 'det' or 'seg'. By default, what the labels are for.
        backbone: For a detector or segmenter, such as 'ResNet50'.
        epochs: Passes over the data.
        image_size: In pixels: the long side that images are scaled to, or the side of a crop.
        batch_size: The total over all devices.
        devices: 'auto', 'cpu', a count, or a list of GPU ids.
        seed: Decides the split, the order and all else that is random.
        resume: A checkpoint folder, or True for the newest in `save_dir`.
        save_dir: The run's folder, which gets `best_model` and `report.html`.
        tile: Learn from windows of this side, and predict in them, instead of shrinking large
            photos. By default the size of the objects decides, and 0 takes the photos whole.
        upright: False ignores EXIF tags.
        pairs: True reads the images as pairs, and False singly. By default their names decide.
        format: Such as 'voc' or 'yolo', for a folder that can be read in two ways.
        encoding: Of its text files, such as 'gbk'. By default it is guessed.
        augment: 'none', names such as 'flip,colour', or 'no-flip' for the recipe's without one.
        unlabelled: A folder of more images, which the `teacher` labels.
        ignore: Classes that mark what nobody labelled, such as 'DontCare'.
        **settings: Training options, which override the recipe's. docs/reference.md lists them.
            Among them are `time_limit`, in seconds, and `teacher`, a model to learn from.

    Example:
        >>> model = pdx.train("my_photos", epochs=2, save_dir="first_try")
    """
    plan = make_plan(FolderRequest(**locals()))  # which has a field for each argument
    group, best = plan.start.group, plan.start.folder.best_model
    if group.is_main:
        _announce(plan)
    with contextlib.ExitStack() as cleanup:
        if plan.features:
            cleanup.callback(plan.features.clear)
        job, final = plan.run(), None
        if job and job.refit_share and group.on_main(best.exists):
            final = refitted(plan, job)
    if group.on_main(best.exists):
        plan.model.adopt(Checkpoint.read_on_main(best, group))
        group.on_main(lambda: _finish(plan, best, final))
        if plan.refit_share:
            plan.model.adopt(shipped := Checkpoint.read_on_main(best, group))
            plan.model.card.recipe = shipped.card.recipe
        if plan.takes_steps:
            group.on_main(lambda: judge(plan, load_details(best)))
        if group.is_main:
            say_cost(plan, data, best)
    return cast(Model, plan.model)


def _announce(plan: Plan) -> None:
    recipe, found, card = plan.recipe, plan.recipe.data, plan.model.card
    used = "train", found.scored_split
    counts = ", ".join(f"{len(found.splits.get(split, ()))} {split}" for split in used)
    drawn = f" (val held out with seed {card.recipe['split_seed']})" if found.split_digest else ""
    classes = counted(len(found.labels), "class")
    logging.info(f"Data: {found.layout}, {classes}, {counts} images{drawn}.")
    logging.info(f"Model: {card.model}({_listed(card.init_params, repr)}).")
    size = card.recipe["image_size"]
    choices = plan.start.choices
    limit = choices.time_limit
    length = f"{limit:g} s" if limit else counted(choices.epochs, "epoch")
    length = length if plan.takes_steps else "one pass"
    logging.info(f"Run: {length} at {size} px, on {recipe.kind.upper()}.")
    if limit and choices.chooser_of("num_epochs") is Chooser.USER:
        logging.warning("With time_limit, the time decides how many epochs there are.")
    changes = ", ".join(card.recipe["augment"]) or "none"
    logging.info(f"Transforms: {recipe.transforms_in_words}. Augmentation: {changes}.")
    if recipe.bands:
        logging.info(f"Bands: {recipe.channels}, each normalised by its own mean and deviation.")
    if tile := recipe.tile_size():
        own = card.windows
        overlap = f" that overlap by {own.overlap} px" if own else ""
        whole = ", and once whole for its large objects" if own and own.overview else ""
        logging.info(
            f"Tiles: the model sees each photo in windows of {tile} px{overlap}{whole}, now and "
            "when it predicts. --tile sets another side, and --tile 0 shrinks the photos instead."
        )
    for chooser in Chooser:
        chosen = plan.settings_by(chooser)
        if chooser is Chooser.RESUMED_RUN:  # It gives dozens, which its first log has listed.
            chosen = {name: chosen[name] for name in ("epochs", "time_limit") if chosen.get(name)}
        if chosen:
            logging.info(f"Settings from {chooser.value}: {_listed(chosen, str)}.")


def _listed(values: Mapping[str, object], spell: Callable[[object], str]) -> str:
    return ", ".join(f"{name}={spell(value)}" for name, value in values.items())


def _with_remarks(plan: Plan, best: Path, details: Details, is_refitted: bool) -> Details:
    """Add what flatters val's scores to the stored details, where `evaluate` finds it again."""
    assert plan.val_set is not None
    scored, is_drawn = plan.val_set.used_images(), bool(plan.recipe.data.split_digest)
    noted = remarks.look_alikes_in(scored) | ({"is_before_refit": True} if is_refitted else {})
    noted |= remarks.resemblance_of(scored, plan.train_set.used_images(), is_drawn)
    noted |= remarks.thresholds_set_by(plan.model.pipeline().decoder, {**details, **noted})
    if trained := trained_among(scored, plan.model.card):  # by the model that the run began with
        noted["trained_on"] = len(trained)
    last = TrainState.read(plan.start.folder.newest() or best)
    if last and last.progress.evaluations > 1 and last.progress.best_epoch != last.progress.epoch:
        noted["chosen_among"] = last.progress.evaluations
    if any(details.get(key) != value for key, value in noted.items()):
        atomic.write_unless_held(best / EVAL_DETAILS, details_json({**details, **noted}).encode())
    return {**details, **noted}


def _finish(plan: Plan, best: Path, final: Checkpoint | None) -> None:
    """The report is of the model that val scored. Only then does the `final` one replace it."""
    _save_report(plan, best, final is not None)
    if final:
        with plan.start.folder.locked():
            replace(final, eval_details=load_details(best)).write(best)
        scored = best.with_name(f"epoch_{final.card.completed_epochs}")
        logging.info(f"{best} has learned from all images. Its scores are those of {scored}.")


def _save_report(plan: Plan, best: Path, is_refitted: bool) -> None:
    """Report the evaluation that training stored. The model is saved, so a fault only warns."""
    if plan.val_set is None:
        return
    standing = CHOSE_THE_EPOCH if plan.takes_steps else CHOSE_NOTHING
    page, history = best.with_name(REPORT_FILE), best.with_name(METRICS_FILE)
    try:
        details = load_details(best)
        metrics = {**plan.model.card.eval_metrics, **details.get("summary", {})}
        if "files" not in details:  # the first release stored less
            details = assess(plan.model, plan.val_set, 1)[1][1]
        else:
            details = _with_remarks(plan, best, details, is_refitted)
        if not plan.model.card.operating_point:  # whose own table has said more
            logging.info(review_of(plan.model.card, details).verdict())
        if save_report(page, plan.model, plan.val_set, metrics, details, history, standing):
            logging.info(f"{page} shows the scores and the worst mistakes.")
    except (PaddlekitError, OSError, LookupError) as error:  # a resumed run's data may differ
        logging.warning(f"No {page} was written ({error}). Use `paddlekit evaluate --report`.")
