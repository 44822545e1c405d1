"""The training options as keywords. `make reference` writes it from settings.py."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from paddlekit.io.atomic import PathLike
from paddlekit.options.kinds import (
    Callback,
    DetectionMetric,
    Devices,
    OptimizerChoice,
    ScheduleName,
    Teacher,
    WarmupName,
)


class Settings(TypedDict, total=False):
    """For `paddlekit.train` and `prune`."""

    time_limit: float | None
    pretrain_weights: PathLike | None
    optimizer: OptimizerChoice
    learning_rate: float
    backbone_lr_factor: float | Literal["auto"]
    lr_schedule: ScheduleName
    lr_decay_epochs: Sequence[float]
    lr_decay_gamma: float
    lr_decay_power: float
    warmup: WarmupName
    warmup_steps: int
    warmup_start_lr: float
    weight_decay: float
    clip_grad_norm: float | None
    accumulate_steps: int
    shrink_batch: bool
    freeze: Sequence[str] | str
    freeze_bn: bool | None
    use_ema: bool
    ema_decay: float
    teacher: PathLike | Teacher | None
    quant_aware: bool
    sensitivities_file: PathLike | None
    eval_metric_loss: float
    label_smoothing: float
    mixup_alpha: float
    cutmix_alpha: float
    false_alarms: float
    metric: DetectionMetric | None
    min_recall: float | None
    rebalance: bool
    early_stop: bool
    early_stop_patience: int
    early_stop_threshold: float
    compile: bool | Literal["auto"]
    amp: bool
    sync_bn: bool
    rank_timeout: float
    save_interval_epochs: int | Literal["auto"]
    save_interval_steps: int | None
    keep_checkpoints: int | None
    save_optimizer: bool
    use_vdl: bool
    log_interval_steps: int
    callbacks: Sequence[Callback]


class TrainOptions(Settings, total=False):
    """For a model's `train`."""

    save_dir: PathLike
    resume_checkpoint: PathLike | None
    seed: int | None
    devices: Devices
