"""The plan for training a trained model further, as pruning and int8 do to mend it."""

from dataclasses import replace

from paddlekit.data.labels.class_ids import renumbered
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.several.classes import absent_classes, sparing
from paddlekit.data.splits.remembered import split_seed
from paddlekit.engine.start import Start
from paddlekit.models.base import BaseAPI
from paddlekit.preprocessing.base import Chain
from paddlekit.tasks.det.transforms import steps as det_steps
from paddlekit.tasks.recipe import Recipe
from paddlekit.tasks.zoo import task_of
from paddlekit.workflows.evaluation import read_for
from paddlekit.workflows.plans.plan import FolderRequest, Plan
from paddlekit.workflows.plans.planning import (
    device_kind,
    gpus_to_use,
    on_gpus,
    with_splits,
)


def image_size_of(model: BaseAPI, recipe: Recipe) -> int:
    return model.card.recipe.get("image_size") or recipe.image_size()


def _training_chain(model: BaseAPI, recipe: Recipe, evaluating: Chain) -> Chain:
    """A script's own augmentation is not stored, so it gets the evaluation steps and flips."""
    if "image_size" in model.card.recipe:
        chain = recipe.train_transforms(size := model.card.recipe["image_size"])
        chain.small_copies = recipe.training_cache(size)
    else:
        chain = evaluating.copy()
        chain.add_augmenters([det_steps.RandomHorizontalFlip()])
    chain.upright = evaluating.upright
    return chain


def further_plan(request: FolderRequest, start: Start, model: BaseAPI) -> Plan:
    """Read and transform the data as it was for the original's training."""
    task, stored = task_of(model), model.card.recipe
    found = read_for(model, request.data)
    found = with_splits(task, found, split_seed(model.card), model.card)
    # It may be given only some of the folders that trained it.
    known = model.pipeline().decoder.dataset_labels or []
    found = renumbered(found, list(dict.fromkeys([*found.labels, *known])))
    found = sparing(found, absent_classes(found, known))
    form = stored.get("bands", {}), stored.get("colours", {}), stored.get("tile") or 0
    recipe = replace(task.recipe(found, device_kind(start), *form), model=type(model))
    pipeline = model.pipeline()
    recipe = (stored.get("is_frozen") and recipe.frozen_variant()) or recipe
    size = image_size_of(model, recipe)
    recipe = recipe.as_recorded(stored.get("augment"), size)
    start = on_gpus(start, gpus_to_use(request, start, recipe, None))

    def dataset(split: str, chain: Chain) -> Dataset:
        is_train = split == "train"
        entries = recipe.training_entries(size) if is_train else found.splits[split]
        made = task.data.dataset(found, entries, chain, split=split, shuffle=is_train)
        sampling = recipe.window_sampling(size) if is_train else None
        return pipeline.matched(made.in_windows(sampling) if sampling else made)

    val_set = dataset("val", pipeline.arranged(None, "eval"))
    train_set = dataset("train", _training_chain(model, recipe, val_set.transforms))
    return Plan(
        model=model, train_set=train_set, val_set=val_set, start=start, task=task, recipe=recipe
    )
