"""Makes `train` and `quant_aware_train`, with PaddleX 2's order of arguments and its defaults."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

from paddlekit.errors import UsageError
from paddlekit.options.settings import OPTIONS, refuse_unknown
from paddlekit.runtime import checks, logging, stack

Options = Mapping[str, object]

_SMOOTHING = 0.1  # what label_smoothing=True stands for
_QUANTIZATION = {
    "weight_preprocess_type": None,
    "activation_preprocess_type": None,
    "weight_quantize_type": "channel_wise_abs_max",
    "activation_quantize_type": "moving_average_abs_max",
    "dtype": "int8",
    "weight_bits": 8,
    "activation_bits": 8,
    "window_size": 10000,
    "moving_rate": 0.9,
    "quantizable_layer_type": ["Conv2D", "Linear"],
}
_WIDTHS = ("dtype", "weight_bits", "activation_bits")
_HELP = """Train, writing `epoch_N/` and `best_model/` under `save_dir`.

A model that already has weights keeps them unless `pretrain_weights` is passed. With
`resume_checkpoint`, arguments that are not passed are those of the resumed run. Any other training
option of docs/reference.md, such as `seed` or `devices`, may be given by keyword.
"""
_QUANTIZED_HELP = """Fine-tune the present weights with fake quantization, for an int8 export.

It takes the arguments of `train`. A `quant_config` must ask for 8 bits.
"""


def arguments(batch: int, log_interval: int, weights: str, rate: float, **own: object) -> Options:
    """The arguments of a task's `train` after `train_dataset`, in order, with their defaults."""
    return {
        "train_batch_size": batch,
        "eval_dataset": None,
        "optimizer": None,
        "save_interval_epochs": 1,
        "log_interval_steps": log_interval,
        "save_dir": "output",
        "pretrain_weights": weights,
        "learning_rate": rate,
        **own,
        "early_stop": False,
        "early_stop_patience": 5,
        "use_vdl": True,
        "resume_checkpoint": None,
    }


def step_decay(*epochs: int) -> dict[str, Any]:
    return {
        "warmup_steps": 0,
        "warmup_start_lr": 0.0,
        "lr_decay_epochs": epochs,
        "lr_decay_gamma": 0.1,
    }


def _in_our_terms(given: Options) -> dict[str, Any]:
    options = dict(given)
    if "label_smoothing" in options:
        smoothing = options["label_smoothing"]
        options["label_smoothing"] = _SMOOTHING if smoothing is True else smoothing or 0.0
    _check_quantization(options.pop("quant_config", None))
    return options


def _check_quantization(config: object) -> None:
    if config is None:
        return
    if not isinstance(config, Mapping):
        raise UsageError(f"quant_config must be a dictionary or None, not {config!r}.")
    changed = [key for key, value in config.items() if _QUANTIZATION.get(key, ()) != value]
    if refused := [key for key in changed if key in _WIDTHS]:
        raise UsageError(
            f"quant_config has {refused[0]}={config[refused[0]]!r}, and only int8 can be trained "
            "and exported. Leave that out."
        )
    if changed:
        logging.warning(
            "Weights are always quantized by channel, and activations by a moving average, so "
            f"quant_config's {checks.first_few(changed)} can change nothing."
        )


def _method(defaults: Options, text: str, **fixed: object) -> Callable[..., None]:
    """The arguments that were really passed stay apart, so that a resumed run can fill the rest."""
    named = dict.fromkeys(("self", "num_epochs", "train_dataset"), Parameter.empty) | {**defaults}
    signature = Signature(
        [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=v) for name, v in named.items()]
        + [Parameter("options", Parameter.VAR_KEYWORD)]
    )

    def train(self: Any, *positional: object, **keywords: object) -> None:
        refuse_unknown(keywords, [*named, *OPTIONS])
        bound = dict(signature.bind(self, *positional, **keywords).arguments)
        passed = _in_our_terms({**bound.pop("options", {}), **bound, **fixed})
        usual = {key: value for key, value in _in_our_terms(defaults).items() if key in OPTIONS}
        usual["use_vdl"] = stack.is_installed("visualdl")  # PaddleX required it, and we don't.
        passed.pop("self")._train(passed, usual)

    train.__doc__ = text
    vars(train)["__signature__"] = signature
    return train


def training(defaults: Options) -> Callable[..., None]:
    return _method(defaults, _HELP)


def quant_aware_training(defaults: Options, rate: float) -> Callable[..., None]:
    absent = "pretrain_weights", "label_smoothing"
    own = {name: value for name, value in defaults.items() if name not in absent}
    own.update(learning_rate=rate, quant_config=None)
    return _method(own, _QUANTIZED_HELP, quant_aware=True)
