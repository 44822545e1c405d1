"""Makes the plan of a run. The recipe chooses last, so that its choices suit the others."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import msgspec

from paddlekit import tasks
from paddlekit.data.labels.annotations import allowing_unlisted
from paddlekit.data.labels.class_ids import in_earlier_order, renumbered
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.labels.ignoring import names_in, with_ignored
from paddlekit.data.loading.bands import measure_bands
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.choosing import with_sound_splits, with_val, without_trained_val
from paddlekit.data.splits.remembered import held_out_record, refuse_lost_split, split_seed
from paddlekit.engine.group import Group
from paddlekit.engine.lineage import card_of_teacher, card_of_weights
from paddlekit.errors import UsageError
from paddlekit.io.text.encodings import one_dataset
from paddlekit.models.base import BaseAPI
from paddlekit.options.keywords import Settings
from paddlekit.options.kinds import Devices
from paddlekit.parallel.devices import training_devices
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.small_copies import PreparedImages
from paddlekit.runtime import checks, cpu, logging, stack
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.augmentation import chosen_kinds, close_mixing
from paddlekit.tasks.frozen_recipe import FrozenRecipe
from paddlekit.tasks.recipe import SMALLEST_SIZE, DeviceKind, Pretrained, Recipe
from paddlekit.tasks.spec import TaskSpec
from paddlekit.weights.inputs import IMAGENET_FORM, expected_input
from paddlekit.workflows.plans.network_choice import Builder
from paddlekit.workflows.plans.plan import (
    Choice,
    Chooser,
    Plan,
    Request,
    ResumedRun,
    RunRecord,
    choose,
)
from paddlekit.workflows.plans.recipe_choice import choose_recipe
from paddlekit.workflows.plans.resuming import resumed_run, with_sources_found
from paddlekit.workflows.plans.task_choice import choose_task, refuse_saving_inside
from paddlekit.workflows.plans.unlabelled import labelling_teacher, with_unlabelled


class Hardware(NamedTuple):
    kind: DeviceKind
    ranks: int
    devices: Devices


_MOST_LOADERS = 16


def hardware_for(request: Request, group: Group) -> Hardware:
    if group.world_size > 1:  # a launcher has decided
        return Hardware("gpu" if stack.gpu_count() else "cpu", group.world_size, request.devices)
    places = training_devices(request.devices)
    return Hardware("cpu" if places[0] == "cpu" else "gpu", len(places), request.devices)


def gpus_to_use(
    request: Request, hardware: Hardware, recipe: Recipe, earlier: RunRecord | None
) -> int | None:
    """How many of several GPUs 'auto' takes. None where that is not the recipe's to say."""
    if request.devices != "auto" or hardware.ranks < 2 or request.batch_size is not None:
        return None
    if earlier:  # whose batch was made for the GPUs that it started on
        return min(earlier.gpus or hardware.ranks, hardware.ranks)
    if (count := recipe.gpus_filled(hardware.ranks)) < hardware.ranks:
        logging.info(f"{recipe.images} images fill {count} of the {hardware.ranks} GPUs.")
    return count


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


def _parent(request: Request, resumed: ResumedRun | None) -> ModelCard | None:
    if resumed:
        return resumed.card
    is_trained = isinstance(request.model, BaseAPI) and request.model.has_weights
    if is_trained and "pretrain_weights" not in request.settings:
        return cast(BaseAPI, request.model).card
    return card_of_weights(request.weights)


def _with_earlier_ids(task: TaskSpec, found: FolderData, earlier: ModelCard | None) -> FolderData:
    if earlier is None or earlier.model_type != task.model_type:
        return found
    known = tasks.of_card(earlier).decoder_for(earlier).dataset_labels
    return renumbered(found, in_earlier_order(found.labels, known))


def dataset_for(
    task: TaskSpec, recipe: Recipe, split: str, transforms: Chain, size: int
) -> Dataset:
    found, tile = recipe.data, recipe.tile_size()
    entries = recipe.training_entries(size) if split == "train" else found.splits[split]
    dataset = task.data.dataset(
        found, entries, transforms, split=split, shuffle=split == "train", tile=tile
    )
    dataset.prepared = PreparedImages() if split == "val" else None
    if recipe.kind == "gpu":  # which leaves all cores but one to loading
        dataset.num_workers = min(_MOST_LOADERS, max(1, cpu.usable_cores() - 1))
    return dataset


