"""Prunes a model to a share of its FLOPs, and fine-tunes it with the original as its teacher."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from typing_extensions import Unpack

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.remembered import held_out_record, split_seed
from paddlekit.engine.group import Group
from paddlekit.errors import UsageError
from paddlekit.inference.methods import given, run_evaluation
from paddlekit.inference.protocols import Model
from paddlekit.io.atomic import PathLike
from paddlekit.loading import load_model
from paddlekit.models.base import BaseAPI
from paddlekit.options.keywords import Settings
from paddlekit.options.kinds import Devices
from paddlekit.parallel.devices import training_devices
from paddlekit.preprocessing.base import Chain
from paddlekit.pruning.ranking import check_reachable
from paddlekit.pruning.routes import prune_to_share
from paddlekit.runtime import checks, logging
from paddlekit.stored.folder import BEST_MODEL
from paddlekit.tasks.det.transforms import steps as det_steps
from paddlekit.tasks.recipe import Recipe
from paddlekit.tasks.zoo import task_of
from paddlekit.workflows.evaluation import read_for
from paddlekit.workflows.plans.plan import Choice, Chooser, Plan, Request
from paddlekit.workflows.plans.planning import (
    Pace,
    gpus_to_use,
    hardware_for,
    new_pace,
    resumed_pace,
    with_splits,
)
from paddlekit.workflows.plans.resuming import resume_request, resumed_folder, time_limit_of
from paddlekit.workflows.plans.task_choice import refuse_saving_inside
from paddlekit.workflows.training import check_setting_names

_RATE_SHARE = 0.5  # of the recipe's, as the weights need mending and not learning


def _image_size(model: BaseAPI, recipe: Recipe) -> int:
    return model.card.recipe.get("image_size") or recipe.image_size()


def _training_chain(model: BaseAPI, recipe: Recipe, evaluating: Chain) -> Chain:
    """A script's own augmentation is not stored, so it gets the evaluation steps and flips."""
    if "image_size" in model.card.recipe:
        chain = recipe.train_transforms(size := model.card.recipe["image_size"])
        chain.small_copies = recipe.small_copies(size)
    else:
        chain = evaluating.copy()
        chain.add_augmenters([det_steps.RandomHorizontalFlip()])
    chain.upright = evaluating.upright
    return chain


def prune(
    model_dir: PathLike,
    data: PathLike,
    flops: float = 0.5,
    *,
    save_dir: PathLike = "pruned",
    epochs: int | None = None,
    batch_size: int | None = None,
    devices: Devices = "auto",
    seed: int = 0,
    resume: bool | PathLike = False,
    **settings: Unpack[Settings],
) -> Model:
    """Cut channels from a checkpoint, fine-tune it, and return the best model.

    Its card's `pruning` has the FLOPs and parameters before and after, and the original's score.

    Args:
        model_dir: The checkpoint.
        data: The folder that it was trained on.
        flops: The largest share of its work to keep.
        save_dir: The run's folder.
        epochs: Of fine-tuning. By default as many as trained it.
        batch_size: The total over all devices.
        devices: 'auto', 'cpu', a count, or a list of GPU ids.
        seed: Decides the order and all else that is random.
        resume: A checkpoint folder, or True for the newest in `save_dir`.
        **settings: Training options, as for `train`.

    Example:
        >>> smaller = pdx.prune("output/best_model", "my_photos", flops=0.5)
    """
    check_setting_names(settings)
    share, original = checks.number("flops", flops, 0.01, 0.99), _live(model_dir)
    if Path(model_dir).resolve().is_relative_to(Path(save_dir).resolve()):
        raise UsageError(
            f"{save_dir} holds the original. Choose another folder for the pruned one."
        )
    request = Request(
        data=data,
        save_dir=save_dir,
        devices=devices,
        resume_from=resume_request(resume),
        settings=settings,
        epochs=epochs,
        batch_size=batch_size,
        seed=seed,
    )
    group = Group.join()
    if folder := resumed_folder(request, group):
        plan = _resumed_plan(request, group, original, _live(folder), share)
    else:
        plan = _pruned_plan(request, group, original, _live(model_dir), share)
    plan.run(save_dir, request.resume_from)
    best = load_model(Path(save_dir, BEST_MODEL))
    for name, before in best.card.pruning["original_metrics"].items():
        after = best.card.eval_metrics[name]
        logging.info(f"{name} was {before:.4f}, and is {after:.4f} after pruning.")
    return best


