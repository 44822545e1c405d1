"""`demo`, `selftest`, `evaluate` and `models`. Their imports are late, so --help is quick."""

from pathlib import Path
from typing import Any

import click

from paddlekit.cli.options import (
    COUNT,
    PATH,
    TASKS,
    Report,
    devices_option,
    format_option,
    reports,
    summary,
    table,
)
from paddlekit.errors import PaddlekitError


@click.command()
@click.option("--task", type=click.Choice(TASKS), default="cls", show_default=True)
@click.option("--save-dir", type=PATH, default="paddlekit_demo", show_default=True)
@reports
def demo(task: str, save_dir: Path) -> Report:
    """Train, export and predict on generated data. Needs no network."""
    from paddlekit.recipes.demo import run_demo

    return summary(run_demo(task, save_dir))


@click.command()
@click.option("--cpu", is_flag=True, help="Test what a CPU can do, and ask for no GPU.")
@click.option("--task", type=click.Choice(TASKS), multiple=True, help="By default all of them.")
@reports
def selftest(cpu: bool, task: tuple[str, ...]) -> Report:
    """Check a GPU install: train, predict and export with every task's default model."""
    from paddlekit.recipes.selftest import FAILED, run_selftest

    rows = run_selftest(cpu, task)
    failed = ", ".join(row["step"] for row in rows if row["result"] == FAILED)
    error = PaddlekitError(f"These steps failed: {failed}.") if failed else None
    return Report(rows, table([list(rows[0]), *(list(row.values()) for row in rows)]), error)


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option(
    "--split", type=click.Choice(["train", "val", "test", "all"]), default="val", show_default=True
)
@click.option("--batch-size", type=COUNT, default=16, show_default=True)
@click.option("--save-dir", type=PATH, help="Write the details here, and results as COCO JSON.")
@click.option("--report", is_flag=True, help="Write report.html, here or in --save-dir.")
@format_option
@devices_option
@reports
def evaluate(
    model: Path,
    data: Path,
    split: str,
    batch_size: int,
    save_dir: Path | None,
    devices: Any,
    format: str | None,
    report: bool,
) -> Report:
    """Score a checkpoint or an export on DATA."""
    from paddlekit.recipes.evaluation import evaluate_folder, save_details
    from paddlekit.recipes.report import class_table
    from paddlekit.utils import atomic

    page = (save_dir or Path()) / "report.html" if report else None
    if save_dir:
        atomic.check_folder_path(save_dir)
    metrics, details = evaluate_folder(model, data, split, batch_size, devices, format, page)
    if save_dir:
        save_details(details, save_dir)
    totals = {key: value for key, value in metrics.items() if not isinstance(value, list)}
    totals.update({key: details[key] for key in ["score_threshold"] if key in details})
    return Report(metrics, [*table(class_table(details)), "", *summary(totals).lines])


@click.command()
@reports
def models() -> Report:
    """List the models, with their sizes and pretrained weights."""
    from paddlekit.models import catalogue

    own, backbones = map(table, catalogue.tables())
    return Report(
        catalogue.records(), [*own, "", "Backbones, for detectors and segmenters:", *backbones]
    )


ALL = (demo, selftest, evaluate, models)
