"""Chooses between a task's recipe that fine-tunes and the one that keeps DINOv2 frozen."""

from dataclasses import replace

from paddlekit.engine.group import Group
from paddlekit.errors import DownloadError
from paddlekit.models.backbones import dinov2
from paddlekit.options.checking import prefixes
from paddlekit.tasks.frozen_recipe import BACKBONE, FrozenRecipe
from paddlekit.tasks.recipe import SMALLEST_SIZE, Recipe, backbone_of, card_of
from paddlekit.utils import checks, logging
from paddlekit.workflows.plans.plan import Request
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


def _chosen_backbone(request: Request, family: Family | None) -> str | None:
    """The one that the user's model, backbone or weights imply."""
    card = card_of(request.weights)
    of_family = family and (family.arguments.get("backbone") or family.model.backbone)
    return str(request.backbone or of_family or (card and backbone_of(card)) or "") or None


def _can_be_had() -> bool:
    try:
        dinov2.WEIGHTS[BACKBONE].fetch()
    except DownloadError as error:
        logging.warning(f"{error} Until then a ResNet is fine-tuned, which is often less accurate.")
        return False
    return True


def choose_recipe(request: Request, usual: Recipe, family: Family | None, group: Group) -> Recipe:
    backbone = _chosen_backbone(request, family)
    usual = replace(usual, model=family.kind if family else None, backbone=backbone)
    frozen = usual.frozen_variant()
    if not isinstance(frozen, FrozenRecipe) or request.weights is None or not frozen.suits_data():
        return usual
    if backbone:
        learns_throughout = not prefixes("freeze", request.settings.get("freeze", "backbone"))
        return frozen if backbone in dinov2.WEIGHTS and not learns_throughout else usual
    if family or str(request.weights).upper() != "IMAGENET":
        return usual
    if options := [name for name in _FOR_FINE_TUNING if name in request.settings]:
        logging.info(f"With {options[0]}, a ResNet is fine-tuned in place of a head on DINOv2.")
        return usual
    if not group.on_main(_can_be_had):
        return usual
    # A time limit has no room for a trial, and a launcher's other ranks would wait through it.
    if request.settings.get("time_limit") or group.world_size > 1:
        return frozen
    size = request.image_size
    size = None if size is None else checks.whole_number("image_size", size, SMALLEST_SIZE)
    return frozen.after_trial(usual, size, checks.whole_number("seed", request.seed or 0, 0))
