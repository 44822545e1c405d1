"""Prunes a model to a share of its FLOPs, and fine-tunes it with the original as its teacher."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from typing_extensions import Unpack

from paddlekit.data.splits.remembered import held_out_record
from paddlekit.engine.start import Start
from paddlekit.errors import UsageError
from paddlekit.inference.evaluator import main_score
from paddlekit.inference.methods import run_evaluation
from paddlekit.io.atomic import PathLike
from paddlekit.loading import load_model
from paddlekit.models.base import BaseAPI
from paddlekit.options.keywords import Settings
from paddlekit.options.kinds import DetectionMetric, Devices
from paddlekit.paddlex.models import Model
from paddlekit.pruning.ranking import check_reachable
from paddlekit.pruning.routes import prune_to_share
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import Folders
from paddlekit.stored.card import BEFORE_REFIT
from paddlekit.stored.folder import BEST_MODEL
from paddlekit.workflows.plans.further import further_plan, image_size_of
from paddlekit.workflows.plans.plan import FolderRequest, Plan
from paddlekit.workflows.plans.planning import (
    with_recipes_choices,
    with_resumed_length,
)
from paddlekit.workflows.plans.task_choice import refuse_saving_inside

_LR_SCALE = 0.5  # The weights need mending and not learning, so the recipe's rate is too high.


def prune(
    model_dir: PathLike,
    data: Folders,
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
        data: The folder that it was trained on, or a list of the folders.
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
    share, original = checks.number("flops", flops, 0.01, 0.99), _live(model_dir)
    if Path(model_dir).resolve().is_relative_to(Path(save_dir).resolve()):
        raise UsageError(
            f"{save_dir} holds the original. Choose another folder for the pruned one."
        )
    refuse_saving_inside(data, save_dir)
    request, start = FolderRequest(
        data=data,
        save_dir=save_dir,
        devices=devices,
        resume=resume,
        settings={"teacher": cast(Model, original), **settings},
        epochs=epochs,
        batch_size=batch_size,
        seed=seed or None,  # The default must not override a resumed run's seed.
    ).started(original)
    if start.resumed:
        plan = _resumed_plan(request, start, _live(start.resumed.folder), share)
    else:
        plan = _pruned_plan(request, start, _live(model_dir), share)
    plan.run()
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


def _pruned_plan(request: FolderRequest, start: Start, model: BaseAPI, share: float) -> Plan:
    channels, stored = model.channels(), model.card.recipe
    check_reachable(channels, share, model.card.model)
    if stored.get("is_frozen"):
        logging.warning(
            "DINOv2 was frozen in training, and after pruning all of it must learn, which is slow "
            "and loses much. A small network such as ResNet18 is faster than a pruned DINOv2."
        )
    plan = further_plan(request, start, model)
    fixed: Settings = {"pretrain_weights": None, "freeze_bn": False}
    if model.card.metric:
        fixed["metric"] = cast(DetectionMetric, model.card.metric)
    if recall := model.card.operating_point.get("min_recall"):
        fixed["min_recall"] = recall
    asked = replace(request, epochs=request.epochs or stored.get("epochs"))
    image_size = image_size_of(model, plan.recipe)
    start = with_recipes_choices(
        plan.start, asked, plan.recipe, model, image_size, fixed, _LR_SCALE
    )
    batch_size = checks.whole_number("batch_size", start.choices.values["train_batch_size"])
    size, epochs = min(len(plan.train_set), batch_size), start.choices.epochs
    model.move_to(start.devices[0])
    assert plan.val_set is not None
    metric = request.settings.get("metric")
    scores = run_evaluation(model, plan.val_set, size, metric=metric)[0]
    loader = model.build_train_data_loader(plan.train_set, size, seed=request.seed or 0)
    prune_to_share(model, channels, loader, share)
    model.card.pruning.update(
        original_metrics=dict([main_score(model.decoder_class, scores)]),
        share=share,
        epochs=epochs,
    )
    changes = {"epochs": epochs, "held_out": held_out_record(plan.recipe.data)}
    known = {name: value for name, value in changes.items() if value is not None}
    model.card.recipe = {**stored, **known} if stored else {}
    model.card.recipe.pop(BEFORE_REFIT, None)  # That checkpoint is no form of the pruned model.
    for key in ("drafts", "agreement_with"):  # It is scored anew, and only on true labels.
        model.card.recipe.pop(key, None)
    return replace(plan, start=start)


def _resumed_plan(request: FolderRequest, start: Start, model: BaseAPI, share: float) -> Plan:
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
    return further_plan(request, with_resumed_length(start, epochs), model)
