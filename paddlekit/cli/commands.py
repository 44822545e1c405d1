"""The commands other than `train`. Each imports what it needs late, so that --help is quick."""

from pathlib import Path
from typing import Any

import click

from paddlekit.cli.options import (
    COUNT,
    PATH,
    TASKS,
    Report,
    devices_option,
    numbers,
    reports,
    summary,
    table,
)
from paddlekit.errors import DataError


@click.command()
@click.option("--task", type=click.Choice(TASKS), default="cls", show_default=True)
@click.option("--save-dir", type=PATH, default="paddlekit_demo", show_default=True)
@reports
def demo(task: str, save_dir: Path) -> Report:
    """Train, export and predict on generated data. Needs no network."""
    from paddlekit.recipes.demo import run_demo

    return summary(run_demo(task, save_dir))


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option(
    "--split", type=click.Choice(["train", "val", "test", "all"]), default="val", show_default=True
)
@click.option("--batch-size", type=COUNT, default=16, show_default=True)
@click.option("--save-dir", type=PATH, help="Write the details here, and results as COCO JSON.")
@devices_option
@reports
def evaluate(
    model: Path, data: Path, split: str, batch_size: int, save_dir: Path | None, devices: Any
) -> Report:
    """Score a checkpoint or an export on DATA."""
    from paddlekit.recipes.evaluation import evaluate_folder, save_details
    from paddlekit.utils import atomic

    if save_dir:
        atomic.check_folder_path(save_dir)
    metrics, details = evaluate_folder(model, data, split, batch_size, devices)
    if save_dir:
        save_details(details, save_dir)
    columns = [
        c
        for c in ("labels", "iou", "ap", "segm_ap", "precision", "recall", "f1", "support")
        if c in details
    ]
    rows = [list(row) for row in zip(*(details[column] for column in columns), strict=True)]
    totals = {key: value for key, value in metrics.items() if not isinstance(value, list)}
    totals.update({key: details[key] for key in ["score_threshold"] if key in details})
    return Report(metrics, [*table([["class", *columns[1:]], *rows]), "", *summary(totals).lines])


@click.command()
@click.argument("model", type=PATH)
@click.argument("sources", type=PATH, nargs=-1, required=True)
@click.option("--topk", type=COUNT, default=1, show_default=True, help="For classifiers.")
@click.option(
    "--score-threshold",
    type=click.FloatRange(0, 1),
    help="Leave out lower scores. By default --json has all, and the rest uses the best F1's.",
)
@click.option("--tile", type=click.IntRange(32), help="Predict in overlapping tiles of this side.")
@click.option("--save-dir", type=PATH, help="Write pictures, label maps and predictions.json.")
@devices_option
@reports
def predict(
    model: Path,
    sources: tuple[Path, ...],
    topk: int,
    score_threshold: float | None,
    tile: int | None,
    save_dir: Path | None,
    devices: Any,
) -> Report:
    """Predict images, or folders of them."""
    from paddlekit.loading import load_model
    from paddlekit.recipes import prediction
    from paddlekit.utils import atomic, logging

    if save_dir:
        atomic.check_folder_path(save_dir)
    paths, records = prediction.list_images(sources), []
    loaded = load_model(model)
    tile = tile or loaded.card.recipe.get("tile")
    options = prediction.Options(topk, score_threshold or 0, tile, save_dir)
    if score_threshold is not None:
        loaded.card.score_threshold = score_threshold
    with logging.progress_bar(len(paths), "Predicting") as bar:
        for record in prediction.predict_files(loaded, paths, options, devices):
            records.append(record)
            bar.update()
    if save_dir:
        prediction.save_records(records, save_dir)
    rows = [
        [record["image"], found["category"], found.get("score", found.get("share"))]
        + [round(side) for side in found.get("bbox", ())]
        for record in records
        for found in record.get("predictions", ())
        if found.get("score", 1) >= (loaded.card.score_threshold or 0)
    ]
    errors = [record["error"] for record in records if "error" in record]
    failure = DataError(f"{len(errors)} of {len(paths)} images failed. {' '.join(errors[:5])}")
    return Report(records, table(rows), failure if errors else None)


@click.command()
@click.argument("model", type=PATH)
@click.option(
    "--format", "kind", type=click.Choice(["paddle", "onnx"]), default="onnx", show_default=True
)
@click.option("--save-dir", type=PATH, required=True)
@click.option("--opset", type=int, default=17, show_default=True, help="For ONNX.")
@click.option("--fixed-input-shape", callback=numbers, help="WIDTH,HEIGHT. By default any size.")
@reports
def export(
    model: Path, kind: str, save_dir: Path, opset: int, fixed_input_shape: list[int] | None
) -> Report:
    """Write a deployment folder, and check it against the model."""
    from paddlekit.loading import load_model

    loaded = load_model(model, fixed_input_shape)
    if kind == "onnx":
        loaded.export_onnx_model(save_dir, opset_version=opset)
    else:
        loaded.export_inference_model(save_dir)
    return summary({"format": kind, "save_dir": str(save_dir)})


@click.command()
@reports
def models() -> Report:
    """List the models, with their sizes and pretrained weights."""
    from paddlekit.models import catalogue

    own, backbones = map(table, catalogue.tables())
    return Report(
        catalogue.records(), [*own, "", "Backbones, for detectors and segmenters:", *backbones]
    )


ALL = (demo, evaluate, predict, export, models)