def _live(folder: PathLike) -> BaseAPI:
    model: object = load_model(folder)
    if not isinstance(model, BaseAPI):
        raise UsageError(f"{folder} is an export. Prune its checkpoint, such as best_model.")
    return model


def _plan(
    request: Request, group: Group, model: BaseAPI, pace_for: Callable[[Recipe, int], Pace]
) -> Plan:
    """With the data read and transformed as for the original's training."""
    task, stored, hardware = task_of(model), model.card.recipe, hardware_for(request, group)
    refuse_saving_inside(request.data, request.save_dir)
    found = read_for(model, request.data)
    found = with_splits(task, found, split_seed(model.card), model.card)
    form = stored.get("bands", {}), stored.get("colours", {}), stored.get("tile")
    recipe = replace(task.recipe(found, hardware.kind, *form), model=type(model))
    pipeline = model.pipeline()
    recipe = (stored.get("is_frozen") and recipe.frozen_variant()) or recipe
    size = _image_size(model, recipe)
    recipe = recipe.as_recorded(stored.get("augment"), size)
    gpus = gpus_to_use(request, hardware, recipe, None)

    def dataset(split: str, chain: Chain) -> Dataset:
        is_train = split == "train"
        entries = recipe.training_entries(size) if is_train else found.splits[split]
        return pipeline.matched(
            task.data.dataset(
                found, entries, chain, split=split, shuffle=is_train, tile=recipe.tile
            )
        )

    val_set = dataset("val", pipeline.arranged(None, "eval"))
    return Plan(
        task=task,
        recipe=recipe,
        network=model,
        val_set=val_set,
        train_set=dataset("train", _training_chain(model, recipe, val_set.transforms)),
        devices=gpus or hardware.devices,
        **pace_for(recipe, gpus or hardware.ranks)._asdict(),
    )


def _pruned_plan(
    request: Request, group: Group, original: BaseAPI, model: BaseAPI, share: float
) -> Plan:
    channels, stored = model.channels(), model.card.recipe
    check_reachable(channels, share, model.card.model)
    if stored.get("is_frozen"):
        logging.warning(
            "DINOv2 was frozen in training, and after pruning all of it must learn, which is slow "
            "and loses much. A small network such as ResNet18 is faster than a pruned DINOv2."
        )

    def pace_for(recipe: Recipe, ranks: int) -> Pace:
        fixed: Settings = {"pretrain_weights": None, "freeze_bn": False, "teacher": original}
        asked = replace(request, epochs=request.epochs or stored.get("epochs"))
        pace = new_pace(asked, recipe, model, _image_size(model, recipe), ranks, fixed, _RATE_SHARE)
        if model.card.metric and "metric" not in request.settings:
            pace.options["metric"] = Choice(model.card.metric, Chooser.RECIPE)
        return pace

    plan = _plan(request, group, model, pace_for)
    assert plan.batch_size is not None
    size = min(len(plan.train_set), plan.batch_size.value)
    model.move_to(training_devices(plan.devices)[0])
    assert plan.val_set is not None
    metric = request.settings.get("metric")
    scores = run_evaluation(model, plan.val_set, size, metric=metric)[0]
    loader = model.build_train_data_loader(plan.train_set, size, seed=request.seed or 0)
    prune_to_share(model, channels, loader, share)
    model.card.pruning.update(
        original_metrics=dict([model.decoder_class.main_score(scores)]),
        share=share,
        epochs=plan.epochs.value,
    )
    changes = {"epochs": plan.epochs.value, "held_out": held_out_record(plan.recipe.data)}
    model.card.recipe = {**stored, **given(**changes)} if stored else {}
    return plan


def _resumed_plan(
    request: Request, group: Group, original: BaseAPI, model: BaseAPI, share: float
) -> Plan:
    done = model.card.pruning
    if "original_metrics" not in done:
        raise UsageError(f"{model.card.folder} is not from pruning. Resume it with train.")
    if done.get("share", share) != share:
        raise UsageError(
            f"{model.card.folder} was pruned to flops={done['share']}. Pass that, or start anew."
        )
    epochs = done.get("epochs") or model.card.recipe.get("epochs") or request.epochs
    if not epochs:
        raise UsageError(f"{model.card.folder} does not say how long its run is. Pass epochs.")
    limit = group.on_main(lambda: time_limit_of(Path(model.card.folder or "")))
    pace = resumed_pace(replace(request, seed=request.seed or None), epochs, limit)
    pace.options.setdefault("teacher", Choice(original, Chooser.RECIPE))
    return _plan(request, group, model, lambda recipe, ranks: pace)
