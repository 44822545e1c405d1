"""`paddlekit.train`: a folder of labelled images in, the best model out."""

import contextlib
from collections.abc import Callable, Mapping
from typing import cast

from typing_extensions import Unpack

from paddlekit.data.labels.ignoring import Ignore
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.inference.stored_details import load_details
from paddlekit.options.choices import Chooser
from paddlekit.options.find import Find
from paddlekit.options.keywords import Settings
from paddlekit.options.kinds import Devices
from paddlekit.paddlex.models import Model
from paddlekit.runtime import clock, logging
from paddlekit.runtime.checks import counted
from paddlekit.runtime.names import Folders, FormatName, PathLike
from paddlekit.stored.card import ModelCard
from paddlekit.tasks import TaskName
from paddlekit.tasks.augmentation import Augment
from paddlekit.workflows.finding.training_folders import remember_folders
from paddlekit.workflows.outcome import judge
from paddlekit.workflows.plans.plan import FolderRequest, ModelChoice, Plan
from paddlekit.workflows.plans.planning import make_plan
from paddlekit.workflows.plans.student import say_next_steps
from paddlekit.workflows.refit import refitted
from paddlekit.workflows.reports.cost import say_cost
from paddlekit.workflows.run_report import finish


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
    find: Find | None = None,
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
        find: For photos without labels, what to find, such as "raccoon,cat". OWLViT drafts labels
            into `save_dir`, and a small model learns them and any corrections of them.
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
        group.on_main(lambda: finish(plan, final))
        if plan.refit_share:
            plan.model.adopt(shipped := Checkpoint.read_on_main(best, group))
            plan.model.card.recipe = shipped.card.recipe
        if plan.takes_steps:
            group.on_main(lambda: judge(plan, load_details(best)))
        if group.is_main:
            drafts = plan.recipe.data.root if plan.model.card.recipe.get("drafts") else None
            remember_folders(ModelCard.read(best), drafts or data)
            say_cost(plan, drafts or data, best)
            if drafts:
                say_next_steps(plan, best)
    return cast(Model, plan.model)


def _announce(plan: Plan) -> None:
    recipe, found, card = plan.recipe, plan.recipe.data, plan.model.card
    used = "train", found.scored_split
    counts = ", ".join(f"{len(found.splits.get(split, ()))} {split}" for split in used)
    drawn = f" (val held out with seed {card.recipe['split_seed']})" if found.split_digest else ""
    classes = counted(len(found.labels), "class")
    logging.info(f"Data: {found.layout}, {classes}, {counts} images{drawn}.")
    if teacher := card.agreement_with:
        logging.info(f"Val has only drafts, so scores are agreement with the teacher, {teacher}.")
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
