"""The arguments of `train()`, checked. Their defaults stand in each task's signature."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from paddlekit.engine.hooks import Hook
from paddlekit.errors import UnknownArgumentError, UsageError
from paddlekit.metrics.detection import METRIC_KEYS
from paddlekit.parallel.devices import Devices
from paddlekit.utils import checks
from paddlekit.utils.atomic import PathLike
from paddlekit.utils.plain import to_plain

Method = TypeVar("Method", bound=Callable[..., None])

SCHEDULES = ("piecewise", "cosine", "polynomial", "exponential", "constant")
WARMUPS = ("linear", "constant")
OPTIMIZERS = ("momentum", "sgd", "adam", "adamw", "rmsprop")
USERS_OPTIMIZER = "custom"

_COUNTS = [
    "num_epochs",
    "train_batch_size",
    "save_interval_epochs",
    "log_interval_steps",
    "early_stop_patience",
    "accumulate_steps",
]
_AMOUNTS = [
    "learning_rate",
    "warmup_start_lr",
    "lr_decay_gamma",
    "lr_decay_power",
    "weight_decay",
    "early_stop_threshold",
    "mixup_alpha",
    "cutmix_alpha",
]
_SWITCHES = ["use_vdl", "early_stop", "sync_bn", "use_ema", "amp", "save_optimizer", "shrink_batch"]
# These describe one invocation. A resumed run takes all the others from its checkpoint.
_NOT_INHERITED = [
    "num_epochs",
    "save_dir",
    "pretrain_weights",
    "resume_checkpoint",
    "sensitivities_file",
    "devices",
    "callbacks",
    "teacher",
    "shrink_batch",
]


@dataclass
class TrainSettings:
    """docs/training.md explains each field."""

    num_epochs: int
    train_batch_size: int
    save_interval_epochs: int
    log_interval_steps: int
    save_dir: PathLike
    pretrain_weights: PathLike | None
    optimizer: Any
    learning_rate: float
    warmup_steps: int
    warmup_start_lr: float
    lr_decay_epochs: Sequence[float]
    lr_decay_gamma: float
    use_vdl: bool
    sensitivities_file: PathLike | None
    eval_metric_loss: float
    early_stop: bool
    early_stop_patience: int
    resume_checkpoint: PathLike | None
    seed: int | None
    devices: Devices
    compile: bool | str
    amp: bool
    sync_bn: bool
    rank_timeout: float
    lr_schedule: str
    lr_decay_power: float
    warmup: str
    weight_decay: float
    clip_grad_norm: float | None
    accumulate_steps: int
    freeze: str | Sequence[str]
    freeze_bn: bool | None
    use_ema: bool
    ema_decay: float
    early_stop_threshold: float
    save_interval_steps: int | None
    keep_checkpoints: int | None
    save_optimizer: bool
    callbacks: Sequence[Hook]
    teacher: Any = None
    backbone_lr_factor: float | str = 1.0
    shrink_batch: bool = False
    label_smoothing: float = 0.0  # these three only classifiers have
    mixup_alpha: float = 0.0
    cutmix_alpha: float = 0.0
    metric: str | None = None  # for detectors

    def __post_init__(self) -> None:
        self._check_each(_COUNTS, checks.whole_number)
        self._check_each(_AMOUNTS, checks.number)
        self._check_each(["warmup_steps"], checks.whole_number, 0)
        self._check_each(["ema_decay", "label_smoothing"], checks.number, 0, 1)
        self._check_each(["rank_timeout"], checks.number, 1)
        self._check_set(["save_interval_steps", "keep_checkpoints"], checks.whole_number)
        self._check_set(["seed"], checks.whole_number, 0)
        self._check_set(["clip_grad_norm"], checks.number, 1e-12)
        self._check_each(["lr_schedule"], checks.one_of, SCHEDULES)
        self._check_each(["warmup"], checks.one_of, WARMUPS)
        self._check_set(["metric"], checks.one_of, METRIC_KEYS)
        for name in _SWITCHES + ["freeze_bn"] * (self.freeze_bn is not None):
            if getattr(self, name) not in (True, False):
                raise UsageError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.backbone_lr_factor != "auto":
            self._check_each(["backbone_lr_factor"], checks.number)
        if self.compile not in ("auto", True, False):
            raise UsageError(f"compile must be 'auto', True or False, not {self.compile!r}.")
        if self.optimizer is None or isinstance(self.optimizer, str):
            self.optimizer = checks.one_of("optimizer", self.optimizer or "momentum", OPTIMIZERS)
        if not isinstance(self.save_dir, str | os.PathLike):
            raise UsageError(f"save_dir must be a path, not {self.save_dir!r}.")
        self.lr_decay_epochs = sorted(
            checks.number("lr_decay_epochs", epoch) for epoch in _as_list(self.lr_decay_epochs)
        )
        self.freeze, self.callbacks = _as_list(self.freeze), _as_list(self.callbacks)
        if not all(isinstance(prefix, str) for prefix in self.freeze):
            raise UsageError(f"freeze takes name prefixes such as 'backbone', not {self.freeze!r}.")
        if not all(isinstance(hook, Hook) for hook in self.callbacks):
            raise UsageError("callbacks must be instances of subclasses of paddlekit.Hook.")
        if self.sensitivities_file is not None:
            self._check_each(["eval_metric_loss"], checks.number, 0, 1)
            if not isinstance(self.sensitivities_file, str | os.PathLike):
                raise UsageError("sensitivities_file must be a path, 'DEFAULT' or None.")

    def _check_each(self, names: Sequence[str], check: Callable[..., Any], *limits: Any) -> None:
        for name in names:
            setattr(self, name, check(name, getattr(self, name), *limits))

    def _check_set(self, names: Sequence[str], check: Callable[..., Any], *limits: Any) -> None:
        self._check_each(
            [name for name in names if getattr(self, name) is not None], check, *limits
        )

    def to_record(self) -> dict[str, Any]:
        """The plain values that a checkpoint stores."""
        record = {name: value for name, value in vars(self).items() if name not in _NOT_INHERITED}
        if not isinstance(self.optimizer, str):
            record["optimizer"] = USERS_OPTIMIZER
        return to_plain(record)


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | range) else [value]


def merge_settings(
    defaults: dict[str, Any], stored: dict[str, Any], given: dict[str, Any]
) -> TrainSettings:
    """What the caller gave; else what the resumed checkpoint stored; else the default."""
    names = [field.name for field in dataclasses.fields(TrainSettings)]
    _refuse_unknown(given, names)
    inherited = {k: v for k, v in stored.items() if k in names and k not in _NOT_INHERITED}
    if inherited.get("optimizer") == USERS_OPTIMIZER and "optimizer" not in given:
        raise UsageError("That run used an optimizer of your own. Pass it again with optimizer=.")
    merged = {**defaults, **inherited, **given}
    if given.get("lr_decay_epochs") and "lr_schedule" not in {**inherited, **given}:
        merged["lr_schedule"] = "piecewise"
    return TrainSettings(**{name: merged[name] for name in names if name in merged})


def _refuse_unknown(given: dict[str, Any], names: Sequence[str]) -> None:
    for name in given:
        if name not in names:
            hint = checks.did_you_mean(name, names)
            raise UnknownArgumentError(f"This model's train() has no argument {name!r}.{hint}")


def _controls(
    *,
    seed: int | None = None,
    devices: Devices = "auto",
    compile: bool | str = "auto",
    amp: bool = False,
    sync_bn: bool = False,
    rank_timeout: float = 600.0,
    lr_schedule: str = "piecewise",
    lr_decay_power: float = 0.9,
    warmup: str = "linear",
    weight_decay: float = 1e-4,
    clip_grad_norm: float | None = None,
    accumulate_steps: int = 1,
    freeze: str | Sequence[str] = (),
    freeze_bn: bool = False,
    use_ema: bool = False,
    ema_decay: float = 0.9998,
    early_stop_threshold: float = 1e-4,
    save_interval_steps: int | None = None,
    keep_checkpoints: int | None = None,
    save_optimizer: bool = True,
    callbacks: Sequence[Hook] = (),
    teacher: Any = None,
    backbone_lr_factor: float | str = 1.0,
    shrink_batch: bool = False,
) -> None:
    """What `**controls` stands for in every `train`, unless that gives its own default."""


def training_signature(declaration: Method) -> Method:
    """Turn a signature and its docstring into a model's `train`.

    Only the arguments that the caller really passed go on to `train_loop`, so that the others can
    come from a resumed checkpoint, and so that a default never overwrites trained weights.
    """
    own = inspect.signature(declaration).parameters
    shared = [p for p in inspect.signature(_controls).parameters.values() if p.name not in own]
    signature = inspect.Signature([*(p for p in own.values() if p.name != "controls"), *shared])

    @functools.wraps(declaration)
    def train(self: Any, *arguments: Any, **keywords: Any) -> None:
        _refuse_unknown(keywords, list(signature.parameters))
        given = dict(signature.bind(self, *arguments, **keywords).arguments)
        del given["self"]
        self.train_loop(**given)

    vars(train)["__signature__"] = signature
    vars(train)["defaults"] = {
        name: parameter.default
        for name, parameter in signature.parameters.items()
        if parameter.default is not parameter.empty
    }
    return cast(Method, train)


def training_defaults(model_class: type) -> dict[str, Any]:
    """The defaults of the nearest `training_signature` among the class's bases."""
    for base in model_class.__mro__:
        if hasattr(vars(base).get("train"), "defaults"):
            return vars(base)["train"].defaults
    raise UsageError(f"{model_class.__name__} has no task. Subclass paddlekit.cls.BaseClassifier.")