class Pace(NamedTuple):
    """How long and in what steps a run learns."""

    epochs: Choice[int]
    batch_size: Choice[int] | None
    options: dict[str, Choice[object]]


def resumed_pace(request: Request, epochs: int, time_limit: float | None) -> Pace:
    """Its checkpoint has whatever the user does not change. The other two are that run's."""
    batch = None if request.batch_size is None else Choice(request.batch_size, Chooser.USER)
    seed = {} if request.seed is None else {"seed": request.seed}
    options = {n: Choice[object](v, Chooser.USER) for n, v in {**request.settings, **seed}.items()}
    if time_limit:  # the user's epochs, if any, decide in its place
        kept = Choice[object](time_limit, Chooser.RESUMED_RUN)
        options.setdefault("time_limit", Choice(None, Chooser.USER) if request.epochs else kept)
    return Pace(choose(request.epochs, epochs, lambda: epochs), batch, options)


def new_pace(
    request: Request,
    recipe: Recipe,
    network: BaseAPI,
    size: int,
    ranks: int,
    fixed: Settings,
    lr_scale: float = 1.0,
) -> Pace:
    """`fixed` are options that the recipe has chosen already."""
    batch = choose(request.batch_size, None, lambda: recipe.batch_size(ranks, size))
    per_step = checks.whole_number("accumulate_steps", request.settings.get("accumulate_steps", 1))
    per_step *= checks.whole_number("batch_size", batch.value)
    steps = max(1, recipe.samples(size) // per_step)
    epochs = choose(request.epochs, None, lambda: recipe.epochs(steps, size))
    count, known = checks.whole_number("epochs", epochs.value), fixed | request.settings
    gaps = recipe.settings(steps, count, per_step, network, known, lr_scale)
    recipes = {"keep_checkpoints": 1, **gaps, **fixed, "shrink_batch": batch.by is Chooser.RECIPE}
    options = {name: Choice[object](value, Chooser.RECIPE) for name, value in recipes.items()}
    options.update({name: Choice(value, Chooser.USER) for name, value in request.settings.items()})
    options["seed"] = choose(request.seed, None, lambda: 0)
    return Pace(epochs, batch, options)


def _recipe_for(
    request: Request,
    earlier: RunRecord | None,
    task: TaskSpec,
    found: FolderData,
    kind: DeviceKind,
) -> Recipe:
    tile = earlier.tile if earlier and request.tile is None else request.tile
    if tile is not None:
        if not task.recipe.trains_on_tiles:
            raise UsageError(f"tile is for segmenters, and {found.root} is a {task.model_type}'s.")
        tile = checks.whole_number("tile", tile, SMALLEST_SIZE)
    if earlier:
        usual = task.recipe(found, kind, earlier.bands, earlier.colours, tile)
        return (earlier.is_frozen and usual.frozen_variant()) or usual
    channels = request.model.card.input_channel if isinstance(request.model, BaseAPI) else None
    bands = measure_bands([image for image, _ in found.splits["train"]], channels)
    return task.recipe(found, kind, bands, tile=tile)


def _with_augmentation(
    request: Request, earlier: RunRecord | None, recipe: Recipe, size: int
) -> Recipe:
    usual = (recipe.as_recorded(earlier.augment, size) if earlier else recipe).augmentation(size)
    return replace(recipe, augment=chosen_kinds(request.augment, usual, recipe.known_augmentation))


def _colours(network: BaseAPI, weights: Pretrained) -> dict[str, list[float]]:
    """Normalize's arguments, if the weights were not trained with ImageNet's."""
    form = expected_input(network, weights)
    if form is None or form == IMAGENET_FORM or not form.is_rgb:
        return {}
    return {"mean": list(form.mean), "std": list(form.std)}


def make_plan(request: Request, group: Group) -> Plan:
    resumed = resumed_run(request, group)
    request = with_sources_found(request, resumed)
    earlier = resumed.record if resumed else None
    fields = group.on_main(lambda: (card := _parent(request, resumed)) and vars(card))
    parent = ModelCard(**fields) if fields else None
    # A student is scored on what its teacher never saw, unless it starts from a model of its own.
    teacher = card_of_teacher(request.settings.get("teacher"))
    splitter = parent or teacher
    if splitter and (resumed or request.seed is None):
        seed = split_seed(splitter)
    else:
        seed = checks.whole_number("seed", request.seed or 0, 0)
    format = request.format or (earlier.format if earlier else None)
    encoding = request.encoding or (earlier.encoding if earlier else None)

    refuse_saving_inside(request.data, request.save_dir)
    was_ignored = earlier.ignore if earlier else []
    ignored = names_in([*was_ignored, *names_in(request.ignore)])
    with one_dataset(encoding), allowing_unlisted(ignored):
        task, found, family = choose_task(request, resumed, format, ignored)
    learned = (resumed.card.labels or []) if resumed else []
    found = with_ignored(found, request.ignore, was_ignored, learned)
    if resumed:
        refuse_lost_split(found, resumed.card)
    found = with_splits(task, found, seed, splitter, teacher)
    found = _with_earlier_ids(task, found, teacher or parent)

    upright = choose(request.upright, resumed.card.upright if resumed else None, lambda: True)
    if unlabelled := request.unlabelled or (earlier.unlabelled if earlier else None):
        refuse_saving_inside(unlabelled, request.save_dir)
        labeller = labelling_teacher(request, resumed, group)
        found = with_unlabelled(task, found, Path(unlabelled), labeller, upright.value)
        request = replace(
            request, settings=cast(Settings, {**request.settings, "teacher": labeller})
        )

    hardware = hardware_for(request, group)
    recipe = _recipe_for(request, earlier, task, found, hardware.kind)
    if earlier:
        recipe = replace(recipe, model=family.kind if family else None)
    else:
        recipe = choose_recipe(request, recipe, family, group)
    gpus = gpus_to_use(request, hardware, recipe, earlier)
    wanted = choose(request.image_size, earlier.image_size if earlier else None, recipe.image_size)
    size = checks.whole_number("image_size", wanted.value, SMALLEST_SIZE)
    recipe = _with_augmentation(request, earlier, recipe, size)
    network, weights = Builder(request, resumed, task, recipe, family, size).with_weights(group)
    if resumed:
        pace = resumed_pace(request, resumed.record.epochs, resumed.time_limit)
    else:
        colours = group.on_main(lambda: _colours(network, weights or request.weights))
        recipe = replace(recipe, colours=colours)
        fixed: Settings = {"pretrain_weights": weights} if weights else {}
        pace = new_pace(request, recipe, network, size, gpus or hardware.ranks, fixed)

    record = RunRecord(
        model=network.card.model,
        image_size=size,
        epochs=checks.whole_number("epochs", pace.epochs.value),
        split_seed=seed,
        split_digest=found.split_digest,
        bands=dict(recipe.bands),
        colours=dict(recipe.colours),
        tile=recipe.tile_size(),
        format=format,
        encoding=encoding,
        gpus=gpus,
        is_frozen=isinstance(recipe, FrozenRecipe),
        held_out=held_out_record(found),
        augment=sorted(recipe.augmentation(size)),
        unlabelled=str(Path(unlabelled).absolute()) if unlabelled else None,
        source_side=round(recipe.usual_side(max)) if task.decoders[0].can_tile else None,
        ignore=ignored,
    )
    network.card.recipe = msgspec.to_builtins(record)
    training, validating = recipe.train_transforms(size), recipe.eval_transforms(size)
    scored = found.scored_split
    close_mixing(training, record.epochs)
    training.small_copies = recipe.small_copies(size)
    training.upright = validating.upright = upright.value
    return Plan(
        task=task,
        recipe=recipe,
        network=network,
        val_set=dataset_for(task, recipe, scored, validating, size)
        if scored in found.splits
        else None,
        train_set=dataset_for(task, recipe, "train", training, size),
        devices=gpus or hardware.devices,
        **pace._asdict(),
    )
