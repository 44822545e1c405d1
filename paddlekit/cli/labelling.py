"""`label`, `confirm`, `audit` and `compare`."""

from pathlib import Path
from typing import Any, get_args

import click

from paddlekit.cli import options as shared
from paddlekit.cli.options import COUNT, PATH, Report, reports
from paddlekit.runtime.checks import counted
from paddlekit.runtime.names import WrittenFormatName


@click.command()
@click.argument("model", type=PATH, metavar="[MODEL]")
@click.argument("images", type=PATH, metavar="IMAGES", required=False)
@click.option(
    "--to",
    type=click.Choice(get_args(WrittenFormatName), case_sensitive=False),
    default="labelme",
    show_default=True,
)
@click.option("--save-dir", type=PATH, help="Labels that it has are never replaced. [drafts]")
@click.option("--most", type=COUNT, help="Keep only this many, the most worth correcting.")
@click.option("--score-threshold", type=click.FloatRange(0, 1), help="By default the model's own.")
@shared.find
@shared.task
@click.option("--data", type=PATH, help="A few true labels, which teach and judge OWLViT.")
@click.option("--alone", is_flag=True, help="Let MODEL draft, without comparing it with OWLViT.")
@reports
def label(**options: Any) -> Report:
    """Draft labels for IMAGES, to correct in a labelling tool. With --find, no MODEL is needed.

    The model SAM takes a labelled folder, and outlines each of its boxes and points.
    """
    from paddlekit.workflows.labelling import drafting

    drafts = drafting.label(**{name: value for name, value in options.items() if value is not None})
    return Report(drafts, drafts.lines())


@click.command()
@click.argument("paths", type=PATH, nargs=-1, required=True)
@reports
def confirm(paths: tuple[Path, ...]) -> Report:
    """Mark drafts as checked: a folder of them, or single images."""
    from paddlekit.workflows.labelling import drafting

    count = drafting.confirm(*paths)
    words = f"Confirmed the labels of {counted(count, 'image')}."
    return Report({"confirmed": count}, [words if count else "Found no unconfirmed drafts there."])


@click.command()
@click.argument("data", type=PATH)
@click.option("--model", type=PATH, help="Needed for boxes and masks.")
@click.option(
    "--save-dir",
    type=PATH,
    help="For the page and the CSV. By default paddlekit_audit, outside DATA.",
)
@shared.task
@shared.reading
@shared.ignore
@reports
def audit(data: Path, save_dir: Path | None, **options: Any) -> Report:
    """Rank the labels of DATA that are probably wrong."""
    from paddlekit.io.files import real
    from paddlekit.workflows.labelling import auditing

    outside = real(data).parent if real(Path()).is_relative_to(real(data)) else Path()
    found = auditing.audit(data, save_dir=save_dir or outside / "paddlekit_audit", **options)
    return Report(found, found.lines())


@click.command()
@click.argument("models", type=PATH, nargs=-1, required=True)
@click.argument("data", type=PATH)
@shared.split
@click.option("--save-dir", type=PATH, help="Write a page, and a CSV of the images that differ.")
@shared.reading
@shared.ignore
@reports
def compare(**options: Any) -> Report:
    """Score MODELS on DATA, and say whether they differ by more than noise."""
    from paddlekit.workflows.labelling import comparing

    if len(options["models"]) < 2:
        raise click.UsageError("Give two or more models, and then the data.")
    found = comparing.compare(**options)
    return Report(found, found.lines())
