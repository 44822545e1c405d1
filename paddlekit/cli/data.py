"""`check`, `convert` and `split`."""

from pathlib import Path
from typing import Any

import click

from paddlekit.cli.options import PATH, Report, format_option, reports, summary, table, task_option
from paddlekit.errors import DataError
from paddlekit.utils.names import WRITTEN_FORMATS

_MOST_PRINTED = 40


@click.command()
@click.argument("data", type=PATH)
@task_option
@format_option
@click.option("--report", type=PATH, default="paddlekit_check.html", show_default=True)
@reports
def check(data: Path, task: str | None, format: str | None, report: Path) -> Report:
    """Count DATA, list its problems, and draw samples on a page."""
    from paddlekit.datasets.checking import check_folder
    from paddlekit.datasets.problems import ERROR
    from paddlekit.recipes.data_page import save_data_page, tables
    from paddlekit.viz.pages import check_page_path

    check_page_path(report)
    checked = check_folder(data, task, format)
    facts, problems = checked.facts, checked.problems
    lines = [f"{facts['layout']}, for the task {facts['task']}", ""] if checked.found else []
    for rows in tables(facts):
        lines += [*table(rows), ""]
    lines += table([[f"{p.severity}:", p.message] for p in problems[:_MOST_PRINTED]])
    errors = [problem.message for problem in problems if problem.severity == ERROR]
    lines.append(f"Errors: {len(errors)}. Warnings: {len(problems) - len(errors)}.")
    if data.is_dir():
        save_data_page(checked, data, report)
        lines.append(f"Samples and problems: {report}")
    return Report(
        {**facts, "problems": [problem._asdict() for problem in problems]},
        lines,
        DataError(f"Training would stop. {errors[0]}") if errors else None,
    )


@click.command()
@click.argument("data", type=PATH)
@click.option("--to", type=click.Choice(WRITTEN_FORMATS, case_sensitive=False), required=True)
@click.option("--save-dir", type=PATH, required=True, help="A new or empty folder.")
@task_option
@format_option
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
@click.option("--overwrite", is_flag=True, help="Replace an earlier split.")
@task_option
@format_option
@reports
def split(**options: Any) -> Report:
    """Write train, val and test lists for DATA, each with its share of every class."""
    from paddlekit.tools import split_folder

    return summary(split_folder(**options))


ALL = (check, convert, split)
