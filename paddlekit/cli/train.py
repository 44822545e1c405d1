"""`paddlekit train`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import click

from paddlekit.cli import options as shared
from paddlekit.cli.options import COUNT, PATH, Command, Report, numbers, reports, summary
from paddlekit.options.settings import OPTIONS, TrainSettings
from paddlekit.runtime import clock


def _flag_type(annotation: object) -> object:
    """Return a union's first member. A choice stays text, which the option's own check judges."""
    while get_origin(annotation) in (Union, UnionType):
        annotation = get_args(annotation)[0]
    return str if get_origin(annotation) is Literal else annotation


def _flag(name: str, annotation: object, text: str) -> Callable[[Command], Command]:
    flag, kind = name.replace("_", "-"), _flag_type(annotation)
    if kind is bool:
        return click.option(f"--{flag}/--no-{flag.removeprefix('use-')}", default=None, help=text)
    if kind == Sequence[float]:
        return click.option(f"--{flag}", callback=numbers, help=text)
    if kind == Sequence[str]:
        return click.option(f"--{flag}", multiple=True, help=text)
    return click.option(f"--{flag}", type=kind, help=text)


def _settings_options(command: Command) -> Command:
    """Add a flag for each training option. The recipe decides those that are left out."""
    types = get_type_hints(TrainSettings)
    for name, option in reversed(OPTIONS.items()):
        if option.has_flag:
            command = _flag(name, types[name], option.help)(command)
    return command


@click.command()
@shared.folders
@click.option("--model", help="A name from `paddlekit models`, or a size such as DFINE-N.")
@shared.task
@shared.find
@shared.reading
@shared.ignore
@shared.pairs
@click.option("--backbone", help="For a detector or segmenter, such as ResNet50.")
@click.option("--epochs", type=COUNT, help="Passes over the data.")
@click.option(
    "--image-size", type=COUNT, help="In pixels: a crop's side, or for boxes the long side."
)
@click.option(
    "--tile", type=click.IntRange(0), help="See large photos in windows of this side; 0: whole."
)
@click.option("--upright/--no-upright", default=None, help="Turn images by their EXIF tags. [on]")
@click.option("--augment", help="none, names such as flip,colour, or no-flip to drop one.")
@click.option("--unlabelled", type=PATH, help="A folder of more images, which --teacher labels.")
@click.option("--batch-size", type=COUNT, help="The total over all devices.")
@shared.devices
@click.option("--seed", type=int, help="Decides the split, the order and all else random. [0]")
@click.option("--resume", is_flag=True, help="Go on from the newest checkpoint in --save-dir.")
@click.option("--resume-checkpoint", type=PATH, help="Go on from this checkpoint folder.")
@click.option("--save-dir", type=PATH, default="output", show_default=True)
@_settings_options
@reports
@clock.running()
def train(
    data: tuple[Path, ...],
    save_dir: Path,
    resume: bool,
    resume_checkpoint: Path | None,
    **options: Any,
) -> Report:
    """Train on one folder, or several. What is not given is chosen for the data and the device."""
    from paddlekit.workflows import training
    from paddlekit.workflows.evaluation import stored_summary

    given = {name: value for name, value in options.items() if value not in (None, ())}
    if str(given.get("pretrain_weights")).lower() == "none" and "pretrain_weights" in given:
        given["pretrain_weights"] = None
    if given.get("freeze") == ("none",):
        given["freeze"] = ()
    model = training.train(data, save_dir=save_dir, resume=resume_checkpoint or resume, **given)
    best = {"best_model": str(save_dir / "best_model"), "best_epoch": model.completed_epochs}
    meaning = {"agreement_with": teacher} if (teacher := model.card.agreement_with) else {}
    scores = {**model.card.eval_metrics, **stored_summary(save_dir / "best_model")}
    return summary({**meaning, **scores, **best})
