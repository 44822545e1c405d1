"""Makes the engine's request from a folder. The recipe chooses last, to suit the other choices."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import msgspec

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.spellings import spelt_like
from paddlekit.data.labels.class_ids import in_earlier_order, renumbered
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.labels.ignoring import names_in, with_ignored
from paddlekit.data.loading.bands import measure_bands
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.several.classes import absent_classes, sparing
from paddlekit.data.splits.choosing import with_sound_splits, with_val, without_trained_val
from paddlekit.data.splits.remembered import held_out_record, refuse_lost_split, split_seed
from paddlekit.engine.start import Start
from paddlekit.errors import UsageError
from paddlekit.inference.decoder import TiledDecoding
from paddlekit.models.base import BaseAPI
from paddlekit.models.subclasses import class_for
from paddlekit.nn.feature_cache import FeatureCache
from paddlekit.options.choices import Choices
from paddlekit.options.keywords import Settings
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.small_copies import PreparedImages
from paddlekit.runtime import cpu, logging
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.augmentation import chosen_kinds, close_mixing
from paddlekit.tasks.frozen_recipe import FrozenRecipe
from paddlekit.tasks.recipe import DeviceKind, Pretrained, Recipe
from paddlekit.tasks.search import Searched
from paddlekit.tasks.spec import TaskSpec
from paddlekit.tasks.zoo import model_classes
from paddlekit.weights.inputs import IMAGENET_FORM, expected_input
from paddlekit.workflows.plans.before_refit import with_unseen_val
from paddlekit.workflows.plans.network_choice import Builder
from paddlekit.workflows.plans.plan import FolderRequest, Plan, RunRecord, record_of
from paddlekit.workflows.plans.recipe_choice import choose_recipe
from paddlekit.workflows.plans.scarcity import LEAST_EPOCHS, REFIT_SHARE, allows_refit, is_scarce
from paddlekit.workflows.plans.student import lesson_for, with_students_splits
from paddlekit.workflows.plans.task_choice import choose_task, refuse_saving_inside
from paddlekit.workflows.plans.time_limit import ending_early
from paddlekit.workflows.plans.unlabelled import with_unlabelled

_MOST_LOADERS = 16


def device_kind(start: Start) -> DeviceKind:
    return "cpu" if start.devices[0] == "cpu" else "gpu"


def gpus_to_use(
    request: FolderRequest, start: Start, recipe: Recipe, earlier: RunRecord | None
) -> int | None:
    """How many of several GPUs 'auto' takes. It is None where the user or a launcher decides."""
    available = len(start.devices)
    is_decided = request.devices != "auto" or request.batch_size or start.group.world_size > 1
    if is_decided or available < 2:
        return None
    if earlier:  # Its batch was made for the GPUs that it started on.
        return min(earlier.gpus or available, available)
    if (count := recipe.gpus_filled(available)) < available:
        logging.info(f"{recipe.images} images fill {count} of the {available} GPUs.")
    return count


def on_gpus(start: Start, count: int | None) -> Start:
    if count is None:
        return start
    choices = replace(start.choices, user={**start.choices.user, "devices": count})
    return replace(start, devices=start.devices[:count], choices=choices)


def with_splits(
    task: TaskSpec,
    found: FolderData,
    seed: int,
    parent: ModelCard | None,
    teacher: ModelCard | None = None,
) -> FolderData:
    """The images keep the sides that they had for `parent`, the model that the run starts from."""
    found = with_val(with_sound_splits(found, parent), seed, parent)
    found = without_trained_val(found, [card for card in (parent, teacher) if card])
    task.data.check_splits(found)
    return found


def _with_earlier_ids(task: TaskSpec, found: FolderData, earlier: ModelCard | None) -> FolderData:
    if earlier is None or earlier.model_type != task.model_type:
        return found
    known = tasks.of_card(earlier).decoder_for(earlier).dataset_labels
    found = spelt_like(found, known or ())
    return renumbered(found, in_earlier_order(found.labels, known))


def _spared(
    task: TaskSpec, found: FolderData, parent: ModelCard | None, earlier: RunRecord | None
) -> list[str]:
    """The classes of the model that a run starts from, which the data lists but never labels."""
    if earlier:
        return absent_classes(found, earlier.spared)
    is_same_task = parent and parent.model_type == task.model_type
    return absent_classes(found, (parent.labels or ()) if parent and is_same_task else ())


def dataset_for(
    task: TaskSpec, recipe: Recipe, split: str, transforms: Chain, size: int
) -> Dataset:
    found = recipe.data
    entries = recipe.training_entries(size) if split == "train" else found.splits[split]
    dataset = task.data.dataset(found, entries, transforms, split=split, shuffle=split == "train")
    if split == "train" and (sampling := recipe.window_sampling(size)):
        dataset = dataset.in_windows(sampling)
    dataset.prepared = PreparedImages() if split == "val" else None
    if recipe.kind == "gpu":  # which leaves all cores but one to loading
        dataset.num_workers = min(_MOST_LOADERS, max(1, cpu.usable_cores() - 1))
    return dataset


def on_all_images(plan: Plan) -> Recipe:
    """The plan's recipe, with its val images among the training ones."""
    found = plan.recipe.data
    whole = replace(found, splits={"train": [*found.splits["train"], *found.splits["val"]]})
    return replace(plan.recipe, data=whole, tile=plan.recipe.tile_size() or 0)


