"""`demo`, `selftest`, `evaluate` and `models`. Their imports are late, so --help is quick."""

from pathlib import Path
from typing import Any, cast

import click

from paddlekit import tasks
from paddlekit.cli import options as shared
from paddlekit.cli.options import COUNT, PATH, Report, listing, reports, summary
from paddlekit.errors import PaddlekitError, RequirementError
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
    return listing(rows, PaddlekitError(f"These steps failed: {failed}.") if failed else None)


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH, nargs=-1, metavar="DATA...")
@shared.find
@shared.split
@click.option("--batch-size", type=COUNT, default=16, show_default=True)
@click.option("--save-dir", type=PATH, help="Write the details here, and results as COCO JSON.")
@click.option("--report", is_flag=True, help="Write report.html, here or in --save-dir.")
@shared.score_threshold
@click.option(
    "--require",
    multiple=True,
    metavar="RULE",
    help='Exit with 1 unless this holds, as in "recall>=0.99" for every class, or '
    '"recall[scratch]>=0.99" for one. May be repeated.',
)
@shared.reading
@shared.ignore
@shared.devices
@reports
def evaluate(
    model: Path, data: tuple[Path, ...], save_dir: Path | None, report: bool, **options: Any
) -> Report:
    """Score a checkpoint or an export on DATA. OWLViT looks for DATA's classes by their names."""
    model, data = shared.model_and_rest((model, *data), options["find"])
    if not data:
        raise click.UsageError("Missing argument 'DATA...'.")
    from paddlekit.stored import folder, outputs
    from paddlekit.workflows import evaluation

    page = (save_dir or Path()) / "report.html" if report else None
    if save_dir:
        outputs.check_replaceable(save_dir / folder.EVAL_DETAILS)  # now, not after the work
    try:
        found, failure = evaluation.evaluate(model, data, report=page, **options), None
    except RequirementError as error:
        found, failure = cast(evaluation.Evaluation, error.evaluation), error
    if save_dir:
        evaluation.save_details(found.details, save_dir)
    return Report(found.to_json(), found.lines(), failure)


@click.command()
@reports
def models() -> Report:
    """List the models, with their sizes and pretrained weights."""
    from paddlekit.workflows import catalogue

    own, backbones = map(table, catalogue.tables())
    lines = [*own, "", "Backbones, for detectors and segmenters:", *backbones]
    lines += ["", "Prompted models, which need no training:", *table(catalogue.prompted_table())]
    return Report(catalogue.records(), lines)
