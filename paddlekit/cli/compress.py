"""`paddlekit export` and `paddlekit prune`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from paddlekit.cli import options as shared
from paddlekit.cli.options import COUNT, PATH, Report, numbers, reports
from paddlekit.runtime.tables import table

if TYPE_CHECKING:
    from paddlekit.paddlex.models import Model


def _before_and_after(pairs: Mapping[str, Sequence[object]]) -> list[str]:
    return table([["", "before", "after"], *([name, *pair] for name, pair in pairs.items())])


@click.command()
@click.argument("model", type=PATH, required=False)
@shared.find
@click.option(
    "--format",
    "kind",
    type=click.Choice(["paddle", "onnx", "int8"]),
    default="onnx",
    show_default=True,
)
@click.option("--save-dir", type=PATH, required=True)
@click.option(
    "--end-to-end", is_flag=True, help="One ONNX file that takes a photo and gives final results."
)
@click.option("--half", is_flag=True, help="For ONNX: float16, where that is safe.")
@click.option("--opset", type=int, default=17, show_default=True, help="For ONNX.")
@click.option("--fixed-input-shape", callback=numbers, help="WIDTH,HEIGHT. By default any size.")
@click.option(
    "--tile",
    type=click.IntRange(0),
    help="Take every photo in overlapping tiles of this side, or with 0 always whole. By default "
    "the export sees a photo as the model does.",
)
@shared.score_threshold
@click.option(
    "--min-recall",
    type=click.FloatRange(0, 1, min_open=True),
    help="Set each class's threshold for this recall, on the val split of --data.",
)
@click.option(
    "--data",
    multiple=True,
    type=PATH,
    help="For --min-recall. For int8: calibrates or trains on its train split, measures on val. "
    "For OWLViT: images, labelled or not, to set thresholds on. Repeatable.",
)
@click.option("--calibration-images", type=COUNT, default=64, show_default=True)
@click.option(
    "--max-drop",
    type=click.FloatRange(0, 100),
    default=1.0,
    show_default=True,
    help="The points that int8 may cost.",
)
@reports
def export(
    model: Path | None, kind: str, save_dir: Path, data: tuple[Path, ...], **options: Any
) -> Report:
    """Write a deployment folder, and check it against the model."""
    model = shared.model_or_finder(model, options["find"])
    whole, half = options["end_to_end"], options["half"]
    if (whole and kind == "paddle") or (half and kind != "onnx"):
        raise click.UsageError("--end-to-end is for onnx and int8, and --half for onnx.")
    from paddlekit.export.shipping import checked_recall
    from paddlekit.io import atomic
    from paddlekit.loading import finds_by_name, load_model
    from paddlekit.stored.card import ModelCard
    from paddlekit.workflows import finder
    from paddlekit.workflows.evaluation import val_for_thresholds
    from paddlekit.workflows.quantizing import quantize_folder

    atomic.check_folder_path(save_dir)
    point = {name: options[name] for name in ("score_threshold", "min_recall")}
    if options["find"] or finds_by_name(model):
        chooses = point["score_threshold"] is None
        loaded = cast("Model", finder.to_ship(model, options["find"], data, chooses))
        loaded.fixed_input_shape = options["fixed_input_shape"] or loaded.fixed_input_shape
        data = data if kind == "int8" or point["min_recall"] else ()
    else:
        loaded = load_model(model, options["fixed_input_shape"])
    if kind == "int8" and not data and not loaded.card.is_quant_aware:
        raise click.UsageError(
            "--format int8 needs --data, labelled images to set and check its rounding."
        )
    if checked_recall(loaded.pipeline().decoder, **point) is None and data and kind != "int8":
        raise click.UsageError("--data goes with --format int8, or with --min-recall.")
    point["tile"] = "model" if options["tile"] is None else options["tile"] or None
    done = {"format": kind, "save_dir": str(save_dir)}
    found, lines = dict[str, Any](), table(list(done.items()))
    if kind == "int8":
        counts = options["calibration_images"], options["max_drop"]
        found = quantize_folder(loaded, data, save_dir, *counts, whole, **point)
        pairs = {**found["metrics"], **{key: found[key] for key in ("bytes", "latency_ms")}}
        lines = _before_and_after(pairs)
    else:
        point["data"] = val_for_thresholds(loaded, data) if data else None
        if kind == "onnx":
            form = {"opset_version": options["opset"], "end_to_end": whole, "half": half}
            loaded.export_onnx_model(save_dir, **form, **point)
        else:
            loaded.export_inference_model(save_dir, **point)
    if measured := ModelCard.read(save_dir).operating_point:
        found["operating_point"] = measured
    return Report({**done, **found}, lines)


@click.command()
@click.argument("model", type=PATH)
@shared.folders
@click.option(
    "--flops",
    type=click.FloatRange(0.01, 0.99),
    default=0.5,
    show_default=True,
    help="The share to keep.",
)
@click.option("--save-dir", type=PATH, default="pruned", show_default=True)
@click.option("--epochs", type=COUNT, help="Of fine-tuning. By default as many as trained MODEL.")
@click.option("--batch-size", type=COUNT)
@click.option("--learning-rate", type=float)
@click.option("--seed", type=click.IntRange(0))
@click.option("--resume", is_flag=True, help="Go on from the newest checkpoint in --save-dir.")
@shared.devices
@reports
def prune(model: Path, data: tuple[Path, ...], save_dir: Path, **options: Any) -> Report:
    """Prune a checkpoint to a share of its FLOPs, and fine-tune it on DATA."""
    from paddlekit.io import atomic
    from paddlekit.workflows import pruning

    atomic.check_folder_path(save_dir)
    given = {name: value for name, value in options.items() if value is not None}
    card = pruning.prune(model, data, save_dir=save_dir, **given).card
    pairs = {
        key: [value, card.eval_metrics[key]]
        for key, value in card.pruning["original_metrics"].items()
    }
    pairs.update(flops=card.pruning["flops"], parameters=card.pruning["parameters"])
    best = str(save_dir / "best_model")
    return Report({**pairs, "best_model": best}, [*_before_and_after(pairs), f"best_model  {best}"])