def whole_set_for(plan: Plan) -> Dataset:
    """The plan's training set with its val images added, for a run that soon stops mixing."""
    close_mixing(transforms := plan.train_set.transforms, epochs=1)
    size = plan.model.card.recipe["image_size"]
    return dataset_for(plan.task, on_all_images(plan), "train", transforms, size)


def with_resumed_length(start: Start, epochs: int) -> Start:
    """Add the resumed run's count of epochs, which its checkpoint's settings do not hold."""
    user, resumed = dict(start.choices.user), {**start.choices.resumed, "num_epochs": epochs}
    if "num_epochs" in user and resumed.get("time_limit"):
        user.setdefault("time_limit", None)  # The user's epochs decide in place of that limit.
    return replace(start, choices=Choices(user, resumed))


def with_recipes_choices(
    start: Start,
    request: FolderRequest,
    recipe: Recipe,
    network: BaseAPI,
    size: int,
    fixed: Settings,
    lr_scale: float = 1.0,
) -> Start:
    """Let the recipe choose the options of a new run. It has already chosen those in `fixed`."""
    batch = request.batch_size or recipe.batch_size(len(start.devices), size)
    per_step = batch * int(request.settings.get("accumulate_steps", 1))
    steps = max(1, recipe.samples(size) // per_step)
    epochs = request.epochs or recipe.epochs(steps, size)
    chosen = {
        "num_epochs": epochs,
        "train_batch_size": batch,
        "keep_checkpoints": 1,
        **recipe.settings(steps, epochs, per_step, network, fixed | request.settings, lr_scale),
        **fixed,
        "shrink_batch": request.batch_size is None,
        "seed": 0,
    }
    return replace(start, choices=replace(start.choices, recipe=chosen))


def _recipe_for(
    request: FolderRequest,
    earlier: RunRecord | None,
    task: TaskSpec,
    found: FolderData,
    kind: DeviceKind,
) -> Recipe:
    tile = request.tile
    if tile and not task.recipe.trains_on_tiles:
        raise UsageError(
            f"{found.root} has labels for whole images, which no tile would keep. Leave out --tile."
        )
    if tile is None and request.image_size and task.recipe.size_is_long_side:
        tile = 0
    if earlier:
        searched = cast(Searched, earlier.searched)
        usual = task.recipe(found, kind, earlier.bands, earlier.colours, tile, searched=searched)
        return (earlier.is_frozen and usual.frozen_variant()) or usual
    channels = request.model.card.input_channel if isinstance(request.model, BaseAPI) else None
    bands = measure_bands([image for image, _ in found.splits["train"]], channels)
    return task.recipe(found, kind, bands, tile=tile)


def _with_augmentation(
    request: FolderRequest, earlier: RunRecord | None, recipe: Recipe, size: int
) -> Recipe:
    usual = (recipe.as_recorded(earlier.augment, size) if earlier else recipe).augmentation(size)
    return replace(recipe, augment=chosen_kinds(request.augment, usual, recipe.known_augmentation))


def _colours(network: BaseAPI, weights: Pretrained) -> dict[str, list[float]]:
    """Normalize's arguments, if the weights were not trained with ImageNet's."""
    form = expected_input(network, weights)
    if form is None or form == IMAGENET_FORM or not form.is_rgb:
        return {}
    return {"mean": list(form.mean), "std": list(form.std)}


def _split_seed(request: FolderRequest, start: Start) -> int:
    """A new run draws its split anew only if the user gives a seed."""
    splitter = start.parent or _teachers_card(start)
    if splitter and (start.resumed or request.seed is None):
        return split_seed(splitter)
    return request.seed or 0


def _teachers_card(start: Start) -> ModelCard | None:
    return start.teacher.card if start.teacher and start.teacher.card.labels else None


def _as_resumed(request: FolderRequest, start: Start, earlier: RunRecord) -> FolderRequest:
    """Fill in the arguments that the user left to the resumed run."""
    assert start.parent is not None and start.resumed is not None
    return replace(
        request,
        model=request.model or class_for(start.parent, BaseAPI, start.resumed.folder),
        task=request.task or tasks.of_card(start.parent).name,
        format=request.format or earlier.format,
        encoding=request.encoding or earlier.encoding,
        image_size=request.image_size or earlier.image_size,
        tile=earlier.tile or 0 if request.tile is None else request.tile,
        upright=start.parent.upright if request.upright is None else request.upright,
        pairs=start.parent.takes_pairs if request.pairs is None else request.pairs,
        unlabelled=request.unlabelled or earlier.unlabelled,
    )


def _split(
    request: FolderRequest,
    start: Start,
    earlier: RunRecord | None,
    task: TaskSpec,
    found: FolderData,
) -> FolderData:
    """The data as the run takes it: split, and with the class ids of any earlier model."""
    parent, teacher = start.parent, _teachers_card(start)
    if earlier and parent:
        found = with_ignored(found, request.ignore, earlier.ignore, parent.labels or [])
        refuse_lost_split(found, parent)
    else:
        found = with_ignored(found, request.ignore, [], [])
    # A student is scored on what its teacher never saw, unless it starts from a model of its own.
    found = with_splits(task, found, _split_seed(request, start), parent or teacher, teacher)
    found = _with_earlier_ids(task, found, teacher or parent)
    if request.unlabelled:
        refuse_saving_inside(request.unlabelled, request.save_dir)
        folder, upright = Path(request.unlabelled), request.upright in (None, True)
        found = with_unlabelled(task, found, folder, start.teacher, upright)
    return found


def make_plan(request: FolderRequest) -> Plan:
    model_classes()  # This defines them, since a teacher or the weights may be of any model.
    refuse_saving_inside(request.data, request.save_dir)
    request, start = request.started(request.model)
    earlier = record_of(start.resumed) if start.resumed else None
    if earlier:
        request = _as_resumed(request, start, earlier)
    ignored = names_in([*(earlier.ignore if earlier else ()), *names_in(request.ignore)])
    context = ReadContext(request.encoding, ignored, pairs=request.pairs)
    is_student = request.find is not None or bool(earlier and earlier.drafts)
    lesson = lesson_for(request, start, earlier) if is_student else None
    task, found, family = lesson[:3] if lesson else choose_task(request, context)
    request, start = with_unseen_val(request, start, found)
    if lesson:
        found = with_students_splits(lesson, _split_seed(request, start), start)
        found = _with_earlier_ids(task, found, _teachers_card(start) or start.parent)
    else:
        found = _split(request, start, earlier, task, found)
    found = sparing(found, spared := _spared(task, found, start.parent, earlier))

    recipe = _recipe_for(request, earlier, task, found, device_kind(start))
    refits = earlier.refits if earlier else not request.epochs
    refits = refits and is_scarce(found) and allows_refit(start.choices.values)
    if earlier:
        recipe = replace(recipe, model=family.kind if family else None)
    else:
        drafting = lesson.gflop if lesson else None
        recipe = choose_recipe(request, recipe, family, start.group, refits * REFIT_SHARE, drafting)
    start = on_gpus(start, gpus := gpus_to_use(request, start, recipe, earlier))
    size = request.image_size or recipe.image_size()
    recipe = _with_augmentation(request, earlier, recipe, size)
    network, weights = Builder(request, start, task, recipe, family, size).with_weights()
    if earlier:
        start = with_resumed_length(start, earlier.epochs)
    else:
        colours = start.group.on_main(lambda: _colours(network, weights or request.weights))
        recipe = replace(recipe, colours=colours)
        start, fixed = ending_early(start, recipe, size, refits * REFIT_SHARE)
        if weights:
            fixed["pretrain_weights"] = weights
        start = with_recipes_choices(start, request, recipe, network, size, fixed)

    windows = recipe.windows(size)
    record = RunRecord(
        model=network.card.model,
        image_size=size,
        epochs=start.choices.epochs,
        split_seed=_split_seed(request, start),
        split_digest=found.split_digest,
        bands=dict(recipe.bands),
        colours=dict(recipe.colours),
        tile=recipe.tile_size(),
        tile_overlap=windows.overlap if windows else None,
        tile_overview=bool(windows and windows.overview),
        format=request.format,
        encoding=request.encoding,
        gpus=gpus,
        is_frozen=isinstance(recipe, FrozenRecipe),
        held_out=held_out_record(found),
        augment=sorted(recipe.augmentation(size)),
        unlabelled=str(Path(request.unlabelled).absolute()) if request.unlabelled else None,
        source_side=round(recipe.usual_side(max))
        if issubclass(task.decoders[0], TiledDecoding)
        else None,
        ignore=ignored,
        unannotated=sorted({name for names in found.unannotated.values() for name in names}),
        spared=spared,
        refits=refits and start.choices.epochs >= LEAST_EPOCHS,
        drafts=found.root.name if lesson else None,
        agreement_with=lesson.agreement_with if lesson else None,
        searched=msgspec.to_builtins(dict(recipe.searched)),
    )
    network.card.recipe = msgspec.to_builtins(record)
    training, validating = recipe.train_transforms(size), recipe.eval_transforms(size)
    close_mixing(training, record.epochs)
    training.small_copies = recipe.training_cache(size)
    training.upright = validating.upright = request.upright in (None, True)
    val_set = None
    if found.scored_split in found.splits:
        val_set = dataset_for(task, recipe, found.scored_split, validating, size)
    train_set = dataset_for(task, recipe, "train", training, size)
    plan = Plan(
        model=network,
        train_set=train_set,
        val_set=val_set,
        start=start,
        features=recipe.tried.features if recipe.tried else None,
        task=task,
        recipe=recipe,
    )
    if record.refits and plan.takes_steps and not plan.has_own_loop:
        return replace(plan, refit_share=REFIT_SHARE, features=plan.features or FeatureCache())
    return plan
