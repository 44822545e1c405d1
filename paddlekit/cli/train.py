"""`paddlekit train`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from paddlekit.cli.options import (
    COUNT,
    PATH,
    Report,
    devices_option,
    format_option,
    numbers,
    reports,
    summary,
    task_option,
)

# Each is the argument of `train()` with the same name. Left out, the recipe decides.
_SETTINGS: dict[str, tuple[Any, str]] = {
    "pretrain-weights": (str, "IMAGENET, COCO, CITYSCAPES, a file, a checkpoint folder, or none."),
    "optimizer": (str, "momentum, sgd, adam, adamw or rmsprop."),
    "learning-rate": (float, "The peak rate."),
    "backbone-lr-factor": (float, "The backbone's rate, as a multiple of the other layers'."),
    "lr-schedule": (str, "piecewise, cosine, polynomial, exponential or constant."),
    "lr-decay-epochs": (list, "Where the piecewise schedule drops, such as 30,60."),
    "lr-decay-gamma": (float, "The factor of each drop, or of the whole exponential decay."),
    "lr-decay-power": (float, "The polynomial schedule's power."),
    "warmup": (str, "linear or constant."),
    "warmup-steps": (int, "The length of the warm-up."),
    "warmup-start-lr": (float, "The rate at its start."),
    "weight-decay": (float, "L2, or decoupled for adamw."),
    "clip-grad-norm": (float, "The largest norm of all gradients together."),
    "accumulate-steps": (COUNT, "Batches for each update."),
    "shrink-batch": (bool, "Halve a batch that does not fit. On unless you chose its size."),
    "freeze": (tuple, "A prefix of parameter names, or none. May be repeated."),
    "freeze-bn": (bool, "Keep BatchNorm as it is."),
    "use-ema": (bool, "Score and save a moving average of the weights."),
    "ema-decay": (float, "That average's decay."),
    "label-smoothing": (float, "From 0 to 1."),
    "mixup-alpha": (float, "Above 0, blend images."),
    "cutmix-alpha": (float, "Above 0, paste patches between images."),
    "metric": (str, "VOC or COCO: the score that picks a detector's best model."),
    "early-stop": (bool, "Stop when the score no longer improves."),
    "early-stop-patience": (COUNT, "Evaluations without a gain before stopping."),
    "early-stop-threshold": (float, "The least rise that counts as a gain."),
    "compile": (bool, "Compile the network. By default only on GPUs."),
    "amp": (bool, "Mixed precision, on GPUs."),
    "sync-bn": (bool, "BatchNorm over all GPUs."),
    "rank-timeout": (float, "Seconds without progress after which all ranks stop."),
    "save-interval-epochs": (COUNT, "Evaluate and save this often."),
    "save-interval-steps": (COUNT, "Also save within epochs."),
    "keep-checkpoints": (COUNT, "Keep only the newest, besides best_model."),
    "save-optimizer": (bool, "Store the optimizer's state, which exact resuming needs."),
    "use-vdl": (bool, "Write a VisualDL log."),
    "log-interval-steps": (COUNT, "Log this often."),
}


def _settings_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for name, (kind, text) in reversed(_SETTINGS.items()):
        if kind is bool:
            negative = name.removeprefix("use-")
            option = click.option(f"--{name}/--no-{negative}", default=None, help=text)
        elif kind is list:
            option = click.option(f"--{name}", callback=numbers, help=text)
        elif kind is tuple:
            option = click.option(f"--{name}", multiple=True, help=text)
        else:
            option = click.option(f"--{name}", type=kind, help=text)
        command = option(command)
    return command


@click.command()
@click.argument("data", type=PATH)
@click.option("--model", help="A name from `paddlekit models`, or PicoDet-S, -M or -L.")
@task_option
@format_option
@click.option("--backbone", help="For a detector or segmenter, such as ResNet50.")
@click.option("--epochs", type=COUNT, help="Passes over the data.")
@click.option(
    "--image-size", type=COUNT, help="In pixels: a crop's side, or for boxes the long side."
)
@click.option("--tile", type=COUNT, help="For a segmenter: cut images to this side, unscaled.")
@click.option("--upright/--no-upright", default=None, help="Turn images by their EXIF tags. [on]")
@click.option("--batch-size", type=COUNT, help="The total over all devices.")
@devices_option
@click.option("--seed", type=int, help="Decides the split, the order and all else random. [0]")
@click.option("--resume", is_flag=True, help="Go on from the newest checkpoint in --save-dir.")
@click.option("--resume-checkpoint", type=PATH, help="Go on from this checkpoint folder.")
@click.option("--save-dir", type=PATH, default="output", show_default=True)
@_settings_options
@reports
def train(
    data: Path, save_dir: Path, resume: bool, resume_checkpoint: Path | None, **options: Any
) -> Report:
    """Train on DATA. Whatever is not given is chosen for the data and the device."""
    from paddlekit.recipes import training
    from paddlekit.recipes.evaluation import stored_summary

    given = {name: value for name, value in options.items() if value not in (None, ())}
    if str(given.get("pretrain_weights")).lower() == "none" and "pretrain_weights" in given:
        given["pretrain_weights"] = None
    if given.get("freeze") == ("none",):
        given["freeze"] = ()
    model = training.train(data, save_dir=save_dir, resume=resume_checkpoint or resume, **given)
    best = {"best_model": str(save_dir / "best_model"), "best_epoch": model.completed_epochs}
    return summary({**model.card.eval_metrics, **stored_summary(save_dir / "best_model"), **best})
