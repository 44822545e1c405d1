"""PaddleX's command line, in which a flag chooses the action."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from paddlekit.options.number_lists import numbers

PATH = click.Path(path_type=Path)

_ACTIONS = {
    "export_inference": ("-e", "model_dir", "save_dir"),
    "export_onnx": ("-eo", "model_dir", "save_dir"),
    "data_conversion": ("-dc", "source", "to", "pics", "annotations", "save_dir"),
    "split_dataset": ("-sd", "dataset_dir", "format", "val_value"),
}


def names_an_action(arguments: Sequence[str]) -> bool:
    flags = {flag for name, (short, *_) in _ACTIONS.items() for flag in (f"--{name}", short)}
    return bool(flags & set(arguments))


@click.command("paddlekit", context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--export_inference", "-e", is_flag=True, help="Export for Paddle Inference.")
@click.option("--export_onnx", "-eo", is_flag=True, help="Export paddle2onnx_model.onnx.")
@click.option("--data_conversion", "-dc", is_flag=True, help="Convert a tool's annotations.")
@click.option("--split_dataset", "-sd", is_flag=True, help="Write train, val and test lists.")
@click.option("--source", "-se", help="labelme, jingling or easydata.")
@click.option("--to", "-to", help="ImageNet, PascalVOC, MSCOCO or SEG.")
@click.option("--pics", "-p", type=PATH)
@click.option("--annotations", "-a", type=PATH)
@click.option("--format", "-f", help="ImageNet, VOC, COCO or Seg.")
@click.option("--dataset_dir", "-dd", type=PATH)
@click.option("--val_value", "-vv", type=float)
@click.option("--test_value", "-tv", type=float, default=0.0)
@click.option("--overwrite", is_flag=True, help="Replace an earlier split.")
@click.option("--model_dir", "-m", type=PATH)
@click.option("--save_dir", "-s", type=PATH)
@click.option("--fixed_input_shape", "-fs", callback=numbers, help="[WIDTH,HEIGHT]")
@click.option("--onnx_opset", "-oo", type=int, default=17, show_default=True)
def paddlex_flags(**options: Any) -> None:
    """Export, convert or split, with PaddleX 1.3's flags."""
    run_action(chosen_action(options), options)


def chosen_action(options: Mapping[str, Any]) -> str:
    """The one action that the flags name, which must have all that it needs."""
    offered = [name for name in _ACTIONS if name in options]
    if not (named := [name for name in offered if options[name]]):
        raise click.UsageError(f"Give one of --{', --'.join(offered)}.")
    action, *others = named
    if others:
        raise click.UsageError(f"Give only one of --{action} and --{others[0]}.")
    if missing := [n for n in _ACTIONS[action][1:] if options[n] is None]:
        raise click.UsageError(f"--{action} needs --{' and --'.join(missing)}.")
    return action


def run_action(action: str, options: Mapping[str, Any]) -> None:
    given = [options[name] for name in _ACTIONS[action][1:]]
    if action == "data_conversion":
        from paddlekit.paddlex.api.conversion import dataset_conversion

        dataset_conversion(*given)
    elif action == "split_dataset":
        from paddlekit.paddlex.api.splitting import dataset_split

        folder, kind, val = given
        dataset_split(
            folder, kind, val, options["test_value"], folder, overwrite=options["overwrite"]
        )
    else:
        from paddlekit.loading import load_model

        model_dir, save_dir = given
        model = load_model(model_dir, options["fixed_input_shape"])
        if action == "export_inference":
            model.export_inference_model(save_dir)
        else:
            opset = options["onnx_opset"]
            model.export_onnx_model(save_dir, "paddle2onnx_model.onnx", opset_version=opset)
