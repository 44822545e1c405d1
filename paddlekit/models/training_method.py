"""Makes a model's `train`, with PaddleX's order of arguments and its defaults for that family."""

from inspect import Parameter, Signature
from typing import Any, cast

from typing_extensions import Unpack

from paddlekit.inference.protocols import TrainMethod
from paddlekit.options.keywords import TrainOptions
from paddlekit.options.settings import DEFAULTS, OPTIONS, TrainSettings, refuse_unknown

_FIRST = "num_epochs train_dataset train_batch_size eval_dataset save_interval_epochs "
_FIRST += "log_interval_steps save_dir pretrain_weights optimizer learning_rate"
STEP_DECAY = "warmup_steps warmup_start_lr lr_decay_epochs lr_decay_gamma"
PRUNING, STOPPING = "sensitivities_file eval_metric_loss", "early_stop early_stop_patience"
USUAL_ENDING = f"use_vdl {PRUNING} {STOPPING} resume_checkpoint"
_REQUIRED = ("num_epochs", "train_dataset")
_DATASETS = {"train_dataset": "Dataset", "eval_dataset": "Dataset | None"}
_HELP = """Train, writing `epoch_N/` and `best_model/` under `save_dir`.

A model that already has weights keeps them unless `pretrain_weights` is passed. With
`resume_checkpoint`, arguments that are not passed are those of the resumed run.
docs/reference.md explains each of the training options.

Args:
    num_epochs: Passes over the data.
    train_dataset: What is learned, with its transforms.
    eval_dataset: What is scored after each saved epoch, and chooses `best_model/`.

Example:
    >>> photos = pdx.datasets.load("my_photos", "train", shuffle=True)
    >>> model = pdx.load_model("output/best_model")
    >>> model.train(1, photos, train_batch_size=8, save_dir="tuned")
"""


def training_method(
    order: str, train_batch_size: int, **defaults: Unpack[TrainOptions]
) -> TrainMethod:
    """`order` names the positional arguments after `learning_rate`. The rest are keyword-only.

    Only the arguments that the caller really passed go on to `train_loop`, so that the others can
    come from a resumed checkpoint, and so that a default never overwrites trained weights.
    """
    positional = [*_FIRST.split(), *order.split()]
    others = [
        n for n, o in OPTIONS.items() if (o.is_common or n in defaults) and n not in positional
    ]
    values = {**DEFAULTS, "eval_dataset": None, "train_batch_size": train_batch_size, **defaults}
    types = {**TrainSettings.__annotations__, **_DATASETS}
    parameters = [
        Parameter(
            name,
            Parameter.POSITIONAL_OR_KEYWORD if name in positional else Parameter.KEYWORD_ONLY,
            default=Parameter.empty if name in _REQUIRED else values[name],
            annotation=types[name],
        )
        for name in (*positional, *others)
    ]
    signature = Signature([Parameter("self", Parameter.POSITIONAL_OR_KEYWORD), *parameters])

    def train(self: Any, *arguments: object, **keywords: object) -> None:
        refuse_unknown(keywords, signature.parameters)
        passed = dict(signature.bind(self, *arguments, **keywords).arguments)
        del passed["self"]
        self.train_loop(**passed)

    accepted = {name: values[name] for name in OPTIONS if name in signature.parameters}
    train.__doc__ = _HELP
    vars(train).update(__signature__=signature, defaults=accepted)
    return cast(TrainMethod, train)


def is_training_method(method: object) -> bool:
    """Whether `training_method` made it. A decorator may copy its attributes onto an override."""
    return hasattr(method, "defaults") and not hasattr(method, "__wrapped__")
