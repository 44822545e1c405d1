"""Chooses what a run starts from: a backbone to fine-tune, frozen DINOv2, or a whole model."""

import time
from dataclasses import replace

from paddlekit.engine.group import Group
from paddlekit.errors import DownloadError
from paddlekit.models.backbones import dinov2
from paddlekit.options.checking import prefixes
from paddlekit.runtime import clock, logging
from paddlekit.tasks.frozen_recipe import BACKBONE, FrozenRecipe
from paddlekit.tasks.probing.symmetry import Symmetry
from paddlekit.tasks.recipe import Recipe, backbone_of, card_of
from paddlekit.tasks.search import Budget, Wishes
from paddlekit.weights.pretrained import Weights
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.task_choice import Family

# Whoever passes one of these and names no model has a convolutional network in mind.
_FOR_FINE_TUNING = (
    "freeze",
    "freeze_bn",
    "sync_bn",
    "backbone_lr_factor",
    "mixup_alpha",
    "cutmix_alpha",
    "teacher",
    "sensitivities_file",
)
_LEAST_FOR_A_TRIAL = 120  # seconds of a time limit
_MOST_FOR_DRAFTS = 0.65  # of the budget, however long they took


def _chosen_backbone(request: FolderRequest, family: Family | None) -> str | None:
    """The backbone that the user's model, backbone or weights imply."""
    card = card_of(request.weights)
    of_family = family and (family.arguments.get("backbone") or family.model.backbone)
    return str(request.backbone or of_family or (card and backbone_of(card)) or "") or None


def _can_be_had(record: Weights, instead: str) -> bool:
    try:
        record.fetch()
    except DownloadError as error:
        logging.warning(f"{error} Until then {instead}, which is often less accurate.")
        return False
    return True


def _with_published_start(usual: Recipe, group: Group) -> Recipe:
    kind = usual.published_start()
    if kind is None or kind.fine_tuning is None:
        return usual
    record = kind().published_weights(kind.fine_tuning.weights)  # type: ignore[call-arg]
    instead = f"{usual.model_name()} starts from ImageNet"
    is_had = record is not None and group.on_main(lambda: _can_be_had(record, instead))
    return replace(usual, model=kind) if is_had else usual


def _in_time(request: FolderRequest, frozen: FrozenRecipe, group: Group) -> FrozenRecipe:
    if (limit := request.settings.get("time_limit")) is None or frozen.kind != "cpu":
        return frozen
    left = limit - (time.monotonic() - clock.started())
    fitted = replace(frozen, patches_in_time=group.on_main(lambda: frozen.patches_within(left)))
    size, usual = (request.image_size or recipe.image_size() for recipe in (fitted, frozen))
    cuts = [f"have {size} px and not {usual}"] if size != usual else []
    if request.augment is None and fitted.augmentation(size) != frozen.augmentation(usual):
        cuts.append("get less augmentation")
    if cuts:
        logging.info(
            f"To fit the time limit, the images {', and '.join(cuts)}. A resumed run keeps that, "
            "and a new one with more time will be more accurate."
        )
    return fitted


def choose_recipe(
    request: FolderRequest,
    usual: Recipe,
    family: Family | None,
    group: Group,
    spared: float = 0.0,
    drafting: float | None = None,
) -> Recipe:
    """`spared` is the share of the budget that the run needs after its recipe's training.

    `drafting` is the work that a student's teacher has done before it, in GFLOP.
    """
    backbone = _chosen_backbone(request, family)
    usual = replace(usual, model=family.kind if family else None, backbone=backbone)
    symmetry, allows_amp = Symmetry(usual.data, request.augment), request.settings.get("amp", True)
    usual = replace(usual, symmetry=symmetry, allows_amp=allows_amp)
    limit = request.settings.get("time_limit")
    budget = Budget.for_run(limit, usual.kind == "cpu", usual.uses_amp)
    budget = budget.after(min(drafting or 0, _MOST_FOR_DRAFTS * budget.gflop))
    usual = replace(usual, budget=budget.after(spared * budget.gflop))
    if not (family or backbone or "pretrain_weights" in request.settings):
        usual = usual if drafting is None else usual.student_variant()
        usual = _with_published_start(usual, group)
    frozen = usual.frozen_variant()
    if not isinstance(frozen, FrozenRecipe) or request.weights is None or not frozen.suits_data():
        return usual
    if backbone:
        learns_throughout = not prefixes("freeze", request.settings.get("freeze", "backbone"))
        is_frozen = backbone in dinov2.WEIGHTS and not learns_throughout
        if parent := card_of(request.weights):
            frozen = frozen.following(parent)
        return _in_time(request, frozen, group) if is_frozen else usual
    if family or str(request.weights).upper() != "IMAGENET":
        return usual
    if options := [name for name in _FOR_FINE_TUNING if name in request.settings]:
        logging.info(f"With {options[0]}, a ResNet is fine-tuned in place of a head on DINOv2.")
        return usual
    if not group.on_main(lambda: _can_be_had(dinov2.WEIGHTS[BACKBONE], "a ResNet is fine-tuned")):
        return usual
    size, seed = request.image_size, request.seed or 0
    if frozen.needs_trial:
        has_time = limit is None or limit >= _LEAST_FOR_A_TRIAL
        if not (
            has_time and group.on_main(lambda: frozen.after_trial(usual, size, seed) is frozen)
        ):
            return usual
    fitted = _in_time(request, frozen, group)
    if group.world_size > 1:  # A launcher's other ranks would wait through a search.
        return fitted
    upright = request.upright in (None, True)
    return fitted.after_search(Wishes(size, request.epochs, request.augment, upright, seed))
