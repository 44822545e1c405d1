"""Each training option, declared once, with its type, default, help and check.

Every `train`'s signature, the command line's flags and the reference are made from these.
After a change here, run `make reference`, which also rewrites `keywords.py`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from paddlekit.errors import UnknownArgumentError
from paddlekit.options import checking as check
from paddlekit.options.kinds import (
    Callback,
    DetectionMetric,
    Devices,
    OptimizerChoice,
    ScheduleName,
    Teacher,
    WarmupName,
)
from paddlekit.runtime import checks
from paddlekit.runtime.names import PathLike

Value = TypeVar("Value")

USERS_OPTIMIZER = "custom"


class Option(NamedTuple):
    help: str
    check: check.Check
    has_flag: bool = True
    is_inherited: bool = True
    """Whether a resumed run takes it from its checkpoint. The others describe one invocation."""
    is_common: bool = True
    """Whether every model takes it. Else only those whose `train` names it do."""


def _option(default: Value, text: str, checker: check.Check, **traits: bool) -> Value:
    return field(default=default, metadata={"option": Option(text, checker, **traits)})


_ONCE = {"is_inherited": False}
_OWN_FLAG = {"has_flag": False}  # the command line names it otherwise, or can't express it
_TASKS_OWN = {"is_common": False}


@dataclass(kw_only=True)
class TrainSettings:
    """A run's checked options. A flag takes the first type in its option's annotation."""

    num_epochs: int = _option(1, "Passes over the data.", check.whole(), **_OWN_FLAG, **_ONCE)
    train_batch_size: int = _option(8, "The total over all devices.", check.whole(), **_OWN_FLAG)
    save_dir: PathLike = _option("output", "The run's folder.", check.path, **_OWN_FLAG, **_ONCE)
    resume_checkpoint: PathLike | None = _option(
        None, "A checkpoint folder, or 'latest'.", check.anything, **_OWN_FLAG, **_ONCE
    )
    seed: int | None = _option(
        None, "Decides all that is random.", check.unless(None, check.whole(0)), **_OWN_FLAG
    )
    devices: Devices = _option(
        "auto", "'auto', 'cpu', a count, or GPU ids.", check.anything, **_OWN_FLAG, **_ONCE
    )

    time_limit: float | None = _option(
        None,
        "Seconds for the whole run. The schedule is fitted to them, whatever the epochs.",
        check.unless(None, check.number(1)),
    )

    pretrain_weights: PathLike | None = _option(
        "IMAGENET",
        "IMAGENET, COCO, CITYSCAPES, DOTA, a file, a checkpoint folder, or none.",
        check.anything,
        **_ONCE,
    )
    optimizer: OptimizerChoice = _option(
        None, "momentum, sgd, adam, adamw or rmsprop.", check.optimizer
    )
    learning_rate: float = _option(0.01, "The peak rate.", check.number())
    backbone_lr_factor: float | Literal["auto"] = _option(
        1.0,
        "The backbone's rate, as a multiple of the other layers'.",
        check.unless("auto", check.number()),
    )
    lr_schedule: ScheduleName = _option(
        "piecewise",
        "piecewise, cosine, polynomial, exponential or constant.",
        check.choice(ScheduleName),
    )
    lr_decay_epochs: Sequence[float] = _option(
        (), "Where the rate drops, such as 30,60. It implies piecewise.", check.epochs
    )
    lr_decay_gamma: float = _option(
        0.1, "The factor of each drop, or of the whole exponential decay.", check.number()
    )
    lr_decay_power: float = _option(0.9, "The polynomial schedule's power.", check.number())
    warmup: WarmupName = _option("linear", "linear or constant.", check.choice(WarmupName))
    warmup_steps: int = _option(0, "The length of the warm-up.", check.whole(0))
    warmup_start_lr: float = _option(0.0, "The rate at the warm-up's start.", check.number())
    weight_decay: float = _option(1e-4, "L2, or decoupled for adamw.", check.number())
    clip_grad_norm: float | None = _option(
        None, "The largest norm of all gradients together.", check.unless(None, check.number(1e-12))
    )
    accumulate_steps: int = _option(1, "Batches for each update.", check.whole())
    shrink_batch: bool = _option(
        False,
        "Halve a batch that does not fit. The recipe does, unless you chose its size.",
        check.switch,
        **_ONCE,
    )
    freeze: Sequence[str] | str = _option(
        (), "A prefix of parameter names, or none. May be repeated.", check.prefixes
    )
    freeze_bn: bool | None = _option(
        False, "Keep BatchNorm as it is.", check.unless(None, check.switch)
    )
    use_ema: bool = _option(False, "Score and save a moving average of the weights.", check.switch)
    ema_decay: float = _option(0.9998, "That average's decay.", check.number(0, 1))
    teacher: PathLike | Teacher | None = _option(
        None, "A model, or its folder, whose outputs are learned too.", check.anything, **_ONCE
    )
    quant_aware: bool = _option(
        False, "Train with int8's rounding, for an int8 export that loses less.", check.switch
    )
    sensitivities_file: PathLike | None = _option(
        None,
        "Prune first, by this analysis or by 'DEFAULT'.",
        check.unless(None, check.path),
        **_OWN_FLAG,
        **_ONCE,
    )
    eval_metric_loss: float = _option(
        0.05, "The share of the metric that such pruning may cost.", check.anything, **_OWN_FLAG
    )

    label_smoothing: float = _option(0.0, "From 0 to 1.", check.number(0, 1), **_TASKS_OWN)
    mixup_alpha: float = _option(0.0, "Above 0, blend images.", check.number(), **_TASKS_OWN)
    cutmix_alpha: float = _option(
        0.0, "Above 0, paste patches between images.", check.number(), **_TASKS_OWN
    )
    false_alarms: float = _option(
        0.05,
        "The share of good images that an anomaly detector may take for defective, or of known "
        "things that a recognizer may call unknown.",
        check.number(1e-6, 0.5),
        **_TASKS_OWN,
    )
    metric: DetectionMetric | None = _option(
        None,
        "VOC or COCO: the score that picks a detector's best model.",
        check.unless(None, check.choice(DetectionMetric)),
        **_TASKS_OWN,
    )

    min_recall: float | None = _option(
        None,
        "Set each class's threshold for this recall on val, and not for the best F1.",
        check.unless(None, check.number(1e-6, 1)),
    )

    rebalance: bool = _option(
        False,
        "Show a class more often if the model keeps missing it. The recipes do.",
        check.switch,
    )
    early_stop: bool = _option(False, "Stop when the score no longer improves.", check.switch)
    early_stop_patience: int = _option(
        5, "Evaluations without a gain before stopping.", check.whole()
    )
    early_stop_threshold: float = _option(
        1e-4, "The least rise that counts as a gain.", check.number()
    )
    compile: bool | Literal["auto"] = _option(
        "auto", "Compile the network. By default only on GPUs.", check.unless("auto", check.switch)
    )
    amp: bool = _option(
        False, "Mixed precision: float16 on a GPU, and bfloat16 on a CPU that has it.", check.switch
    )
    sync_bn: bool = _option(False, "BatchNorm over all GPUs.", check.switch)
    rank_timeout: float = _option(
        600.0, "Seconds without progress after which all ranks stop.", check.number(1)
    )
    save_interval_epochs: int | Literal["auto"] = _option(
        1,
        "Evaluate and save this often. The recipes' 'auto' keeps that to a tenth of the work.",
        check.unless("auto", check.whole()),
    )
    save_interval_steps: int | None = _option(
        None, "Also save within epochs.", check.unless(None, check.whole())
    )
    keep_checkpoints: int | None = _option(
        None,
        "Keep only this many of the newest, and best_model without the optimizer's state.",
        check.unless(None, check.whole()),
    )
    save_optimizer: bool = _option(
        True, "Store the optimizer's state, which exact resuming needs.", check.switch
    )
    use_vdl: bool = _option(False, "Write a VisualDL log.", check.switch)
    log_interval_steps: int = _option(2, "Log this often.", check.whole())
    callbacks: Sequence[Callback] = _option(
        (), "Instances of paddlekit.Hook.", check.as_list, **_OWN_FLAG, **_ONCE
    )

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            setattr(self, name, option.check(name, getattr(self, name)))
        if self.sensitivities_file is not None:  # PaddleX's scripts pass anything without one
            self.eval_metric_loss = checks.number("eval_metric_loss", self.eval_metric_loss, 0, 1)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> TrainSettings:
        """Check options whose names and values are not known to be right."""
        refuse_unknown(options)
        return cls(**options)

    @property
    def has_users_optimizer(self) -> bool:
        return not isinstance(self.optimizer, str)

    def to_record(self) -> dict[str, object]:
        """The values that a checkpoint stores."""
        record = {name: getattr(self, name) for name, o in OPTIONS.items() if o.is_inherited}
        return {**record, "optimizer": USERS_OPTIMIZER} if self.has_users_optimizer else record


OPTIONS: dict[str, Option] = {
    f.name: f.metadata["option"] for f in dataclasses.fields(TrainSettings)
}
DEFAULTS: dict[str, object] = {f.name: f.default for f in dataclasses.fields(TrainSettings)}


def refuse_unknown(given: Iterable[str], names: Collection[str] = OPTIONS) -> None:
    for name in given:
        if name not in names:
            hint = checks.did_you_mean(name, names)
            raise UnknownArgumentError(f"This model's train() has no argument {name!r}.{hint}")


def implied_schedule(given: Mapping[str, object]) -> ScheduleName | None:
    """The one schedule that would use the options in `given`."""
    if given.get("lr_decay_epochs"):
        return "piecewise"
    return "polynomial" if "lr_decay_power" in given else None


def inherited_options(stored: Mapping[str, object]) -> dict[str, object]:
    """The options in a checkpoint's record that a resumed run takes over."""
    return {k: v for k, v in stored.items() if k in OPTIONS and OPTIONS[k].is_inherited}
