"""`demo`, `selftest`, `evaluate` and `models`. Their imports are late, so --help is quick."""

from pathlib import Path
from typing import get_args

import click

from paddlekit import tasks
from paddlekit.cli.options import (
    COUNT,
    PATH,
    Report,
    devices_option,
    encoding_option,
    format_option,
    ignore_option,
    reports,
    summary,
)
from paddlekit.errors import PaddlekitError
from paddlekit.options.kinds import Devices
from paddlekit.runtime.names import FormatName, SplitName
from paddlekit.runtime.tables import table


@click.command()
@click.option("--task", type=click.Choice(tasks.NAMES), default=tasks.NAMES[0], show_default=True)
@click.option("--save-dir", type=PATH, default="paddlekit_demo", show_default=True)
@reports
def demo(task: str, save_dir: Path) -> Report:
    """Train, export and predict on generated data. Needs no network."""
    from paddlekit.workflows.demo import run_demo

    return summary(run_demo(tasks.named(task), save_dir))


@click.command()
@click.option("--cpu", is_flag=True, help="Test what a CPU can do, and ask for no GPU.")
@click.option(
    "--task", type=click.Choice(tasks.NAMES), multiple=True, help="By default all of them."
)
@reports
def selftest(cpu: bool, task: tuple[str, ...]) -> Report:
    """Check a GPU install: train, predict and export with every task's default model."""
    from paddlekit.workflows.selftest import FAILED, run_selftest

    rows = run_selftest(cpu, task)
    failed = ", ".join(row["step"] for row in rows if row["result"] == FAILED)
    error = PaddlekitError(f"These steps failed: {failed}.") if failed else None
    return Report(rows, table([list(rows[0]), *(list(row.values()) for row in rows)]), error)


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option("--split", type=click.Choice(get_args(SplitName)), default="val", show_default=True)
@click.option("--batch-size", type=COUNT, default=16, show_default=True)
@click.option("--save-dir", type=PATH, help="Write the details here, and results as COCO JSON.")
@click.option("--report", is_flag=True, help="Write report.html, here or in --save-dir.")
@format_option
@encoding_option
@ignore_option
@devices_option
@reports
def evaluate(
    model: Path,
    data: Path,
    split: SplitName,
    batch_size: int,
    save_dir: Path | None,
    devices: Devices | None,
    format: FormatName | None,
    encoding: str | None,
    ignore: tuple[str, ...],
    report: bool,
) -> Report:
    """Score a checkpoint or an export on DATA."""
    from paddlekit.io import atomic
    from paddlekit.stored import folder, outputs
    from paddlekit.workflows import evaluation

    page = (save_dir or Path()) / "report.html" if report else None
    if save_dir:
        atomic.check_folder_path(save_dir)
        outputs.check_replaceable(save_dir / folder.EVAL_DETAILS)  # now, not after the work
    found = evaluation.evaluate(
        model,
        data,
        split=split,
        batch_size=batch_size,
        devices=devices,
        format=format,
        encoding=encoding,
        report=page,
        ignore=ignore,
    )
    if save_dir:
        evaluation.save_details(found.details, save_dir)
    return Report(found, found.lines())


@click.command()
@reports
def models() -> Report:
    """List the models, with their sizes and pretrained weights."""
    from paddlekit.workflows import catalogue

    own, backbones = map(table, catalogue.tables())
    return Report(
        catalogue.records(), [*own, "", "Backbones, for detectors and segmenters:", *backbones]
    )


ALL = (demo, selftest, evaluate, models)
