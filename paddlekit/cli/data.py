"""`check`, `convert` and `split`."""

from pathlib import Path
from typing import Any, get_args

import click

from paddlekit.cli import options as shared
from paddlekit.cli.options import PATH, Report, reports, summary
from paddlekit.errors import DataError
from paddlekit.runtime.names import Resizing, WrittenFormatName


@click.command()
@shared.folders
@shared.task
@shared.reading
@shared.ignore
@shared.pairs
@click.option("--report", type=PATH, default="paddlekit_check.html", show_default=True)
@reports
def check(data: tuple[Path, ...], report: Path, **options: Any) -> Report:
    """Count DATA, list its problems, and draw samples on a page."""
    from paddlekit.workflows import checking

    checked = checking.check(data, report=report, **options)
    errors = checked.errors
    page = [f"Samples and problems: {report}"] if checked.root.exists() else []
    return Report(
        {**checked.facts, "problems": [problem._asdict() for problem in checked.problems]},
        [*checked.lines(), *page],
        DataError(f"Training would stop. {errors[0].message}") if errors else None,
    )


@click.command()
@click.argument("data", type=PATH)
@click.option(
    "--to", type=click.Choice(get_args(WrittenFormatName), case_sensitive=False), required=True
)
@click.option("--save-dir", type=PATH, required=True, help="A new or empty folder.")
@click.option(
    "--resized",
    type=click.Choice(get_args(Resizing)),
    help="How the images were resized after labelling, where the labels don't show it.",
)
@shared.task
@shared.reading
@shared.pairs
@reports
def convert(**options: Any) -> Report:
    """Copy DATA into another format."""
    from paddlekit.tools import convert_folder

    return summary(convert_folder(**options))


@click.command()
@click.argument("data", type=PATH)
@click.option("--val", type=float, default=0.2, show_default=True, help="A share of the images.")
@click.option("--test", type=float, default=0.0, show_default=True, help="A share of the images.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--save-dir", type=PATH, help="For the lists. By default DATA itself.")
@click.option("--overwrite", is_flag=True, help="Take in new images, or else draw another split.")
@shared.task
@shared.reading
@shared.pairs
@reports
def split(**options: Any) -> Report:
    """Write train, val and test lists for DATA, each with its share of every class."""
    from paddlekit.tools import split_folder

    return summary(split_folder(**options))
