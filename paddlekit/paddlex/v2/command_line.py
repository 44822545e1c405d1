"""PaddleX 2's command line. It has the flags of 1.3, but exports into a folder of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from paddlekit.paddlex.command_line import chosen_action, paddlex_flags, run_action
from paddlekit.version import __version__

EXPORT_FOLDER = "inference_model"
_DROPPED = ("export_onnx", "onnx_opset")


def _width_and_height(shape: Sequence[int] | None) -> Sequence[int] | None:
    """An export takes batches of any size, so only the last two of [n,3,w,h] count."""
    if shape is not None and (len(shape) not in (2, 4) or shape[1:-2] not in ([], [3])):
        raise click.UsageError(f"--fixed_input_shape must be [w,h] or [n,3,w,h], not {shape}.")
    return shape and shape[-2:]


def _export(model_dir: Path, save_dir: Path, shape: Sequence[int] | None) -> None:
    from paddlekit.loading import load_model

    model = load_model(model_dir, _width_and_height(shape))
    if model.card.is_quant_aware:
        model.export_quant_model(None, save_dir / EXPORT_FOLDER)
    else:
        model.export_inference_model(save_dir / EXPORT_FOLDER)


@click.command(
    "python -m paddlekit.v2",
    params=[flag for flag in paddlex_flags.params if flag.name not in _DROPPED],
    context_settings=paddlex_flags.context_settings,
)
@click.version_option(__version__, "-v", "--version", prog_name="paddlekit")
def paddlex2_flags(**options: Any) -> None:
    """Export, convert or split, with PaddleX 2.1's flags."""
    if (action := chosen_action(options)) == "export_inference":
        _export(options["model_dir"], options["save_dir"], options["fixed_input_shape"])
    elif action == "data_conversion":
        from paddlekit.paddlex.v2.tools import dataset_conversion

        dataset_conversion(
            *(options[n] for n in ("source", "to", "pics", "annotations", "save_dir"))
        )
    else:
        run_action(action, options)
