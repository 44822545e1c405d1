"""Finds the options that were passed and can have no effect."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from paddlekit.options.settings import OPTIONS, TrainSettings

_SCHEDULING = (
    "learning_rate",
    "lr_schedule",
    "lr_decay_epochs",
    "lr_decay_gamma",
    "lr_decay_power",
)
_WARMING = ("warmup", "warmup_start_lr")
_USED_WITHOUT_STEPS = {"pretrain_weights", "save_dir", "resume_checkpoint", "seed", "devices"}
_USED_WITHOUT_STEPS |= {"time_limit", "min_recall", "false_alarms"}
# Scripts pass these to every model by habit, and expect nothing of the result from them.
_ROUTINE = {"train_batch_size", "shrink_batch", "keep_checkpoints", "use_vdl", "num_epochs"}
_ROUTINE |= {"save_interval_epochs", "log_interval_steps"}


class Circumstances(NamedTuple):
    ranks: int
    is_resumed: bool
    has_batch_norm: bool
    accepted: Collection[str]  # by this model's `train`
    is_backbone_frozen: bool
    is_quant_aware: bool = False


def _idle(
    settings: TrainSettings, given: Collection[str], run: Circumstances
) -> Iterator[tuple[Sequence[str], str]]:
    """Options that would do nothing in this run, with the reason. The first reason is the root."""
    yield [name for name in OPTIONS if name not in run.accepted], "this model does not use it"
    if settings.has_users_optimizer:
        names = [*_SCHEDULING, *_WARMING, "warmup_steps", "weight_decay"]
        yield names, "your optimizer has its own rate and decay"
    schedule = f"lr_schedule is {settings.lr_schedule!r}"
    if settings.lr_schedule != "piecewise":
        yield ["lr_decay_epochs"], f"{schedule}, and not 'piecewise'"
    elif not any(epoch < settings.num_epochs for epoch in settings.lr_decay_epochs):
        cause = "lr_decay_epochs" if "lr_decay_epochs" in given else "lr_schedule"
        names = [cause, "lr_decay_gamma"]
        yield names, f"no lr_decay_epochs lie within the run's {settings.num_epochs} epochs"
    if settings.lr_schedule not in ("piecewise", "exponential"):
        yield ["lr_decay_gamma"], f"{schedule}, and not 'piecewise' or 'exponential'"
    if settings.lr_schedule != "polynomial":
        yield ["lr_decay_power"], f"{schedule}, and not 'polynomial'"
    if not settings.warmup_steps:
        yield _WARMING, "warmup_steps is 0"
    if not settings.use_ema:
        yield ["ema_decay"], "use_ema is off"
    if not settings.early_stop:
        yield ["early_stop_patience", "early_stop_threshold"], "early_stop is off"
    if run.is_resumed:
        names = ["pretrain_weights", "sensitivities_file", "eval_metric_loss", "shrink_batch"]
        yield names, "the run goes on from its checkpoint"
    if settings.sensitivities_file is None:
        yield ["eval_metric_loss"], "there is no sensitivities_file"
    if run.ranks == 1:
        yield ["rank_timeout", "sync_bn"], "there is one device"
    if run.is_backbone_frozen:
        yield ["backbone_lr_factor"], "the whole backbone is frozen"
    if run.is_quant_aware and settings.compile is True:
        yield ["compile"], "quantization-aware training runs eagerly"
    if not run.has_batch_norm:
        yield ["freeze_bn", "sync_bn"], "the network has no BatchNorm"


def without_effect(
    settings: TrainSettings, given: Collection[str], run: Circumstances
) -> dict[str, str]:
    """Map each option in `given` that would do nothing to the reason why.

    An option that is off, empty or zero asks for nothing, and is left out.
    """
    reasons: dict[str, str] = {}
    for names, reason in _idle(settings, given, run):
        for name in names:
            if name in given and getattr(settings, name):
                reasons.setdefault(name, reason)
    return reasons


def without_steps(settings: TrainSettings, given: Collection[str]) -> list[str]:
    """The options in `given` that do nothing for a model which learns without gradients."""
    idle = sorted(set(given) - _USED_WITHOUT_STEPS - _ROUTINE)
    return [*idle, "epochs"] if settings.num_epochs > 1 else idle
